"""Capturing a CUDA graph again leaves the old graph's memory pool reserved.

Each capture gets a private pool, and no other allocation may use it, even once its graph is gone.
It goes back to the driver only at empty_cache(), or when an allocation would otherwise fail.
`with torch.cuda.graph(...)` empties the cache for you; capture_begin() does not.

A pool can be shared for as long as one graph that uses it is alive. Such graphs may overwrite each
other's scratch memory, so do not replay them at the same time.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cuda"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "unsupported": {
        "cpu": "CUDA graphs exist only on CUDA",
        "xla": "CUDA graphs exist only on CUDA",
    },
    "tags": ["cuda", "cuda-graphs", "allocator"],
    "memory": "reserved",
    "every": "capture",
    "symptom": "Reserved GPU memory climbs with each CUDA graph, although old ones are dropped.",
    "fix": "Capture into the first graph's pool, with capture_begin(pool=first.pool()).",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 400, "every": 4, "width": 64}},
}


class Captured:
    def __init__(self, inputs: Tensor, stream: torch.cuda.Stream, pool: Any = None) -> None:
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):  # the default stream cannot be captured
            self.graph.capture_begin(pool=pool)
            self.outputs = inputs.tanh() * 2
            self.graph.capture_end()

    def replay(self) -> float:
        self.graph.replay()
        return self.outputs.sum().item()


def set_up(run: Run) -> tuple[Tensor, torch.cuda.Stream]:
    inputs = torch.randn(run.settings["width"], run.settings["width"], device=run.device)
    (inputs.tanh() * 2).sum()  # so that the kernels are loaded before any capture
    return inputs, torch.cuda.Stream()


def leaky(run: Run) -> Iterator[float]:
    inputs, stream = set_up(run)
    latest = Captured(inputs, stream)
    for step in range(run.steps):
        if step % run.settings["every"] == 0:
            latest = Captured(inputs, stream)
        yield latest.replay()


def fixed(run: Run) -> Iterator[float]:
    inputs, stream = set_up(run)
    latest = first = Captured(inputs, stream)
    for step in range(run.steps):
        if step % run.settings["every"] == 0:
            latest = Captured(inputs, stream, pool=first.graph.pool())
        yield latest.replay()


if __name__ == "__main__":
    main(__file__)
