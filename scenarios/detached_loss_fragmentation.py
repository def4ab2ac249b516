"""Keeping each loss as a detached tensor frees the graph, and can still fragment the heap.

detach() is the textbook fix for a list of losses, and the heap in use then grows by only a few
hundred bytes a step. But those small blocks are allocated in the midst of the step's large ones,
and split the space that these leave. malloc cannot fit the next step's activations into the
pieces, and asks the system for more. Resident memory grows by far more than is kept.

A Python float lives in Python's own arenas, and leaves malloc's heap whole. How much is lost
depends on the allocator and its release, so this scenario is judged on resident memory. It also
depends on where the first blocks happen to lie: with torch 2.9.0+cu128 on glibc 2.36, two runs in
eight did not fragment at all, so no status is expected there.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "it is malloc's heap that fragments, and CUDA tensors do not live there",
        "xla": "XLA's runtime allocates its own buffers",
    },
    "tags": ["allocator", "logging"],
    "memory": "host",
    "symptom": "Only detached losses are kept, yet resident memory grows by megabytes.",
    "fix": "Keep loss.item(), not loss.detach().",
    "holder": "losses",
    "source": "Found by this project, while trying the usual fix for variable_accumulation",
    "sizes": {"small": {"steps": 256, "batch": 256, "width": 16, "words": 1000}},
    "resident": True,
    "intended_growth": 2048,
    "seen": [
        {
            "torch": "2.13.0",
            "build": "cpu",
            "libc": "glibc 2.36",
            "allocator": "default",
            "status": "reproduced",
        },
    ],
}


def validation(run: Run) -> Iterator[Tensor]:
    batch, width, words = (run.settings[name] for name in ("batch", "width", "words"))
    model = nn.Sequential(nn.Embedding(words, width), nn.Linear(width, words))
    for _ in range(run.steps):
        text = torch.randint(words, (batch + 1,))
        yield nn.functional.cross_entropy(model(text[:-1]), text[1:])


def leaky(run: Run) -> Iterator[float]:
    losses = []
    for loss in validation(run):
        losses.append(loss.detach())
        yield float(losses[-1])


def fixed(run: Run) -> Iterator[float]:
    losses = []
    for loss in validation(run):
        losses.append(loss.item())
        yield float(losses[-1])


if __name__ == "__main__":
    main(__file__)
