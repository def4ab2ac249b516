"""Every torch.jit.trace() of a module leaves compiled code behind for the life of the process.

A trace registers new types and graphs in one compilation unit that the whole process shares, and
deleting the traced module does not take them out. A traced module shares its weights with the
original, so there is no need to trace again after they change.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the compiled code is kept on the host, whatever the device",
        "xla": "XLA traces by itself, and does not use TorchScript",
    },
    "needs": ["torch.jit.trace"],  # torch 2.16 no longer has it
    "tags": ["torch-bug", "native", "inference", "by-release"],
    "memory": "host",
    "every": "trace",
    "symptom": "A model is traced or exported with TorchScript again and again.",
    "fix": "Trace once and reuse the result, or trace in a process that then ends.",
    "source": "https://github.com/pytorch/pytorch/issues/35600",
    "sizes": {"small": {"steps": 48, "width": 16}},
    "seen": [{"torch": "2.9..", "status": "reproduced"}],
}


def make_model(run: Run) -> tuple[nn.Module, Tensor]:
    """A model, and an example of its input."""
    width = run.settings["width"]
    return nn.Linear(width, width).requires_grad_(False), torch.zeros(1, width)


def leaky(run: Run) -> Iterator[float]:
    model, example = make_model(run)
    for _ in range(run.steps):
        traced = torch.jit.trace(model, example, check_trace=False)
        yield traced(torch.randn_like(example)).norm().item()


def fixed(run: Run) -> Iterator[float]:
    model, example = make_model(run)
    traced = torch.jit.trace(model, example, check_trace=False)
    for _ in range(run.steps):
        yield traced(torch.randn_like(example)).norm().item()


if __name__ == "__main__":
    main(__file__)
