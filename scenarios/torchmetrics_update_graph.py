"""A metric that is given training losses through update() keeps every step's graph.

MeanMetric adds each value to a running sum. In torchmetrics 0.7.2, calling the metric does that
under no_grad(), but update() leaves autograd on, so each loss's graph is chained to the sum until
reset(). backward() has freed the saved tensors, and what grows is the graph's nodes, in host
memory. The fix turns autograd off inside update().
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from torch import nn
from torchmetrics import MeanMetric

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["torchmetrics==0.7.2"], "fixed": ["torchmetrics==0.7.3"]},
    "needs": ["setuptools==80.9.0"],  # both import pkg_resources, and do not declare it
    "tags": ["released", "autograd"],
    "pattern": "running_loss_sum",
    "memory": "host",
    "symptom": "The training loss is averaged with MeanMetric.update().",
    "fix": "Upgrade torchmetrics, or pass loss.detach().",
    "holder": "mean_loss",
    "source": "https://github.com/Lightning-AI/torchmetrics/issues/890",
    "upstream_fix": "https://github.com/Lightning-AI/torchmetrics/pull/902",
    "sizes": {"small": {"steps": 200}},
}


def workload(run: Run) -> Iterator[float]:
    model = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    mean_loss = MeanMetric()
    for _ in range(run.steps):
        loss = nn.functional.mse_loss(model(torch.randn(16, 32)), torch.randn(16, 1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        mean_loss.update(loss)
        yield mean_loss.compute().item()
