"""Leaving a prefetching loader before its end strands its thread, with the batches that it holds.

The thread fills a bounded queue, and waits for room that will never come. A running thread is never
collected, so it keeps the queue, the batches in it and its own stack. Each `break`, and each epoch
that is cut short, adds one more. A step here is one such epoch.
"""

import queue
import threading
from collections.abc import Iterator

import torch
from torch import Tensor

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the threads and their batches are on the host",
        "xla": "XLA has a prefetching loader of its own: see xla_abandoned_loader",
    },
    "tags": ["data", "dataloader", "threads"],
    "memory": "handles",
    "every": "epoch",
    "symptom": "A prefetching loader is left early, until no new thread can be started.",
    "fix": "Stop and join a background thread when you leave its loop.",
    "holder": "<thread in",
    "evidence": "threads",
    "source": "https://github.com/justheuristic/prefetch_generator/issues/12",
    "sizes": {"small": {"steps": 256, "batch": 1, "batches": 3}},
}


class Prefetcher(threading.Thread):
    """Makes batches in the background, two ahead of their use."""

    def __init__(self, batch: int, seed: int) -> None:
        super().__init__(daemon=True)
        self.shape, self.generator = (batch, 3, 32, 32), torch.Generator().manual_seed(seed)
        self.queue: queue.Queue[Tensor] = queue.Queue(maxsize=2)
        self.stopping = False
        self.start()

    def run(self) -> None:
        while not self.stopping:
            self.queue.put(torch.rand(self.shape, generator=self.generator))

    def close(self) -> None:
        self.stopping = True
        self._drain()  # the thread may be waiting for room
        self.join()
        self._drain()

    def _drain(self) -> None:
        while not self.queue.empty():
            self.queue.get()


def short_epoch(run: Run, loader: Prefetcher) -> float:
    return sum(loader.queue.get().mean().item() for _ in range(run.settings["batches"]))


def leaky(run: Run) -> Iterator[float]:
    for epoch in range(run.steps):
        loader = Prefetcher(run.settings["batch"], seed=run.seed + epoch)
        result = short_epoch(run, loader)
        yield result


def fixed(run: Run) -> Iterator[float]:
    for epoch in range(run.steps):
        loader = Prefetcher(run.settings["batch"], seed=run.seed + epoch)
        result = short_epoch(run, loader)
        loader.close()
        yield result


if __name__ == "__main__":
    main(__file__)
