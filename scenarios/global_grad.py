"""Updating weights with a global that requires grad chains every step to the one before.

`weight - grad * lr` is an operation like any other, so autograd records it: the new weight leads
back to the old one, and that to the one before. Because the learning rate requires grad, each
link also saves that step's gradient.

The source, a Jittor test that fits y = x * x, shows only the fixed code, which stops the gradient
of its global `lr`. In torch that would drop the saved gradients and leave the chain, since the
weights require grad too. The whole update has to happen outside the graph.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "mocked": ["cuda"],
    "tags": ["core", "autograd", "optimizer"],
    "symptom": "The weights are updated by hand, without an optimizer.",
    "fix": "Update the weights under torch.no_grad().",
    "holder": "weights",
    "source": "Jittor's regression tests, which assert on liveness_info() after each step",
    "sizes": {
        "small": {"steps": 200, "batch": 50, "hidden": 10},
        "source": {"steps": 1000},
    },
}

LEARNING_RATE = torch.tensor(0.05, requires_grad=True)


def initial_weights(run: Run) -> list[Tensor]:
    hidden = run.settings["hidden"]
    layers = nn.Sequential(nn.Linear(1, hidden), nn.Linear(hidden, 1))
    return list(layers.to(run.device).parameters())


def batch_loss(run: Run, weights: list[Tensor]) -> Tensor:
    x = torch.rand(run.settings["batch"], 1).to(run.device)
    features = nn.functional.linear(x, *weights[:2]).relu()
    return (nn.functional.linear(features, *weights[2:]) - x * x).square().mean()


def leaky(run: Run) -> Iterator[float]:
    weights, lr = initial_weights(run), LEARNING_RATE.to(run.device)
    for _ in range(run.steps):
        loss = batch_loss(run, weights)
        grads = torch.autograd.grad(loss, weights)
        weights = [w - g * lr for w, g in zip(weights, grads, strict=True)]
        yield loss.item()


def fixed(run: Run) -> Iterator[float]:
    weights, lr = initial_weights(run), LEARNING_RATE.to(run.device)
    for _ in range(run.steps):
        loss = batch_loss(run, weights)
        grads = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            weights = [(w - g * lr).requires_grad_() for w, g in zip(weights, grads, strict=True)]
        yield loss.item()


if __name__ == "__main__":
    main(__file__)
