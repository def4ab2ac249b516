"""Adding each loss to a running total chains the graphs of all steps together.

`total += loss` makes the total a tensor with a grad_fn, which leads to this step's graph and to the
total before. backward() has freed the saved activations, so what stays is the graph's nodes: a few
hundred bytes each, in host memory, which a count of tensors and a GPU's meters both miss.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda"],
    "mocked": ["cuda"],
    "unsupported": {"xla": "the nodes are too small to show beside the noise of XLA's own heap"},
    "tags": ["autograd", "logging"],
    "memory": "host",
    "symptom": "The loop sums its losses.",
    "fix": "Add loss.item() to the total, not the loss.",
    "holder": "total",
    "source": "https://github.com/ray-project/ray/pull/40940",
    "sizes": {"small": {"steps": 120, "batch": 16, "width": 32}},
}


def training(run: Run) -> Iterator[Tensor]:
    """The loss of each training step."""
    width = run.settings["width"]
    model = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 2)).to(run.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(run.steps):
        x = torch.randn(run.settings["batch"], width).to(run.device)
        loss = nn.functional.cross_entropy(model(x), (x[:, 0] > 0).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss


def leaky(run: Run) -> Iterator[float]:
    total = torch.zeros(()).to(run.device)
    for count, loss in enumerate(training(run), start=1):
        total += loss
        yield total.item() / count


def fixed(run: Run) -> Iterator[float]:
    total = torch.zeros(()).to(run.device)
    for count, loss in enumerate(training(run), start=1):
        total += loss.item()
        yield total.item() / count


if __name__ == "__main__":
    main(__file__)
