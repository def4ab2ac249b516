"""Whatever a custom Function's setup_context() returns is never freed.

torch calls setup_context() from C++, ignores the result and does not release it. That is harmless
for None. But the last line of a forward() is easily carried along when it is split in two, and then
every output stays for good, with its graph. Nothing refers to it, so gc.collect() does not help.

This is a bug in torch, fixed in 2.14.0. From there on both variants are clean.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["torch-bug", "autograd", "custom-function", "by-release"],
    "symptom": "A custom Function has a setup_context() that returns something.",
    "fix": "Upgrade torch, or return nothing from setup_context().",
    "source": "https://github.com/pytorch/pytorch/issues/188034",
    "sizes": {"small": {"steps": 120, "batch": 32, "width": 64}},
    "seen": [
        {"torch": "2.9..2.13", "status": "reproduced"},
        {"torch": "2.14..", "status": "clean"},
    ],
}


class ReturnsNothing(torch.autograd.Function):
    """Round, and let the gradient through where the input is small."""

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return x.round()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Any:
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return grads[0] * (ctx.saved_tensors[0].abs() < 1)


class ReturnsOutput(ReturnsNothing):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Any:
        ctx.save_for_backward(inputs[0])
        return output


def gradients(run: Run, rounding: type[torch.autograd.Function]) -> Iterator[float]:
    width = run.settings["width"]
    layer = nn.Linear(width, width).to(run.device)
    for _ in range(run.steps):
        x = torch.randn(run.settings["batch"], width).to(run.device)
        loss = nn.functional.mse_loss(rounding.apply(layer(x)), x)
        (grad,) = torch.autograd.grad(loss, [layer.weight])
        yield grad.abs().sum().item()


def leaky(run: Run) -> Iterator[float]:
    yield from gradients(run, ReturnsOutput)  # setup_context() ends in `return output`


def fixed(run: Run) -> Iterator[float]:
    yield from gradients(run, ReturnsNothing)  # setup_context() returns None


if __name__ == "__main__":
    main(__file__)
