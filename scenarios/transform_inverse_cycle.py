"""A distribution's Transform and its inverse refer to each other, and wait for the collector.

log_prob() asks for `transform.inv`, which the transform then keeps. Up to 2.12, torch kept it by
a weak reference; now the two form a cycle. With cache_size=1 the transform also holds its last
input and output, and their graph. So a policy that builds a new transform at every step leaves its
tensors to Python's collector, and where that is switched off for speed, as here, they pile up.
"""

import gc
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda"],
    "mocked": ["cuda"],
    "unsupported": {"xla": "it is clean there: torch_xla needs torch 2.9, which has no such cycle"},
    "tags": ["torch-bug", "cycle", "by-release"],
    "symptom": "The collector is off, and a TransformedDistribution is made at each step.",
    "fix": "Make the transform once and reuse it, or call gc.collect() now and then.",
    "holder": "_cached_x_y",
    "source": "Found by this project, in `Transform.inv` in torch's distributions/transforms.py",
    "sizes": {"small": {"steps": 120, "batch": 64, "actions": 16}},
    "seen": [
        {"torch": "2.9..2.12", "backend": "cpu", "status": "clean"},
        {"torch": "2.13..", "backend": "cpu", "status": "reproduced"},
    ],
}


def action_means(run: Run) -> Iterator[Tensor]:
    """A policy's output for each batch of observations, with the collector off meanwhile."""
    policy = nn.Linear(8, run.settings["actions"]).to(run.device)
    gc.disable()
    try:
        for _ in range(run.steps):
            yield policy(torch.randn(run.settings["batch"], 8).to(run.device))
    finally:
        gc.enable()


def entropy(mean: Tensor, squash: TanhTransform) -> float:
    actions = TransformedDistribution(Normal(mean, 0.3), [squash])
    return -float(actions.log_prob(actions.rsample()).mean().item())


def leaky(run: Run) -> Iterator[float]:
    for mean in action_means(run):
        squash = TanhTransform(cache_size=1)
        yield entropy(mean, squash)


def fixed(run: Run) -> Iterator[float]:
    squash = TanhTransform(cache_size=1)
    for mean in action_means(run):
        yield entropy(mean, squash)


if __name__ == "__main__":
    main(__file__)
