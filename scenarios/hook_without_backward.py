"""A forward hook saves inputs for a backward hook, and passes with no backward leave them there.

Tools for per-sample gradients and second-order optimizers push a layer's input on a stack in the
forward pass, and pop it in the backward pass. Hooks also run under no_grad, so every validation
batch is pushed and never popped.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["hooks", "inference"],
    "symptom": "A model with hooks on it grows during validation, despite no_grad().",
    "fix": "Let the forward hook save nothing unless torch.is_grad_enabled().",
    "holder": "saved_inputs",
    "source": "https://github.com/meta-pytorch/opacus/issues/176",
    "sizes": {"small": {"steps": 120, "batch": 32, "width": 128}},
}


def train(run: Run, saved_inputs: list[Tensor], push: Callable[..., None]) -> Iterator[float]:
    """Yield the largest norm of a sample's gradient, and validate after every step."""
    shape = (run.settings["batch"], run.settings["width"])
    layer = nn.Linear(shape[1], 10).to(run.device)
    norms = torch.zeros(shape[0]).to(run.device)

    def pop(
        module: nn.Module, grad_input: object, grad_output: Tensor | tuple[Tensor, ...]
    ) -> None:
        norms.copy_(saved_inputs.pop().norm(dim=1) * grad_output[0].norm(dim=1))

    layer.register_forward_pre_hook(push)
    layer.register_full_backward_hook(pop)
    for _ in range(run.steps):
        layer.zero_grad()
        layer(torch.randn(shape).to(run.device)).square().mean().backward()
        with torch.no_grad():
            layer(torch.randn(shape).to(run.device))
        yield norms.max().item()


def leaky(run: Run) -> Iterator[float]:
    saved_inputs: list[Tensor] = []

    def push(module: nn.Module, args: tuple[Tensor]) -> None:
        saved_inputs.append(args[0].detach())

    yield from train(run, saved_inputs, push)


def fixed(run: Run) -> Iterator[float]:
    saved_inputs: list[Tensor] = []

    def push(module: nn.Module, args: tuple[Tensor]) -> None:
        if torch.is_grad_enabled():
            saved_inputs.append(args[0].detach())

    yield from train(run, saved_inputs, push)


if __name__ == "__main__":
    main(__file__)
