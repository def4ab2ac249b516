"""A moving average of weights, updated outside no_grad, records every update it ever had.

Weights require grad, so anything computed from them does. Each new average has a grad_fn that leads
to the one before, and the chain gains a few nodes for every weight at every step. They hold almost
no tensor data and live in host memory, so a GPU's meters do not show them.

The source is the smallest form of it: a Jittor test that repeats `b = b.clone() + 1` under no_grad
and counts what is left alive.
"""

from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda"],
    "mocked": ["cuda"],
    "unsupported": {"xla": "the nodes are too small to show beside the noise of XLA's own heap"},
    "tags": ["autograd"],
    "memory": "host",
    "symptom": "The loop keeps a moving average of its weights.",
    "fix": "Update the average under torch.no_grad().",
    "holder": "average",
    "source": "Jittor's regression test of no_grad, which asserts on liveness_info()",
    "sizes": {"small": {"steps": 120, "batch": 16, "width": 32}},
}


def training(run: Run) -> Iterator[nn.Module]:
    """The model, after each step of its training."""
    width = run.settings["width"]
    model = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)).to(run.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(run.steps):
        x = torch.randn(run.settings["batch"], width).to(run.device)
        optimizer.zero_grad()
        (model(x) - x[:, :1]).square().mean().backward()
        optimizer.step()
        yield model


def leaky(run: Run) -> Iterator[float]:
    average: dict[str, torch.Tensor] = {}
    for model in training(run):
        for name, weight in model.named_parameters():
            average[name] = 0.99 * average.get(name, weight) + 0.01 * weight
        yield average["0.weight"].sum().item()


def fixed(run: Run) -> Iterator[float]:
    average: dict[str, torch.Tensor] = {}
    for model in training(run):
        with torch.no_grad():
            for name, weight in model.named_parameters():
                average[name] = 0.99 * average.get(name, weight) + 0.01 * weight
        yield average["0.weight"].sum().item()


if __name__ == "__main__":
    main(__file__)
