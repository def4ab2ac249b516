"""A list in a class's body is shared by all its instances, and outlives each of them.

`self.outputs.append()` finds no list on the instance, and adds to the one on the class. Deleting
the model frees none of it. A default argument, as in `def forward(self, x, outputs=[])`, is shared
in the same way: it is made once, with the function. A step here is one trial with a new model.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["logging"],
    "every": "new model",
    "symptom": "A model collects results in a list from its class body, or a default argument.",
    "fix": "Make the list in __init__(), or inside the function.",
    "holder": "outputs",
    "source": "https://github.com/alan-turing-institute/autoemulate/pull/940",
    "sizes": {"small": {"steps": 120, "batch": 32, "width": 64}},
}


class SharesItsList(nn.Linear):
    outputs: list[Tensor] = []  # noqa: RUF012 - this is the leak


class OwnsItsList(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.outputs: list[Tensor] = []


@torch.no_grad()
def trial(run: Run, kind: type[SharesItsList | OwnsItsList]) -> float:
    width = run.settings["width"]
    model = kind(width, width).to(run.device)
    model.outputs.append(model(torch.randn(run.settings["batch"], width).to(run.device)))
    return model.outputs[-1].square().mean().item()


def leaky(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        yield trial(run, SharesItsList)  # outputs = [] in the class body


def fixed(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        yield trial(run, OwnsItsList)  # self.outputs = [] in __init__()


if __name__ == "__main__":
    main(__file__)
