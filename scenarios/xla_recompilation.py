"""On XLA, each new input shape compiles a program of its own, and every program is kept.

XLA compiles for exact shapes. Padding a batch only to its longest sequence saves work on other
devices, but here nearly every batch has a new length, misses the cache of compiled programs and
adds to it. The memory is the host's, also on a TPU.

The growth ends when lengths repeat or the cache is full, which takes 2,048 programs unless
XLA_COMPILATION_CACHE_SIZE says otherwise. A real model's programs are far larger than this one's.
"""

import random
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["xla"],
    "unsupported": {
        "cpu": "eager torch compiles no program for a shape on the CPU",
        "cuda": "eager torch compiles no program for a shape on CUDA",
    },
    "tags": ["xla", "cache"],
    "memory": "host",
    "every": "new shape",
    "symptom": "On XLA, every step is as slow as the first, and host memory climbs.",
    "fix": "Pad every batch to one fixed length, or to one of a few.",
    "holder": None,
    "source": "https://github.com/pytorch/xla/issues/7622",
    "sizes": {"small": {"steps": 48, "batch": 4, "longest": 1024}},
}


def next_batch(run: Run) -> Tensor:
    """Clips of sound, padded to the longest among them."""
    return torch.randn(run.settings["batch"], random.randint(1, run.settings["longest"]))


def loudest(run: Run, clips: Tensor) -> float:
    return clips.to(run.device).abs().max().item()


def pad(clips: Tensor, length: int) -> Tensor:
    return nn.functional.pad(clips, (0, length - clips.shape[1]))


def leaky(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        yield loudest(run, next_batch(run))


def fixed(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        yield loudest(run, pad(next_batch(run), run.settings["longest"]))


if __name__ == "__main__":
    main(__file__)
