"""A prepared DataLoader that is left before its end is never freed, nor is its dataset.

Accelerate tracks which loader is running, so that it can step the optimizer on the last batch. A
loader enters itself in a list, shared by the whole process, when iteration starts, and takes itself
out after the last batch. A run that stops at a number of steps never gets there, so a sweep keeps
the data of all its trials. The fix puts weak references in the list.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["accelerate==1.3.0"], "fixed": ["accelerate==1.4.0"]},
    "tags": ["released", "dataloader"],
    "every": "trial",
    "symptom": "Each trial prepares a DataLoader with Accelerate, and stops before its end.",
    "fix": "Upgrade accelerate.",
    "holder": "dataloader_references",
    "source": "https://github.com/huggingface/sentence-transformers/issues/3204",
    "upstream_fix": "https://github.com/huggingface/accelerate/pull/3391",
    "sizes": {"small": {"steps": 120}},
}


def trial(max_steps: int) -> float:
    dataset = TensorDataset(torch.randn(256, 64))
    loader = Accelerator(cpu=True).prepare(DataLoader(dataset, batch_size=16))
    total = 0.0
    for step, (rows,) in enumerate(loader, start=1):
        total += rows.mean().item()
        if step == max_steps:
            break
    return total


def workload(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        yield trial(max_steps=3)
