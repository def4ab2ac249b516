"""Lightning's predict() keeps the index of every row, even when told to return nothing.

A prediction writer may ask which rows a batch came from, so predict() wraps the loader's batch
sampler in one that lists each batch of indices. It does so with return_predictions=False and no
writer too. The list costs about 40 bytes a row until the pass is over, which matters on a very
large dataset. The report counts one more list at each step and blames stored predictions; our
reading is that it is these indices. No release has a fix. A loader that batches through its sampler
has no batch sampler to wrap.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

import logging
from collections.abc import Iterator
from queue import Queue
from threading import Thread

import torch
from lightning import LightningModule, Trainer
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler, TensorDataset

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["lightning==2.6.6"]},
    "tags": ["released", "dataloader", "inference"],
    "memory": "host",
    "symptom": "Trainer.predict() goes over a large dataset, with return_predictions=False.",
    "fix": "Give the DataLoader a BatchSampler as its sampler, with batch_size=None.",
    "holder": "seen_batch_indices",
    "source": "https://github.com/Lightning-AI/pytorch-lightning/issues/15656",
    "sizes": {"small": {"steps": 240, "batch": 64}},
}


class Scorer(LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.scores: Queue[float] = Queue()

    def predict_step(self, batch: list[Tensor]) -> Tensor:
        score = batch[0].mean()
        self.scores.put(score.item())
        self.scores.join()  # wait until this step has been measured
        return score


def predict(loader: DataLoader[tuple[Tensor, ...]]) -> Iterator[float]:
    """The Trainer owns the loop, so it runs in a thread and hands over a batch at a time."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    model, trainer = Scorer(), Trainer(accelerator="cpu", barebones=True)
    thread = Thread(
        target=lambda: trainer.predict(model, loader, return_predictions=False), daemon=True
    )
    thread.start()
    for _ in range(len(loader)):
        yield model.scores.get(timeout=60)
        model.scores.task_done()
    thread.join()


def leaky(run: Run) -> Iterator[float]:
    rows = TensorDataset(torch.randn(4).expand(run.steps * run.settings["batch"], 4))
    yield from predict(DataLoader(rows, batch_size=run.settings["batch"]))


def fixed(run: Run) -> Iterator[float]:
    rows = TensorDataset(torch.randn(4).expand(run.steps * run.settings["batch"], 4))
    batches = BatchSampler(SequentialSampler(rows), run.settings["batch"], drop_last=False)
    yield from predict(DataLoader(rows, sampler=batches, batch_size=None))
