"""A critic's training step with a gradient penalty, which differentiates a gradient.

The first backward pass builds a graph of its own, and the second runs through both graphs. The
peak is tracked, since it depends on what the formulas of second derivatives save.
"""

from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "peak",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["workload", "training"],
    "symptom": "A loss includes a gradient, as in a GAN's gradient penalty.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 32, "width": 192, "batch": 512}},
}


def healthy(run: Run) -> Iterator[float]:
    width = run.settings["width"]
    critic = nn.Sequential(
        nn.Linear(width, width),
        nn.Softplus(),
        nn.Linear(width, width),
        nn.Tanh(),
        nn.Linear(width, 1),
    ).to(run.device)
    optimizer = torch.optim.RMSprop(critic.parameters(), lr=1e-4)
    for _ in range(run.steps):
        samples = torch.randn(run.settings["batch"], width).to(run.device).requires_grad_()
        scores = critic(samples)
        (slopes,) = torch.autograd.grad(scores.sum(), samples, create_graph=True)
        loss = scores.mean() + (slopes.norm(dim=1) - 1).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    main(__file__)
