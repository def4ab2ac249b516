"""An object that registers one of its own methods for clean-up can never be freed.

`self.close` holds `self`, and atexit holds what it is given until the process ends. So each trial's
trainer stays, with its model. weakref.finalize(self, self.close) does the same: it waits for the
object to die, and is itself what keeps it alive.

A finalizer that is given only the thing to close runs when its owner is freed, or else at exit.
"""

import atexit
import io
import weakref
from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["callbacks"],
    "every": "new model",
    "symptom": "Trainers or readers clean up through atexit or weakref.finalize.",
    "fix": "Give weakref.finalize() a callback that does not refer to the object.",
    "holder": "atexit",
    "source": "https://github.com/mosaicml/composer/pull/3943, "
    "https://github.com/DiamondLightSource/httomo/pull/265",
    "sizes": {"small": {"steps": 120, "batch": 16, "width": 64}},
}


class Trainer:
    def __init__(self, run: Run) -> None:
        self.model = nn.Linear(run.settings["width"], run.settings["width"]).to(run.device)
        self.log = io.StringIO()

    def score(self, run: Run) -> float:
        x = torch.randn(run.settings["batch"], run.settings["width"]).to(run.device)
        loss = nn.functional.mse_loss(self.model(x), x).item()
        print(loss, file=self.log)
        return loss

    def close(self) -> None:
        self.log.close()


def leaky(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        trainer = Trainer(run)
        atexit.register(trainer.close)
        yield trainer.score(run)


def fixed(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        trainer = Trainer(run)
        weakref.finalize(trainer, trainer.log.close)
        yield trainer.score(run)


if __name__ == "__main__":
    main(__file__)
