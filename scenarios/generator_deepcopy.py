"""Each deep copy of a torch.Generator loses native memory.

copy.deepcopy() goes through the generator's pickling methods, and what they allocate is not all
freed when the copy is. This loop copies a generator so as to draw the same noise twice, once for an
image and once for its mask. clone_state() gives the same copy and loses nothing.
"""

import copy
from collections.abc import Iterator

import torch

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "it has been seen only with the CPU's generator",
        "xla": "XLA does not draw from a torch.Generator",
    },
    "tags": ["torch-bug", "native", "by-release"],
    "memory": "host",
    "symptom": "The loop deep-copies a torch.Generator, or its owner.",
    "fix": "Copy a generator with clone_state().",
    "source": "Found by this project; we know of no report",
    "sizes": {"small": {"steps": 120}},
    "seen": [{"torch": "2.9..", "status": "reproduced"}],
}


def jitter(generator: torch.Generator) -> float:
    return torch.rand((), generator=generator).item()


def leaky(run: Run) -> Iterator[float]:
    generator = torch.Generator().manual_seed(run.seed)
    for _ in range(run.steps):
        replay = copy.deepcopy(generator)
        yield jitter(generator) + jitter(replay)


def fixed(run: Run) -> Iterator[float]:
    generator = torch.Generator().manual_seed(run.seed)
    for _ in range(run.steps):
        replay = generator.clone_state()
        yield jitter(generator) + jitter(replay)


if __name__ == "__main__":
    main(__file__)
