"""Keeping a slice of a tensor, or a NumPy view of one, keeps the whole tensor.

Indexing, detach() and numpy() copy nothing: each returns another window on the same storage, which
lives as long as any window does. This loop collects the first token of each sequence, and so keeps
all the tokens. `nbytes` and `numel()` show only the window; `untyped_storage().nbytes()` shows what
is held.

The fixed variant still grows by the one row that it is meant to collect.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "numpy() needs cpu() first, which copies; only a slice left on the GPU would pin",
        "xla": "numpy() needs cpu() first, which copies the slice",
    },
    "tags": ["views", "data"],
    "symptom": "Small slices are collected, and take hundreds of times their size.",
    "fix": "Copy the part that you keep: clone() for a tensor, copy() for a NumPy array.",
    "holder": "features",
    "evidence": "view",
    "source": "https://github.com/ViCCo-Group/thingsvision/pull/150, and Jittor's test of `data`",
    "sizes": {"small": {"steps": 120, "tokens": 256, "width": 64}},
    "intended_growth": 1024,
}

WORDS = 1000


def encoded(run: Run) -> Iterator[Tensor]:
    """A row of features for each token, one sequence at a time."""
    width = run.settings["width"]
    encoder = nn.Sequential(nn.Embedding(WORDS, width), nn.Linear(width, width))
    encoder.requires_grad_(False)
    for _ in range(run.steps):
        yield encoder(torch.randint(WORDS, (run.settings["tokens"],)))


def leaky(run: Run) -> Iterator[float]:
    features = []
    for tokens in encoded(run):
        features.append(tokens[0].numpy())
        yield float(features[-1].sum())


def fixed(run: Run) -> Iterator[float]:
    features = []
    for tokens in encoded(run):
        features.append(tokens[0].numpy().copy())
        yield float(features[-1].sum())


if __name__ == "__main__":
    main(__file__)
