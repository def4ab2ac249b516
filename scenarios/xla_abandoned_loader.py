"""A ParallelLoader that is left before its end keeps two threads and the batches they fetched.

The loader's threads read ahead until their queues are full, and then wait for room. When the loop
stops early, as a quick validation on a few batches does, room never comes. A running thread is
never collected, so each keeps its loader, and the loader its queues on the host and the device.

Each step here is one such validation, with a new loader.
"""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice

import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset
from torch_xla.distributed.parallel_loader import ParallelLoader

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["xla"],
    "unsupported": {
        "cpu": "ParallelLoader is torch_xla's, and feeds XLA devices only",
        "cuda": "ParallelLoader is torch_xla's, and feeds XLA devices only",
    },
    "tags": ["xla", "dataloader", "threads"],
    "memory": "handles",
    "every": "epoch",
    "symptom": "On XLA, memory and threads climb with each epoch that ends early.",
    "fix": "Close the ParallelLoader when the loop leaves it early.",
    "holder": "threading._active",
    "source": "https://github.com/pytorch/xla/pull/8039",
    "sizes": {"small": {"steps": 48, "batches": 64, "batch": 2, "features": 8192}},
}

BATCHES_READ = 2


def validation_set(run: Run) -> DataLoader[tuple[Tensor, ...]]:
    batch = run.settings["batch"]
    samples = torch.randn(run.settings["batches"] * batch, run.settings["features"])
    return DataLoader(TensorDataset(samples), batch_size=batch)


def validate(run: Run, loader: ParallelLoader) -> float:
    first_few = islice(loader.per_device_loader(run.device), BATCHES_READ)
    return float(sum(batch.square().mean().item() for (batch,) in first_few))


def leaky(run: Run) -> Iterator[float]:
    data = validation_set(run)
    for _ in range(run.steps):
        loader = ParallelLoader(data, [run.device])
        score = validate(run, loader)
        yield score


def fixed(run: Run) -> Iterator[float]:
    data = validation_set(run)
    for _ in range(run.steps):
        with closing(ParallelLoader(data, [run.device])) as loader:
            score = validate(run, loader)
        yield score


if __name__ == "__main__":
    main(__file__)
