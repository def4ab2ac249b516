"""When each batch is a little larger than the last, CUDA's allocator keeps blocks that none fits.

The allocator caches what is freed, but never joins two of the segments that it got from the driver.
A tensor that outgrows them all gets a new one, and the old ones stay reserved and empty. Allocated
memory is level between steps, while reserved memory and nvidia-smi climb ever faster. Data sorted
by length does this, and so does generating text.

torch gives the cache back before it runs out of memory, so those who suffer are other programs on
the GPU. PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True is another way out.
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
        "cpu": "it is CUDA's caching allocator that keeps the memory",
        "xla": "it is CUDA's caching allocator that keeps the memory",
    },
    "tags": ["cuda", "allocator"],
    "memory": "reserved",
    "every": "new shape",
    "symptom": "Reserved GPU memory climbs as inputs get longer, while allocated memory is level.",
    "fix": "Allocate for the longest input, and use a slice of that.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 800, "shortest": 256, "bucket": 4096, "width": 10240}},
}


def lengths(run: Run) -> range:
    return range(run.settings["shortest"], run.settings["shortest"] + run.steps)


def scratch(run: Run, rows: int) -> Tensor:
    return torch.empty(rows, run.settings["width"], device=run.device)


def leaky(run: Run) -> Iterator[float]:
    for length in lengths(run):
        yield scratch(run, length).normal_().sum().item()


def fixed(run: Run) -> Iterator[float]:
    for length in lengths(run):
        rounded_up = length + -length % run.settings["bucket"]
        yield scratch(run, rounded_up)[:length].normal_().sum().item()


if __name__ == "__main__":
    main(__file__)
