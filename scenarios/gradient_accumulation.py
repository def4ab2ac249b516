"""Losses that wait for one backward pass hold their graphs, and give them all back together.

Memory climbs for 16 micro-batches and drops at the optimizer's step. Two readings on one slope of
that sawtooth look like a leak, but its lowest points are level.
"""

from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["control", "autograd"],
    "symptom": "Memory climbs for several steps and falls back at each optimizer step.",
    "fix": "For a lower peak, call backward() on each micro-batch: the gradients add up the same.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 256, "micro_batches": 16, "batch": 16, "width": 64}},
}


def healthy(run: Run) -> Iterator[float]:
    width = run.settings["width"]
    model = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
    optimizer = torch.optim.SGD(model.to(run.device).parameters(), lr=0.1)
    waiting = []
    for _ in range(run.steps):
        x = torch.randn(run.settings["batch"], width).to(run.device)
        waiting.append(nn.functional.mse_loss(model(x), x))
        yield waiting[-1].item()
        if len(waiting) == run.settings["micro_batches"]:
            optimizer.zero_grad()
            torch.stack(waiting).mean().backward()
            optimizer.step()
            waiting.clear()


if __name__ == "__main__":
    main(__file__)
