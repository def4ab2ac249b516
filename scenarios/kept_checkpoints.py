"""Keeping a copy of the weights at every validation, to pick the best later, keeps them all.

Only the best copy is ever used, but the list holds every one. Most steps add nothing, so memory
climbs in stairs, and a look at a few steps between two validations finds no leak.
"""

import copy
from collections.abc import Iterator
from operator import itemgetter

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["checkpoints"],
    "every": "validation",
    "symptom": "Memory jumps by the size of the model.",
    "fix": "Keep only the tensors that you will use, here the best copy; write others to disk.",
    "holder": "checkpoints",
    "source": "Written for this suite, as the plainest leak that skips most steps",
    "sizes": {"small": {"steps": 160, "every": 10, "batch": 16, "width": 64}},
}

by_loss = itemgetter(0)


def training(run: Run) -> Iterator[tuple[nn.Module, float]]:
    """The model and its loss, after each step."""
    width = run.settings["width"]
    model = nn.Linear(width, width).to(run.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(run.steps):
        x = torch.randn(run.settings["batch"], width).to(run.device)
        loss = nn.functional.mse_loss(model(x), x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield model, loss.item()


def leaky(run: Run) -> Iterator[float]:
    checkpoints = []
    for step, (model, loss) in enumerate(training(run)):
        if step % run.settings["every"] == 0:
            checkpoints.append((loss, copy.deepcopy(model.state_dict())))
        yield min(checkpoints, key=by_loss)[0]


def fixed(run: Run) -> Iterator[float]:
    checkpoints = []
    for step, (model, loss) in enumerate(training(run)):
        if step % run.settings["every"] == 0:
            checkpoints.append((loss, copy.deepcopy(model.state_dict())))
            checkpoints = [min(checkpoints, key=by_loss)]
        yield min(checkpoints, key=by_loss)[0]


if __name__ == "__main__":
    main(__file__)
