"""A stored exception keeps every local variable of the functions that it passed through.

An exception holds its traceback, the traceback holds each frame, and a frame holds its locals: the
batch, the activations and their graph. This loop skips batches whose loss is not finite, and keeps
the errors to report them at the end. The same holds for an out-of-memory error, whose memory is
not free until the `except` block ends, and for `sys.last_value` in an interactive session.

The fixed variant still grows by the messages that it is meant to collect.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["exceptions", "logging"],
    "every": "error",
    "symptom": "The loop catches errors, and carries on.",
    "fix": "Keep the error's text, not the exception.",
    "holder": "errors",
    "evidence": "traceback",
    "source": "https://github.com/pytorch/pytorch/issues/18853",
    "sizes": {"small": {"steps": 128, "batch": 32, "width": 128}},
    "intended_growth": 256,
}

CORRUPT_EVERY = 4


def batches(run: Run) -> Iterator[Tensor]:
    for step in range(1, run.steps + 1):
        x = torch.randn(run.settings["batch"], run.settings["width"])
        if step % CORRUPT_EVERY == 0:
            x[0, 0] = torch.nan
        yield x.to(run.device)


def score(model: nn.Module, x: Tensor) -> float:
    loss = nn.functional.mse_loss(model(x), x)
    if not loss.isfinite():
        raise FloatingPointError(f"the loss is {loss.item()}")
    return loss.item()


def leaky(run: Run) -> Iterator[float]:
    model = nn.Linear(run.settings["width"], run.settings["width"]).to(run.device)
    total, errors = 0.0, []
    for x in batches(run):
        try:
            total += score(model, x)
        except FloatingPointError as error:
            errors.append(error)
        yield total


def fixed(run: Run) -> Iterator[float]:
    model = nn.Linear(run.settings["width"], run.settings["width"]).to(run.device)
    total, errors = 0.0, []
    for x in batches(run):
        try:
            total += score(model, x)
        except FloatingPointError as error:
            errors.append(repr(error))
        yield total


if __name__ == "__main__":
    main(__file__)
