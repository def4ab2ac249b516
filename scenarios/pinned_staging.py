"""A loader that pins each batch fills a cache of pinned blocks, which then serves every later one.

A pinned block can be used again only once its copy to the GPU has ended, and blocks come in powers
of two. So batches of varied size leave a few blocks of each, and the cache never shrinks. It stays
small because the loop waits for the GPU now and then, and so cannot run far ahead of the copies.

The host's heap also gains about 300 B a step while new sizes still come, which is allowed for.
"""

import random
from collections.abc import Iterator

import torch

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cuda"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "unsupported": {
        "cpu": "only copies to a GPU use pinned memory",
        "xla": "only copies to a GPU use pinned memory",
    },
    "tags": ["control", "cuda", "data", "streams"],
    "memory": "pinned",
    "symptom": "Pinned memory rises over the first steps, and stays when batches are freed.",
    "fix": "Wait for the GPU every few steps, as loss.item() does.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 800, "fewest": 16, "most": 2048, "width": 256, "every": 10}},
    "intended_growth": 512,
}


def healthy(run: Run) -> Iterator[float]:
    data = torch.randn(run.settings["most"], run.settings["width"])
    weight = torch.randn(data.shape[1], data.shape[1], device=run.device)
    copying, computing = torch.cuda.Stream(), torch.cuda.current_stream()
    logged = 0.0
    for step in range(run.steps):
        rows = random.randint(run.settings["fewest"], len(data))
        with torch.cuda.stream(copying):
            batch = data[:rows].pin_memory().to(run.device, non_blocking=True)
        computing.wait_stream(copying)
        batch.record_stream(computing)  # or its block could be reused while it is being read
        total = (batch @ weight).sum()
        if step % run.settings["every"] == 0:
            logged = total.item()
        yield logged


if __name__ == "__main__":
    main(__file__)
