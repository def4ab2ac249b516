"""A CUDA graph that is captured for each batch size keeps a memory pool of its own.

A graph replays on fixed addresses, so what it allocated during capture is set aside in a private
pool, of 2 MiB at least. The tensors here take a few KiB, so allocated memory hardly moves while
reserved memory climbs. One graph for a padded size serves every smaller batch.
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
        "cpu": "CUDA graphs exist only on CUDA",
        "xla": "CUDA graphs exist only on CUDA",
    },
    "tags": ["cuda", "cuda-graphs", "cache", "inference"],
    "memory": "reserved",
    "every": "new shape",
    "symptom": "A server with CUDA graphs reserves more GPU memory for every new batch size.",
    "fix": "Capture graphs for a few sizes, and pad each batch to the next of them.",
    "holder": "graphs",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 400, "smallest": 8, "every": 4, "bucket": 2048, "width": 16}},
}


def model(x: Tensor) -> Tensor:
    return x.tanh() * 2 + x


class Captured:
    """The model as a graph, for batches of up to `capacity` rows."""

    def __init__(self, run: Run, capacity: int) -> None:
        self.inputs = torch.zeros(capacity, run.settings["width"], device=run.device)
        model(self.inputs)  # so that the kernels are loaded before the capture
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.outputs = model(self.inputs)

    def serve(self, rows: int) -> float:
        self.inputs[:rows].normal_()
        self.graph.replay()
        return self.outputs[:rows].sum().item()


def batch_sizes(run: Run) -> Iterator[int]:
    for step in range(run.steps):
        yield run.settings["smallest"] + step // run.settings["every"]


def leaky(run: Run) -> Iterator[float]:
    graphs: dict[int, Captured] = {}
    for rows in batch_sizes(run):
        capacity = rows
        if capacity not in graphs:
            graphs[capacity] = Captured(run, capacity)
        yield graphs[capacity].serve(rows)


def fixed(run: Run) -> Iterator[float]:
    graphs: dict[int, Captured] = {}
    for rows in batch_sizes(run):
        capacity = rows + -rows % run.settings["bucket"]
        if capacity not in graphs:
            graphs[capacity] = Captured(run, capacity)
        yield graphs[capacity].serve(rows)


if __name__ == "__main__":
    main(__file__)
