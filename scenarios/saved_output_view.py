"""A custom Function that saves a view of its own output is freed only by a backward pass.

save_for_backward() recognises an output and stores it without the link back to the node. It does
not recognise a view of one. The view owns its base, the base owns the node, and the node owns the
view: a cycle in C++, which stays whenever the result is computed and not backpropagated.

Detaching the view is safe unless you take gradients of gradients through it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["torch-bug", "autograd", "cycle", "custom-function", "views", "by-release"],
    "symptom": "A custom Function leaks when no backward() follows.",
    "fix": "Save view.detach(), or save the whole output and take the view in backward().",
    "source": "https://github.com/pytorch/pytorch/issues/94990",
    "sizes": {"small": {"steps": 120, "batch": 32, "width": 64}},
    "seen": [
        {"torch": "2.9..", "backend": "cpu", "status": "reproduced"},
        {"torch": "2.9..", "backend": "xla", "status": "reproduced"},
    ],
}


class SavesView(torch.autograd.Function):
    """Stack x and exp(x). Only the second half is needed for the gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        output = torch.stack([x, x.exp()])
        ctx.save_for_backward(output[1])
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        (exponential,) = ctx.saved_tensors
        return grads[0][0] + grads[0][1] * exponential


class SavesDetached(SavesView):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        output = torch.stack([x, x.exp()])
        ctx.save_for_backward(output[1].detach())
        return output


def evaluate(run: Run, function: type[torch.autograd.Function]) -> Iterator[float]:
    width = run.settings["width"]
    layer = nn.Linear(width, width).to(run.device)
    for _ in range(run.steps):
        x = torch.randn(run.settings["batch"], width).to(run.device)
        yield function.apply(layer(x)).mean().item()


def leaky(run: Run) -> Iterator[float]:
    yield from evaluate(run, SavesView)  # ctx.save_for_backward(output[1])


def fixed(run: Run) -> Iterator[float]:
    yield from evaluate(run, SavesDetached)  # ctx.save_for_backward(output[1].detach())


if __name__ == "__main__":
    main(__file__)
