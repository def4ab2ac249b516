"""SGD's momentum for a sparse gradient gains entries at every step, and never merges them.

The momentum starts as a copy of the first gradient, so it is sparse too. A sparse tensor may list
one row many times, and adding a gradient lists most of its rows again. The number of tensors stays
the same, and so do their shapes, while this one outgrows the table that it belongs to.

Momentum goes on moving every row that was ever used, so a sparse gradient saves little here.
"""

from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "unsupported": {"xla": "XLA has no sparse layouts"},
    "tags": ["torch-bug", "optimizer", "sparse", "by-release"],
    "symptom": "SGD with momentum trains an embedding that has sparse=True, ever more slowly.",
    "fix": "With momentum, make the embedding dense; with sparse=True, use no momentum.",
    "holder": "momentum_buffer",
    "source": "https://github.com/pytorch/pytorch/issues/3129",
    "sizes": {"small": {"steps": 120, "words": 200, "width": 32, "batch": 48}},
    "seen": [{"torch": "2.9..", "backend": "cpu", "status": "reproduced"}],
}


def train(run: Run, embedding: nn.Embedding) -> Iterator[float]:
    optimizer = torch.optim.SGD(embedding.to(run.device).parameters(), lr=0.1, momentum=0.9)
    for _ in range(run.steps):
        words = torch.randint(run.settings["words"], (run.settings["batch"],)).to(run.device)
        loss = (embedding(words).norm(dim=1) - 1).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def leaky(run: Run) -> Iterator[float]:
    yield from train(run, nn.Embedding(run.settings["words"], run.settings["width"], sparse=True))


def fixed(run: Run) -> Iterator[float]:
    yield from train(run, nn.Embedding(run.settings["words"], run.settings["width"], sparse=False))


if __name__ == "__main__":
    main(__file__)
