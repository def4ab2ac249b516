"""Carrying an RNN's state between batches keeps the graph of every earlier batch.

The state that one batch returns has a grad_fn, and the next batch's graph starts from it. So the
newest state leads back through all batches so far, and to the activations that each one saved.

The source shows only the fixed loop, which detaches the state. Without that line a training loop
raises at its second backward(), which is quickly noticed. This loop only scores the text: there
is no backward() to raise or to free anything, and it leaks in silence.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["core", "autograd", "rnn"],
    "symptom": "An RNN's state, or any result, is carried from batch to batch.",
    "fix": "Detach what you carry from step to step, or compute it under torch.no_grad().",
    "holder": "state",
    "evidence": "graph-chain",
    "source": "A character LSTM for TPUs, gist 0cc9ae5729ab78ce0c7765a5c5a207c0 by bjourne",
    "sizes": {
        "small": {"steps": 120, "embedding": 32, "hidden": 128, "batch": 8, "length": 16},
        "source": {"steps": 24, "embedding": 100, "hidden": 512, "batch": 32, "length": 320},
    },
    # XLA unrolls an LSTM, and its compile time grows faster than the length.
    "caps": {"xla": {"length": 4}},
}

ALPHABET = 50

State = tuple[Tensor, ...]


class CharRNN(nn.Module):
    def __init__(self, run: Run) -> None:
        super().__init__()
        embedding, hidden = run.settings["embedding"], run.settings["hidden"]
        self.embed = nn.Sequential(nn.Embedding(ALPHABET, embedding), nn.Dropout(0.1))
        self.lstm = nn.LSTM(embedding, hidden, batch_first=True)
        self.head = nn.Linear(hidden, ALPHABET)

    def forward(self, chars: Tensor, state: State | None) -> tuple[Tensor, State]:
        outputs, next_state = self.lstm(self.embed(chars), state)
        return self.head(outputs).flatten(0, 1), next_state


def batches(run: Run) -> Iterator[tuple[Tensor, Tensor]]:
    """Stretches of text, each with the characters that follow."""
    for _ in range(run.steps):
        text = torch.randint(ALPHABET, (run.settings["batch"], run.settings["length"] + 1))
        yield text[:, :-1].to(run.device), text[:, 1:].flatten().to(run.device)


def leaky(run: Run) -> Iterator[float]:
    model, state = CharRNN(run).to(run.device).eval(), None
    for chars, following in batches(run):
        logits, state = model(chars, state)
        yield nn.functional.cross_entropy(logits, following).item()


def fixed(run: Run) -> Iterator[float]:
    model, state = CharRNN(run).to(run.device).eval(), None
    for chars, following in batches(run):
        logits, state = model(chars, state)
        state = tuple(part.detach() for part in state)
        yield nn.functional.cross_entropy(logits, following).item()


if __name__ == "__main__":
    main(__file__)
