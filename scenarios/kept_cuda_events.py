"""A timer that keeps its CUDA events keeps an object in the driver for each.

Reading an event's time means waiting for the GPU, so timers tend to put their events aside for a
report at the end. Each is small in Python, but has several hundred bytes of the driver's host
memory behind it, and there are two for every layer of every step.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cuda"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "unsupported": {
        "cpu": "the events are CUDA's",
        "xla": "the events are CUDA's",
    },
    "tags": ["cuda", "logging"],
    "memory": "host",
    "symptom": "Host memory grows in a GPU job that times its layers, and no tensor is kept.",
    "fix": "Read elapsed_time() once the step has ended, and drop the events.",
    "holder": "spans",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 240, "layers": 16, "width": 64}},
}

Span = tuple[torch.cuda.Event, torch.cuda.Event]


def timed_step(run: Run, x: Tensor, spans: list[Span]) -> float:
    for _ in range(run.settings["layers"]):
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        before.record()
        x = x.tanh()
        after.record()
        spans.append((before, after))
    return x.sum().item()  # this waits for the GPU, so every event has its time


def leaky(run: Run) -> Iterator[float]:
    x = torch.randn(run.settings["width"], run.settings["width"], device=run.device)
    spans: list[Span] = []
    for _ in range(run.steps):
        result = timed_step(run, x, spans)
        yield result


def fixed(run: Run) -> Iterator[float]:
    x = torch.randn(run.settings["width"], run.settings["width"], device=run.device)
    spans: list[Span] = []
    milliseconds = 0.0
    for _ in range(run.steps):
        result = timed_step(run, x, spans)
        milliseconds += sum(before.elapsed_time(after) for before, after in spans)
        spans.clear()
        yield result


if __name__ == "__main__":
    main(__file__)
