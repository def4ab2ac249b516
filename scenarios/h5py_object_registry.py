"""h5py 3.15 leaks a little for every file, dataset, dataspace and type that it opens.

h5py lists its live HDF5 identifiers in a dict of weak references, and each identifier deletes its
own entry as it is freed. In 3.15 that bookkeeping loses memory, for a reason that the maintainers
did not pin down. A single read makes several identifiers, so a dataset that opens its file for
each sample adds up quickly. The fix leaves the bookkeeping to a WeakValueDictionary.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import torch

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["h5py==3.15.1"], "fixed": ["h5py==3.16.0"]},
    "tags": ["released", "native", "data"],
    "memory": "host",
    "symptom": "Samples are read from an HDF5 file, which is opened for each one.",
    "fix": "Upgrade h5py.",
    "holder": None,
    "source": "https://github.com/h5py/h5py/issues/2771",
    "upstream_fix": "https://github.com/h5py/h5py/pull/2783",
    "sizes": {"small": {"steps": 200}},
}


def read_sample(path: Path, index: int) -> torch.Tensor:
    with h5py.File(path) as file:
        return torch.from_numpy(file["samples"][index])


def workload(run: Run) -> Iterator[float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.h5")
        with h5py.File(path, "w") as file:
            file["samples"] = torch.randn(256, 64).numpy()
        for _ in range(run.steps):
            batch = torch.stack(
                [read_sample(path, index) for index in torch.randperm(256)[:8].tolist()]
            )
            yield batch.mean().item()
