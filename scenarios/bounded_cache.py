"""A cache with a size limit grows ever more slowly, and stops when it is full.

Each miss adds an entry, and once there are `maxsize` of them it also drops one. The entries go on
changing, so a comparison of two moments finds new tensors, but no more of them.
"""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the cache of samples is on the host",
        "xla": "the cache of samples is on the host",
    },
    "tags": ["control", "cache", "data"],
    "memory": "host",
    "symptom": "Memory rises quickly at first, then more slowly, then not at all.",
    "fix": "Multiply maxsize by the size of an entry, and by the number of workers that have one.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 400, "images": 100, "capacity": 64}},
}


def healthy(run: Run) -> Iterator[float]:
    capacity: int = run.settings["capacity"]

    @functools.lru_cache(maxsize=capacity)
    def decode(index: int) -> Tensor:
        return torch.rand(3, 32, 32, generator=torch.Generator().manual_seed(index))

    for _ in range(run.steps):
        yield decode(int(torch.randint(run.settings["images"], ()))).mean().item()


if __name__ == "__main__":
    main(__file__)
