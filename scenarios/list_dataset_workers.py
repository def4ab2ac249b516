"""Forked DataLoader workers each end up with a copy of a dataset that is a Python list.

A forked worker shares its parent's memory until it writes to a page. But reading a Python object
writes its reference count, so every sample that a worker fetches copies the page that the sample
is on. Memory rises through the first epoch, and levels off at one dataset for each process.

One large object has one reference count. Cut samples from it on demand, and its pages stay shared:
it can be a tensor, a NumPy array of numbers or, as here, bytes.

The source hands its workers a list of stretches of text, 320 characters each.
"""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, RandomSampler

from leakbench import Run, main

SCENARIO = {
    "kind": "duplication",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the copies are in the host's worker processes, and no device takes part",
        "xla": "the copies are in the host's worker processes, and no device takes part",
    },
    "tags": ["data", "dataloader", "processes"],
    "memory": "host",
    "symptom": "Host memory rises in the first epoch, by more with each DataLoader worker.",
    "fix": "Hold the samples in one tensor, array or buffer, not in a list of Python objects.",
    "source": "A character LSTM for TPUs, gist 0cc9ae5729ab78ce0c7765a5c5a207c0 by bjourne",
    "sizes": {
        "small": {"steps": 64, "workers": 2, "samples": 120_000, "length": 320, "batch": 1024},
        "source": {"steps": 256, "workers": 8},
    },
}


class Stretches:
    """The text as one object, cut when a sample is asked for."""

    def __init__(self, run: Run) -> None:
        self.length: int = run.settings["length"]
        self.text = bytearray()
        for _ in range(run.settings["samples"]):
            self.text += random.randbytes(self.length)

    def __len__(self) -> int:
        return len(self.text) // self.length

    def __getitem__(self, index: int) -> bytearray:
        return self.text[index * self.length : (index + 1) * self.length]


def mean_character(samples: list[bytes]) -> float:
    return float(np.frombuffer(b"".join(samples), np.uint8).mean())


def load(run: Run, dataset: Any) -> Iterator[float]:
    batch = run.settings["batch"]
    yield from DataLoader(
        dataset,
        batch_size=batch,
        sampler=RandomSampler(dataset, replacement=True, num_samples=run.steps * batch),
        collate_fn=mean_character,
        num_workers=run.settings["workers"],
        multiprocessing_context="fork",
    )


def leaky(run: Run) -> Iterator[float]:
    dataset = [random.randbytes(run.settings["length"]) for _ in range(run.settings["samples"])]
    yield from load(run, dataset)


def fixed(run: Run) -> Iterator[float]:
    dataset = Stretches(run)
    yield from load(run, dataset)


if __name__ == "__main__":
    main(__file__)
