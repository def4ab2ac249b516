"""NumPy 2.4.0 leaks at every np.diag(), np.eye() or other assignment through an array's .flat.

For `array.flat[index] = values`, NumPy's C code takes a reference to the values and makes an
iterator over them, and releases neither. No Python object refers to them afterwards, and the
collector does not track them. Few jobs write .flat themselves, but NumPy's own functions do. The
fix releases both. The release was later yanked, so pip installs it only from an exact pin.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import numpy as np
import torch

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["numpy==2.4.0"], "fixed": ["numpy==2.4.1"]},
    "tags": ["released", "native", "data"],
    "memory": "host",
    "symptom": "A loop calls np.diag(), np.eye() or anything else that assigns through .flat.",
    "fix": "Upgrade numpy.",
    "holder": None,
    "source": "https://github.com/numpy/numpy/issues/30547",
    "upstream_fix": "https://github.com/numpy/numpy/pull/30512",
    "sizes": {"small": {"steps": 200}},
}


def workload(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        edges = (torch.rand(64, 64) < 0.1).float().numpy()
        laplacian = np.diag(edges.sum(axis=1)) - edges
        yield torch.from_numpy(laplacian).norm().item()
