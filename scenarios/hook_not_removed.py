"""A hook that is registered at every step and never removed stays on the module for good.

The module's table of hooks keeps each function, and each function keeps what it closed over: here,
the activations that it was meant to catch once. Dropping the handle removes nothing. Every old hook
also runs at every later call, so steps get slower as memory grows.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["hooks"],
    "symptom": "A layer is hooked at each step, as in Grad-CAM, and steps slow down.",
    "fix": "Remove the hook after use, with its handle's remove() or a with statement.",
    "holder": "_forward_hooks",
    "evidence": "hooks",
    "source": "https://github.com/jacobgil/pytorch-grad-cam/issues/132",
    "sizes": {"small": {"steps": 120, "batch": 32, "width": 128}},
}


def make_model(run: Run) -> nn.Sequential:
    width = run.settings["width"]
    model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10))
    return model.to(run.device).requires_grad_(False)


def batches(run: Run) -> Iterator[Tensor]:
    for _ in range(run.steps):
        yield torch.randn(run.settings["batch"], run.settings["width"]).to(run.device)


def catch_into(caught: dict[str, Tensor]) -> Callable[..., None]:
    def hook(module: nn.Module, args: object, output: Tensor) -> None:
        caught.setdefault("output", output)

    return hook


def leaky(run: Run) -> Iterator[float]:
    model = make_model(run)
    for x in batches(run):
        caught: dict[str, Tensor] = {}
        model[1].register_forward_hook(catch_into(caught))
        model(x)
        yield caught["output"].mean().item()


def fixed(run: Run) -> Iterator[float]:
    model = make_model(run)
    for x in batches(run):
        caught: dict[str, Tensor] = {}
        with model[1].register_forward_hook(catch_into(caught)):
            model(x)
        yield caught["output"].mean().item()


if __name__ == "__main__":
    main(__file__)
