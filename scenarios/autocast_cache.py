"""One autocast region around a whole loop keeps a copy of every input that requires grad.

Autocast saves itself from casting a weight twice by caching the copy. It takes any leaf tensor that
requires grad for a weight, and empties the cache only when the outermost region ends. A loop that
takes gradients by its inputs, for saliency maps or adversarial examples, brings a new leaf at each
step. The cache is in C++, so no variable leads to it.
"""

from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["autograd", "cache", "native"],
    "symptom": "A loop inside one autocast region takes gradients by its inputs.",
    "fix": "Enter autocast inside the loop, or pass cache_enabled=False.",
    "source": "https://github.com/pytorch/pytorch/issues/86136, which describes the cache",
    "sizes": {"small": {"steps": 120, "batch": 16, "width": 128}},
}


def saliency(run: Run, model: nn.Module) -> float:
    x = torch.randn(run.settings["batch"], run.settings["width"]).to(run.device).requires_grad_()
    (slope,) = torch.autograd.grad(model(x).float().square().sum(), [x])
    return slope.abs().mean().item()


def leaky(run: Run) -> Iterator[float]:
    model = nn.Linear(run.settings["width"], 10).to(run.device)
    with torch.autocast(run.device.type, torch.bfloat16):
        for _ in range(run.steps):
            score = saliency(run, model)
            yield score


def fixed(run: Run) -> Iterator[float]:
    model = nn.Linear(run.settings["width"], 10).to(run.device)
    for _ in range(run.steps):
        with torch.autocast(run.device.type, torch.bfloat16):
            score = saliency(run, model)
        yield score


if __name__ == "__main__":
    main(__file__)
