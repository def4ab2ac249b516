"""A training step of a two-layer LSTM language model, with gradient clipping and Adam.

On the CPU the LSTM runs in oneDNN and on a GPU in cuDNN, and each keeps a workspace for the
backward pass. The peak is tracked, since that workspace changes with the library's release.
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
    "symptom": "An LSTM is trained.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 32, "width": 96, "batch": 16, "length": 48}},
    # XLA unrolls an LSTM, and its compile time grows faster than the length.
    "caps": {"xla": {"length": 2}},
}

VOCABULARY = 256


def healthy(run: Run) -> Iterator[float]:
    width = run.settings["width"]
    embed = nn.Embedding(VOCABULARY, width)
    lstm = nn.LSTM(width, width, num_layers=2, batch_first=True)
    head = nn.Linear(width, VOCABULARY)
    model = nn.ModuleList([embed, lstm, head]).to(run.device)
    optimizer = torch.optim.Adam(model.parameters())
    shape = (run.settings["batch"], run.settings["length"] + 1)
    for _ in range(run.steps):
        tokens = torch.randint(VOCABULARY, shape).to(run.device)
        outputs, _ = lstm(embed(tokens[:, :-1]))
        loss = functional.cross_entropy(head(outputs).flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    main(__file__)
