"""A custom Function that stores its outputs on `ctx` is never freed.

`ctx` is the autograd node, and each output points to it as its grad_fn. An output that is also an
attribute of `ctx` closes a cycle, which backward() does not open. With one output, Python's
collector frees the cycle in its own time. With two, neither is the node's only owner, the
collector cannot see through it, and gc.collect() frees nothing.

save_for_backward() stores an output without the link back, and lets go of it after backward().
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["autograd", "cycle", "custom-function"],
    "symptom": "A custom Function leaks at every call, even after backward().",
    "fix": "Save tensors with ctx.save_for_backward(), never as attributes of ctx.",
    "holder": "gates",
    "source": "https://github.com/pytorch/pytorch/issues/25340, and Jittor's tests of Function",
    "sizes": {"small": {"steps": 120, "batch": 32, "width": 64}},
}


class GatesOnCtx(torch.autograd.Function):
    """A gate and its complement."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        opened, closed = x.sigmoid(), (-x).sigmoid()
        ctx.gates = opened, closed
        return opened, closed

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        opened, closed = ctx.gates
        return (grads[0] - grads[1]) * opened * closed


class GatesSaved(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        opened, closed = x.sigmoid(), (-x).sigmoid()
        ctx.save_for_backward(opened, closed)
        return opened, closed

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        opened, closed = ctx.saved_tensors
        return (grads[0] - grads[1]) * opened * closed


def train(run: Run, function: type[torch.autograd.Function]) -> Iterator[float]:
    width = run.settings["width"]
    layer = nn.Linear(width, width).to(run.device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    for _ in range(run.steps):
        x = torch.randn(run.settings["batch"], width).to(run.device)
        opened, closed = function.apply(layer(x))
        loss = (opened * x + closed).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def leaky(run: Run) -> Iterator[float]:
    yield from train(run, GatesOnCtx)  # ctx.gates = opened, closed


def fixed(run: Run) -> Iterator[float]:
    yield from train(run, GatesSaved)  # ctx.save_for_backward(opened, closed)


if __name__ == "__main__":
    main(__file__)
