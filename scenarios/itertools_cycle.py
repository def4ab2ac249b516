"""itertools.cycle() over a DataLoader keeps every batch of the first epoch.

cycle() cannot restart what it is given, so it stores each item in order to replay it. Memory grows
until the whole dataset is in it, decoded and augmented. Later epochs then repeat the first one's
order and augmentations, which is a second reason not to use it.
"""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the batches are kept on the host, before any device sees them",
        "xla": "the batches are kept on the host, before any device sees them",
    },
    "tags": ["data", "dataloader"],
    "memory": "host",
    "symptom": "A DataLoader is repeated with itertools.cycle().",
    "fix": "Start the loader again for each epoch; do not wrap it in itertools.cycle().",
    "holder": "batches",
    "source": "https://github.com/pytorch/pytorch/issues/23900",
    "sizes": {"small": {"steps": 120, "images": 1_000_000, "batch": 4}},
}


class Images(Dataset[Tensor]):
    """Each image is made when it is asked for, as if read from a disk."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Tensor:
        return torch.rand(3, 32, 32)


def leaky(run: Run) -> Iterator[float]:
    loader = DataLoader(Images(run.settings["images"]), batch_size=run.settings["batch"])
    batches = itertools.cycle(loader)
    for _ in range(run.steps):
        yield next(batches).mean().item()


def fixed(run: Run) -> Iterator[float]:
    loader = DataLoader(Images(run.settings["images"]), batch_size=run.settings["batch"])
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for _ in range(run.steps):
        yield next(batches).mean().item()


if __name__ == "__main__":
    main(__file__)
