"""A custom in-place Function that saves the view it changed is never freed, on torch 2.9.

Marking a view dirty rewrites its history: the view's new node leads to its base's, and that holds
the Function's. The Function saved the view, so it holds the view's node in turn. backward() would
open this cycle by releasing what was saved. A pass that has none, such as scoring without no_grad,
leaves it closed, and as it runs through C++, neither a variable nor gc.collect() can reach it.

This is a bug in torch, fixed in 2.10.0. From there on both variants are clean.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "mocked": ["cuda"],
    "tags": ["torch-bug", "autograd", "custom-function", "by-release"],
    "symptom": "A custom Function changes a view in place.",
    "fix": "Upgrade torch, or hand the Function a clone of the view.",
    "holder": None,
    "source": "https://github.com/pytorch/pytorch/issues/160317",
    "sizes": {"small": {"steps": 200, "batch": 16, "features": 64}},
    "seen": [
        {"torch": "2.9..2.9", "backend": "cpu", "status": "reproduced"},
        {"torch": "2.9..2.9", "backend": "xla", "status": "reproduced"},
        {"torch": "2.10..", "backend": "cpu", "status": "clean"},
    ],
}


class InPlaceSigmoid(torch.autograd.Function):
    """Needs no second tensor, since the gradient follows from the result alone."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        values.sigmoid_()
        ctx.mark_dirty(values)
        ctx.save_for_backward(values)
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        result: Tensor = ctx.saved_tensors[0]
        return grad * result * (1 - result)


sigmoid_: Callable[[Tensor], Tensor] = InPlaceSigmoid.apply


def batches(run: Run) -> Iterator[Tensor]:
    for _ in range(run.steps):
        yield torch.randn(run.settings["batch"], run.settings["features"]).to(run.device)


def leaky(run: Run) -> Iterator[float]:
    head = nn.Linear(run.settings["features"], 5).to(run.device)  # a confidence, then a box
    for batch in batches(run):
        confidence = sigmoid_(head(batch)[:, 0])
        yield confidence.mean().item()


def fixed(run: Run) -> Iterator[float]:
    head = nn.Linear(run.settings["features"], 5).to(run.device)  # a confidence, then a box
    for batch in batches(run):
        confidence = sigmoid_(head(batch)[:, 0].clone())
        yield confidence.mean().item()


if __name__ == "__main__":
    main(__file__)
