"""Keeping tensors that came from DataLoader workers keeps a file open for each one.

A worker sends a batch through shared memory, and on Linux every tensor in it holds a file
descriptor and a mapping for as long as it lives. Keep the labels of each batch for a metric at the
end, and the process runs out of descriptors long before it runs out of memory.

The fixed variant still grows by the labels that it is meant to collect.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "moving a batch to the device copies it out of shared memory",
        "xla": "moving a batch to the device copies it out of shared memory",
    },
    "tags": ["data", "dataloader", "descriptors", "processes"],
    "memory": "handles",
    "symptom": 'A loop over a DataLoader ends in "Too many open files" or "0 items of ancdata".',
    "fix": "Close the files that you open. Of a worker's tensor, which holds one, keep a clone().",
    "holder": "all_labels",
    "evidence": "descriptors",
    "source": "https://github.com/pytorch/pytorch/issues/11201",
    "sizes": {"small": {"steps": 96, "batch": 8}},
    "intended_growth": 2048,
}


def label_batches(run: Run) -> Iterator[Tensor]:
    batch = run.settings["batch"]
    dataset = TensorDataset(torch.randint(10, (run.steps * batch,)))
    for (labels,) in DataLoader(dataset, batch, num_workers=1, multiprocessing_context="fork"):
        yield labels


def leaky(run: Run) -> Iterator[float]:
    all_labels = []
    for labels in label_batches(run):
        all_labels.append(labels)
        yield all_labels[-1].sum().item()


def fixed(run: Run) -> Iterator[float]:
    all_labels = []
    for labels in label_batches(run):
        all_labels.append(labels.clone())
        yield all_labels[-1].sum().item()


if __name__ == "__main__":
    main(__file__)
