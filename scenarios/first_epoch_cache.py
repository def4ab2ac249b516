"""A dataset that keeps each sample once it is decoded grows for one epoch, and then stops.

It has a slot for every sample from the start, and the run ends while most are still empty. The
number of slots, times the size of a sample, says where the growth ends. With DataLoader workers,
each fills a copy of its own, and loses it after the epoch unless it is persistent.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the cache of samples is on the host",
        "xla": "the cache of samples is on the host",
    },
    "tags": ["control", "cache", "data", "still-filling"],
    "memory": "host",
    "symptom": "Host memory climbs through the first epoch, and no further.",
    "fix": "Multiply the samples by their decoded size, and by the number of workers.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 400, "samples": 5000, "batch": 4}},
}


class Clips(Dataset[Tensor]):
    def __init__(self, samples: int) -> None:
        self.slots: list[Tensor | None] = [None] * samples

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, index: int) -> Tensor:
        clip = self.slots[index]
        if clip is None:
            clip = self.slots[index] = torch.randn(1024)
        return clip


def healthy(run: Run) -> Iterator[float]:
    loader = DataLoader(Clips(run.settings["samples"]), run.settings["batch"], shuffle=True)
    while True:
        for clips in loader:
            yield clips.std().item()


if __name__ == "__main__":
    main(__file__)
