"""Converting dicts to an Arrow struct column leaks the values of the first dict, at every call.

To learn whether the keys are str or bytes, pyarrow 15 asks for the first dict's items. That C call
returns a new list, which is never released, so the dict's values outlive both the rows and the
array. It is one row a call, which matters where rows are large or are converted a few at a time.
The fix releases the list, and each pair that is taken from it.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import pyarrow as pa
import torch

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["pyarrow==15.0.2"], "fixed": ["pyarrow==16.0.0"]},
    "tags": ["released", "native", "data"],
    "memory": "host",
    "symptom": "Lists of dicts are converted to Arrow arrays or tables.",
    "fix": "Upgrade pyarrow.",
    "holder": "<unrooted list>",
    "source": "https://github.com/apache/arrow/issues/37989",
    "upstream_fix": "https://github.com/apache/arrow/pull/40412",
    "sizes": {"small": {"steps": 120}},
}

pa.array([])  # the first call imports pandas if it is installed, which is no part of the leak


def workload(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        rows = [{"embedding": embedding} for embedding in torch.randn(4, 768).tolist()]
        column = pa.array(rows)
        yield float(column[0]["embedding"][0].as_py())
