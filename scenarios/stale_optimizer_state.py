"""Replacing a parameter leaves the old one, and its moments, in the optimizer's state.

`optimizer.state` is a dict whose keys are the parameters themselves. Code that prunes, grows or
resamples a parameter puts a new one into `param_groups`, and nothing takes the old key out. Under
Adam each stale entry keeps four tensors of that size: the weight, its gradient and two moments.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["optimizer"],
    "every": "new parameter",
    "symptom": "Parameters are resized or replaced during training.",
    "fix": "Delete the old parameter's entry from optimizer.state when you replace it.",
    "holder": "optimizer.state",
    "evidence": "optimizer",
    "source": "Written for this suite; the pruning step of Gaussian splatting shows the fix",
    "sizes": {"small": {"steps": 128, "every": 4, "points": 1024}},
}


def scatter(run: Run) -> Tensor:
    return nn.Parameter(torch.randn(run.settings["points"], 3).to(run.device))


def fit_to_sphere(points: Tensor, optimizer: torch.optim.Optimizer) -> float:
    loss = (points.square().sum(dim=1) - 1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def resample(points: Tensor) -> Tensor:
    """A new parameter, in which some points are dropped and others doubled."""
    chosen = torch.randint(len(points), (len(points),)).to(points.device)
    return nn.Parameter(points.detach()[chosen])


def leaky(run: Run) -> Iterator[float]:
    points = scatter(run)
    optimizer = torch.optim.Adam([points], lr=0.01)
    for step in range(1, run.steps + 1):
        yield fit_to_sphere(points, optimizer)
        if step % run.settings["every"] == 0:
            points = optimizer.param_groups[0]["params"][0] = resample(points)


def fixed(run: Run) -> Iterator[float]:
    points = scatter(run)
    optimizer = torch.optim.Adam([points], lr=0.01)
    for step in range(1, run.steps + 1):
        yield fit_to_sphere(points, optimizer)
        if step % run.settings["every"] == 0:
            del optimizer.state[points]
            points = optimizer.param_groups[0]["params"][0] = resample(points)


if __name__ == "__main__":
    main(__file__)
