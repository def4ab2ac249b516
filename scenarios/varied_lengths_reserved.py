"""With inputs of random length, reserved GPU memory rises far above allocated memory, and stays.

The allocator takes more whenever a batch is longer than any before it, and keeps that for the next
one. Such batches come ever more rarely, since lengths have a limit. Only lengths that keep rising
make it a leak: see growing_shapes_reserved.

The host's heap also gains about 300 B a step while new lengths still come, which is allowed for.
"""

import random
from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cuda"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "unsupported": {
        "cpu": "it is CUDA's caching allocator that keeps the memory",
        "xla": "it is CUDA's caching allocator that keeps the memory",
    },
    "tags": ["control", "cuda", "allocator"],
    "memory": "reserved",
    "symptom": "nvidia-smi jumps early in training, and stays far above memory_allocated().",
    "fix": "Run the longest batch first, to learn at once what the job needs.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 1500, "batch": 16, "shortest": 16, "longest": 512, "width": 256}},
    "intended_growth": 512,
}


def healthy(run: Run) -> Iterator[float]:
    batch, width = run.settings["batch"], run.settings["width"]
    model = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
    optimizer = torch.optim.AdamW(model.to(run.device).parameters(), lr=1e-4)
    for _ in range(run.steps):
        length = random.randint(run.settings["shortest"], run.settings["longest"])
        optimizer.zero_grad()
        outputs = model(torch.randn(batch, length, width, device=run.device))
        loss = outputs.square().mean()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    main(__file__)
