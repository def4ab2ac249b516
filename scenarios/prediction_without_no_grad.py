"""Predicting without no_grad saves every activation for a backward pass that never comes.

eval() changes dropout and normalisation, but autograd still records. Nothing grows, since each
batch's graph is dropped in the end. Yet the peak holds all that one batch saved, and most of the
batch before, whose encoding is still in a variable while the next one is computed.

The model is the source's dual-stage attention RNN (DA-RNN; Qin et al., 2017), which forecasts one
series from 81 others. At every time step its encoder attends over those series, and saves a tensor
of batch x series x state to do so. `--lines` shows the peak on the encoder's line.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "peak",
    "backends": ["cpu", "cuda"],
    "unsupported": {
        "xla": "XLA plans a step's buffers itself, and its CPU runtime reports no peak"
    },
    "tags": ["autograd", "rnn", "inference"],
    "symptom": "Prediction needs as much memory as training, or more.",
    "fix": "Predict under torch.no_grad() or torch.inference_mode().",
    "source": "The notebook memory-error.ipynb, gist 0f582d11fff06163ed34d7d9c7017b80 by dan-r95",
    "sizes": {
        "small": {"steps": 16, "batch": 16, "series": 81, "window": 9, "hidden": 64},
        "source": {"steps": 317, "batch": 128},
    },
}


class Attention(nn.Module):
    """Weights for a set of candidates, given an LSTM's state."""

    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.score = nn.Sequential(
            nn.Linear(2 * hidden + width, width), nn.Tanh(), nn.Linear(width, 1)
        )

    def forward(self, state: tuple[Tensor, Tensor], candidates: Tensor) -> Tensor:
        query = torch.cat(state, dim=1)[:, None].expand(-1, candidates.shape[1], -1)
        scores: Tensor = self.score(torch.cat([query, candidates], dim=2))
        return scores.softmax(dim=1)


class Encoder(nn.Module):
    """The first stage: which of the driving series matter at each time."""

    def __init__(self, series: int, window: int, hidden: int) -> None:
        super().__init__()
        self.attention, self.cell = Attention(hidden, window), nn.LSTMCell(series, hidden)

    def forward(self, drivers: Tensor) -> Tensor:
        state = (drivers.new_zeros(len(drivers), self.cell.hidden_size),) * 2
        encoded = []
        for now in drivers.unbind(dim=1):
            weights = self.attention(state, drivers.transpose(1, 2)).squeeze(2)
            state = self.cell(weights * now, state)
            encoded.append(state[0])
        return torch.stack(encoded, dim=1)


class Decoder(nn.Module):
    """The second stage: which of the encoded times matter for the forecast."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.attention, self.cell = Attention(hidden, hidden), nn.LSTMCell(1, hidden)
        self.mix, self.head = nn.Linear(hidden + 1, 1), nn.Linear(2 * hidden, 1)

    def forward(self, encoded: Tensor, history: Tensor) -> Tensor:
        state = (encoded.new_zeros(len(encoded), self.cell.hidden_size),) * 2
        for now in history.unbind(dim=1):
            context = (self.attention(state, encoded) * encoded).sum(dim=1)
            state = self.cell(self.mix(torch.cat([context, now], dim=1)), state)
        forecast: Tensor = self.head(torch.cat([state[0], context], dim=1))
        return forecast


def models(run: Run) -> tuple[Encoder, Decoder]:
    series, window, hidden = (run.settings[name] for name in ("series", "window", "hidden"))
    encoder, decoder = Encoder(series, window, hidden), Decoder(hidden)
    return encoder.to(run.device).eval(), decoder.to(run.device).eval()


def windows(run: Run) -> Iterator[tuple[Tensor, Tensor]]:
    """The recent past of the driving series, and of the one to forecast."""
    shape = (run.settings["batch"], run.settings["window"], run.settings["series"] + 1)
    for _ in range(run.steps):
        walks = torch.randn(shape).cumsum(dim=1).to(run.device)
        yield walks[..., 1:], walks[..., :1]


def leaky(run: Run) -> Iterator[float]:
    encoder, decoder = models(run)
    for drivers, history in windows(run):
        encoded = encoder(drivers)
        forecast = decoder(encoded, history).detach()
        yield forecast.mean().item()


def fixed(run: Run) -> Iterator[float]:
    encoder, decoder = models(run)
    for drivers, history in windows(run):
        with torch.no_grad():
            encoded = encoder(drivers)
            forecast = decoder(encoded, history)
        yield forecast.mean().item()


if __name__ == "__main__":
    main(__file__)
