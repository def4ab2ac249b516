"""Keeping each loss as a detached tensor frees the graph, and can still fragment the heap.

detach() is the textbook fix for a list of losses, and the heap in use then grows by only a few
hundred bytes a step. But those small blocks are allocated in the midst of the step's large ones,
and split the space that these leave. malloc cannot fit the next step's activations into the
pieces, and asks the system for more. Resident memory grows by far more than is kept.

A Python float lives in Python's own arenas, and leaves malloc's heap whole. How much is lost
depends on the allocator and its release, so this scenario is judged on resident memory.

It also depends on where the first blocks lie. In the main thread, imports leave malloc's arena
different each time, and about one run in eight does not fragment. A new thread starts with an empty
arena, so the steps run in one.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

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
    "version": 2,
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


def validation(run: Run, keep: Callable[[Tensor], None]) -> Iterator[float]:
    batch, width, words = (run.settings[name] for name in ("batch", "width", "words"))
    model = nn.Sequential(nn.Embedding(words, width), nn.Linear(width, words))

    def step() -> float:
        text = torch.randint(words, (batch + 1,))
        loss = nn.functional.cross_entropy(model(text[:-1]), text[1:])
        keep(loss)
        return loss.item()

    with ThreadPoolExecutor(1) as thread:
        for _ in range(run.steps):
            yield thread.submit(step).result()


def leaky(run: Run) -> Iterator[float]:
    losses = []
    yield from validation(run, lambda loss: losses.append(loss.detach()))


def fixed(run: Run) -> Iterator[float]:
    losses = []
    yield from validation(run, lambda loss: losses.append(loss.item()))


if __name__ == "__main__":
    main(__file__)
