"""A training step of a recommender, nearly all of whose weights are one embedding table.

Its activations are small, so the peak comes inside the optimizer's step, where Adam's temporary
values lie beside the gradient and both moments. It is tracked, since it shows each such copy.
"""

from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional

from leakbench import Run, main

SCENARIO = {
    "kind": "peak",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["workload", "training"],
    "symptom": "A model with a large embedding table is trained with Adam.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 32, "items": 8192, "width": 64, "batch": 128, "history": 16}},
}


def healthy(run: Run) -> Iterator[float]:
    items = run.settings["items"]
    batch = run.settings["batch"]
    table = nn.EmbeddingBag(items, run.settings["width"])
    head = nn.Linear(run.settings["width"], 1)
    model = nn.Sequential(table, head).to(run.device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(run.steps):
        histories = torch.randint(items, (batch, run.settings["history"])).to(run.device)
        clicks = torch.randint(2, (batch, 1)).float().to(run.device)
        loss = functional.binary_cross_entropy_with_logits(model(histories), clicks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    main(__file__)
