"""On XLA, a loop that never syncs records one ever longer graph, with every batch in it.

An XLA tensor is lazy: an operation on it only adds a node to a graph, which runs at the next
torch_xla.sync(). A ParallelLoader calls that for each batch, so the line is easily lost when a
loop moves its batches by hand. The running sums then lead back through every earlier step, to
every batch that was sent to the device. Autograd has no part in it, and no_grad does not help.
"""

from collections.abc import Iterator

import torch
import torch_xla
from torch import Tensor

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["xla"],
    "unsupported": {
        "cpu": "operations run at once on the CPU, so no graph waits for a sync",
        "cuda": "CUDA queues each operation at once, so no graph waits for a sync",
    },
    "own_sync": True,
    "tags": ["xla"],
    "symptom": "On XLA, memory climbs by a batch a step, and reading a result stalls.",
    "fix": "Call torch_xla.sync() at the end of each step.",
    "holder": None,  # to Python, `sums` never grows: its graph is XLA's
    "evidence": "pending-sync",
    "source": "PyTorch on XLA Devices, torch_xla's guide to lazy tensors and sync()",
    "sizes": {"small": {"steps": 200, "batch": 256, "features": 256}},
}


def batches(run: Run) -> Iterator[Tensor]:
    for _ in range(run.steps):
        yield torch.randn(run.settings["batch"], run.settings["features"]).to(run.device)


def leaky(run: Run) -> Iterator[None]:
    sums = torch.zeros(run.settings["features"]).to(run.device)  # for a dataset's mean
    for batch in batches(run):
        sums += batch.sum(dim=0)
        yield


def fixed(run: Run) -> Iterator[None]:
    sums = torch.zeros(run.settings["features"]).to(run.device)  # for a dataset's mean
    for batch in batches(run):
        sums += batch.sum(dim=0)
        torch_xla.sync()
        yield


if __name__ == "__main__":
    main(__file__)
