"""A thread that runs a convolution on the GPU leaves its cuDNN plans behind when it ends.

Each thread has a cache of plans of its own, and torch never frees it, on purpose: destroying the
plans could crash a process at its exit. A server that starts a thread for each request builds the
same plans again and again. Host memory grows although the shape never changes, and the number of
threads is level. Older releases of torch free the cache.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cuda"],
    "untried": ["cuda"],
    "unsupported": {
        "cpu": "cuDNN runs only on CUDA",
        "xla": "cuDNN runs only on CUDA",
    },
    "tags": ["cuda", "native", "threads", "inference"],
    "memory": "host",
    "every": "request",
    "symptom": "A threaded GPU server's host memory grows with each request of the same size.",
    "fix": "Run the model on a pool of threads that stay.",
    "source": "https://github.com/pytorch/pytorch/issues/104701",
    "sizes": {"small": {"steps": 240, "batch": 2, "side": 32}},
}


def make_handler(run: Run) -> Callable[[], float]:
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Conv2d(16, 8, 3)).to(run.device)
    side = run.settings["side"]
    images = torch.randn(run.settings["batch"], 8, side, side, device=run.device)

    @torch.no_grad()
    def handle() -> float:
        torch.cuda.set_device(images.device)  # a new thread has no current GPU
        return float(model(images).sum())

    return handle


def leaky(run: Run) -> Iterator[float]:
    handle = make_handler(run)
    for _ in range(run.steps):
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(handle).result()
        yield answer


def fixed(run: Run) -> Iterator[float]:
    handle = make_handler(run)
    with ThreadPoolExecutor(1) as pool:
        for _ in range(run.steps):
            answer = pool.submit(handle).result()
            yield answer


if __name__ == "__main__":
    main(__file__)
