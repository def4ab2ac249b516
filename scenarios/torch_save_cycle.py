"""torch.save() leaves what it saved in a reference cycle, until Python's collector next runs.

It defines a class for each call, and that class refers to the table of saved storages. A class is
always part of a cycle, so the storages outlive the call. The collector counts objects and not
bytes: many snapshots pile up before it runs, and with the collector off they all do.

From 2.10.0 on, torch empties the table, and leaves only the class itself for the collector.
"""

import gc
import io
from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "peak",
    "backends": ["cpu", "cuda"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "unsupported": {
        "xla": "XLA's tensors are copied to the host before they are saved",
    },
    "tags": ["torch-bug", "cycle", "checkpoints", "by-release"],
    "symptom": "Tensors that went through torch.save() stay after they are deleted.",
    "fix": "Call gc.collect() after torch.save(), or move to a newer torch.",
    "source": "The comment on the fix, in `_save` in torch 2.13.0's serialization.py",
    "sizes": {"small": {"steps": 48, "width": 512}},
    "seen": [{"torch": "2.9..2.9", "status": "reproduced"}, {"torch": "2.10..", "status": "clean"}],
}


def save_half_precision(model: nn.Module) -> int:
    """Save a copy of the weights, and return the size of the file."""
    file = io.BytesIO()
    torch.save({name: weight.half() for name, weight in model.state_dict().items()}, file)
    return file.tell()


def leaky(run: Run) -> Iterator[int]:
    model = nn.Linear(run.settings["width"], run.settings["width"]).to(run.device)
    for _ in range(run.steps):
        size = save_half_precision(model)
        yield size


def fixed(run: Run) -> Iterator[int]:
    model = nn.Linear(run.settings["width"], run.settings["width"]).to(run.device)
    for _ in range(run.steps):
        size = save_half_precision(model)
        gc.collect()
        yield size


if __name__ == "__main__":
    main(__file__)
