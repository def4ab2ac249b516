"""A profiler without a schedule records every operator for as long as the loop runs.

The events go into native buffers, where no Python object shows them, and stay until the profiler
stops. Stopping then needs more memory still, to turn them into a report. A few steps tell as much
as all of them, and a schedule ends the recording after those.
"""

from collections.abc import Iterator

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, schedule

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the events are kept on the host, whatever the device",
        "xla": "XLA has a profiler of its own",
    },
    "tags": ["native", "logging"],
    "memory": "host",
    "symptom": "It starts when the profiler is switched on.",
    "fix": "Give the profiler a schedule that records a few steps, with repeat=1.",
    "source": "https://github.com/Lightning-AI/pytorch-lightning/issues/10717",
    "sizes": {"small": {"steps": 120, "batch": 8, "width": 16}},
}


def training(run: Run) -> Iterator[float]:
    width = run.settings["width"]
    model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(run.steps):
        x = torch.randn(run.settings["batch"], width)
        loss = nn.functional.mse_loss(model(x), x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def leaky(run: Run) -> Iterator[float]:
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        for loss in training(run):
            profiler.step()
            yield loss


def fixed(run: Run) -> Iterator[float]:
    few_steps = schedule(wait=1, warmup=1, active=3, repeat=1)
    with profile(activities=[ProfilerActivity.CPU], schedule=few_steps) as profiler:
        for loss in training(run):
            profiler.step()
            yield loss


if __name__ == "__main__":
    main(__file__)
