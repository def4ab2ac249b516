"""A list of validation losses keeps the graph behind each loss.

A loss looks like one number, but as a tensor it leads to every activation that was saved to
compute it. backward() would free those, and a validation loss never gets one.

The source trains a language model, evaluates it every fifth step and logs the number of live
Variables. It shows only the fixed code, which takes the number out of each loss before keeping
it; appending the loss itself is what leaks. It names neither its model's layers nor their sizes,
so the LSTM here is ours, and `--size source` takes only the evaluation batch of 256 from it.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["core", "autograd", "logging"],
    "every": "validation",
    "symptom": "Losses or outputs are collected in a list.",
    "fix": "Keep loss.item() or output.detach(), not a tensor that has a graph.",
    "holder": "losses",
    "evidence": "graph-list",
    "source": "A language model's training run that logs its count of live Variables",
    "sizes": {
        "small": {"steps": 120, "words": 200, "hidden": 64, "batch": 8, "length": 12},
        "source": {"words": 2000, "hidden": 256, "batch": 256, "length": 16},
    },
    # XLA unrolls an LSTM, and its compile time grows faster than the length.
    "caps": {"xla": {"length": 4}},
}

EVALUATE_EVERY = 5


class LanguageModel(nn.Module):
    def __init__(self, run: Run) -> None:
        super().__init__()
        words, hidden = run.settings["words"], run.settings["hidden"]
        self.embed = nn.Embedding(words, hidden)
        self.lstm = nn.LSTM(hidden, hidden, batch_first=True)
        self.head = nn.Linear(hidden, words)

    def forward(self, text: Tensor) -> Tensor:
        """The loss of predicting each word from those before it."""
        outputs, _ = self.lstm(self.embed(text[:, :-1]))
        return nn.functional.cross_entropy(self.head(outputs).flatten(0, 1), text[:, 1:].flatten())


def sentences(run: Run) -> Tensor:
    shape = (run.settings["batch"], run.settings["length"] + 1)
    return torch.randint(run.settings["words"], shape).to(run.device)


def train(model: LanguageModel, optimizer: torch.optim.Optimizer, text: Tensor) -> None:
    optimizer.zero_grad()
    model(text).backward()
    optimizer.step()


def leaky(run: Run) -> Iterator[float]:
    model = LanguageModel(run).to(run.device)
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for step in range(run.steps):
        train(model, optimizer, sentences(run))
        if step % EVALUATE_EVERY == 0:
            losses.append(model(sentences(run)))
        yield losses[-1].item()


def fixed(run: Run) -> Iterator[float]:
    model = LanguageModel(run).to(run.device)
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for step in range(run.steps):
        train(model, optimizer, sentences(run))
        if step % EVALUATE_EVERY == 0:
            losses.append(model(sentences(run)).item())
        yield losses[-1]


if __name__ == "__main__":
    main(__file__)
