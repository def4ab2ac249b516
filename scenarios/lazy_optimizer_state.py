"""Adam allocates a parameter's two moments when it first gets a gradient, and never again.

In most models that is one jump, at the first step. Here each batch goes to one expert of several,
so the state arrives in stairs, until every expert has been used.
"""

from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "mocked": ["cuda"],
    "tags": ["control", "optimizer"],
    "symptom": "Memory jumps at the first optimizer step, or in stairs over the first few dozen.",
    "fix": "Budget four times the weights for Adam: weights, gradients and two moments.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 200, "experts": 8, "batch": 16, "width": 64}},
}


def healthy(run: Run) -> Iterator[float]:
    width = run.settings["width"]
    experts = nn.ModuleList(nn.Linear(width, width) for _ in range(run.settings["experts"]))
    optimizer = torch.optim.Adam(experts.to(run.device).parameters())
    for _ in range(run.steps):
        x = torch.randn(run.settings["batch"], width).to(run.device)
        expert = experts[int(torch.randint(len(experts), ()))]
        loss = nn.functional.mse_loss(expert(x), x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    main(__file__)
