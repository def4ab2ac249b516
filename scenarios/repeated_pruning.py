"""Pruning a weight again with a new mask keeps all of its earlier masks.

torch.nn.utils.prune keeps every method that was applied to a weight, in a hook on the module. Only
their combined mask is used, but a method that was given a mask still holds it. That goes for
custom_from_mask(), and for global_unstructured(), which calls it.

prune.remove() writes the zeros into the weight and drops the methods. A mask that is chosen by
magnitude, as here, finds those zeros again; any other must be multiplied by the old one.
"""

from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.utils import prune

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["hooks", "by-release"],
    "every": "pruning",
    "symptom": "A model is pruned in rounds with torch.nn.utils.prune.",
    "fix": "Call prune.remove() before you prune the same weight again.",
    "holder": "_pruning_methods",
    "source": "PruningContainer, in torch/nn/utils/prune.py",
    "sizes": {"small": {"steps": 128, "every": 4, "batch": 16, "width": 64}},
    "seen": [{"torch": "2.9..", "status": "reproduced"}],
}

SMALL = 0.01


def training(run: Run) -> Iterator[tuple[nn.Linear, float]]:
    """The layer and its loss, after each step."""
    width = run.settings["width"]
    layer = nn.Linear(width, width).to(run.device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    for _ in range(run.steps):
        x = torch.randn(run.settings["batch"], width).to(run.device)
        loss = nn.functional.mse_loss(layer(x), x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield layer, loss.item()


def leaky(run: Run) -> Iterator[float]:
    for step, (layer, loss) in enumerate(training(run)):
        if step % run.settings["every"] == 0:
            mask = layer.weight.abs() > SMALL
            prune.custom_from_mask(layer, "weight", mask)
        yield loss


def fixed(run: Run) -> Iterator[float]:
    for step, (layer, loss) in enumerate(training(run)):
        if step % run.settings["every"] == 0:
            mask = layer.weight.abs() > SMALL
            if prune.is_pruned(layer):
                prune.remove(layer, "weight")
            prune.custom_from_mask(layer, "weight", mask)
        yield loss


if __name__ == "__main__":
    main(__file__)
