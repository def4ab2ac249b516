"""backward(create_graph=True) ties a tensor to its own gradient, and neither is ever freed.

With create_graph, `x.grad` gets a graph of its own, and that graph leads back to `x`. The cycle
runs through C++ nodes, where Python's collector cannot follow. For a model's weights, the next
zero_grad() opens it. For a new input at each step, as in this gradient penalty, nothing does.

torch.autograd.grad() returns the same gradient without storing it on the tensor.
"""

from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["autograd", "cycle"],
    "symptom": "The loop takes gradients of gradients, as for a penalty.",
    "fix": "Take the gradient with torch.autograd.grad(), not backward(create_graph=True).",
    "holder": ".grad",
    "source": "https://github.com/pytorch/pytorch/issues/7343",
    "sizes": {"small": {"steps": 120, "batch": 32, "width": 64}},
}


def make_critic(run: Run) -> nn.Module:
    width = run.settings["width"]
    return nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)).to(run.device)


def inputs(run: Run) -> Iterator[torch.Tensor]:
    shape = (run.settings["batch"], run.settings["width"])
    for _ in range(run.steps):
        yield torch.randn(shape).to(run.device).requires_grad_()


def penalty(slope: torch.Tensor | None) -> float:
    assert slope is not None
    return (slope.square().sum(dim=1).sqrt() - 1).square().mean().item()


def leaky(run: Run) -> Iterator[float]:
    critic = make_critic(run)
    for x in inputs(run):
        critic(x).sum().backward(inputs=[x], create_graph=True)
        yield penalty(x.grad)


def fixed(run: Run) -> Iterator[float]:
    critic = make_critic(run)
    for x in inputs(run):
        (slope,) = torch.autograd.grad(critic(x).sum(), [x], create_graph=True)
        yield penalty(slope)


if __name__ == "__main__":
    main(__file__)
