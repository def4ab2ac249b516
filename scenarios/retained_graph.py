"""Silencing a second backward() with retain_graph=True keeps every batch's graph alive.

An RNN whose state is not detached raises "Trying to backward through the graph a second time", and
the message suggests retain_graph=True. That makes it run: each backward() now walks through all
batches so far and frees none of them, so steps get slower as memory grows. An optimizer's step()
would raise again, at the weights that it changed in place, but an update through `.data` hides the
change from autograd.

The variants yield no result to compare, because this fix is meant to change the gradient: it stops
at the start of the batch, where the leaky one runs back to the start of the text.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda"],
    "unsupported": {
        "xla": "each backward pass is longer than the last, and would be compiled anew"
    },
    "tags": ["autograd", "rnn"],
    "symptom": "An RNN is trained with retain_graph=True, ever more slowly.",
    "fix": "Detach the state between batches, and drop retain_graph=True.",
    "holder": "state",
    "source": "A character LSTM for TPUs, gist 0cc9ae5729ab78ce0c7765a5c5a207c0 by bjourne",
    "sizes": {"small": {"steps": 32, "hidden": 32, "batch": 4, "length": 4}},
}

ALPHABET = 50

State = tuple[Tensor, ...]


class CharRNN(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(ALPHABET, hidden)
        self.lstm = nn.LSTM(hidden, hidden, batch_first=True)
        self.head = nn.Linear(hidden, ALPHABET)

    def forward(self, text: Tensor, state: State | None) -> tuple[Tensor, State]:
        """The loss of predicting each character from those before it, and the next state."""
        outputs, next_state = self.lstm(self.embed(text[:, :-1]), state)
        logits = self.head(outputs).flatten(0, 1)
        return nn.functional.cross_entropy(logits, text[:, 1:].flatten()), next_state


def batches(run: Run) -> Iterator[Tensor]:
    shape = (run.settings["batch"], run.settings["length"] + 1)
    for _ in range(run.steps):
        yield torch.randint(ALPHABET, shape).to(run.device)


def update(model: nn.Module) -> None:
    for weight in model.parameters():
        if weight.grad is not None:
            weight.data -= 0.1 * weight.grad
    model.zero_grad()


def leaky(run: Run) -> Iterator[None]:
    model, state = CharRNN(run.settings["hidden"]).to(run.device), None
    for text in batches(run):
        loss, state = model(text, state)
        loss.backward(retain_graph=True)
        update(model)
        yield


def fixed(run: Run) -> Iterator[None]:
    model, state = CharRNN(run.settings["hidden"]).to(run.device), None
    for text in batches(run):
        loss, state = model(text, state)
        loss.backward()
        state = tuple(part.detach() for part in state)
        update(model)
        yield


if __name__ == "__main__":
    main(__file__)
