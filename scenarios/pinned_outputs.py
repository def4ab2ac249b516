"""A copy to the CPU with non_blocking=True lands in pinned memory, and keeping it keeps that.

The GPU can write in the background only to pages that are locked in place, so torch takes them from
its allocator for pinned memory. They cannot be swapped out, each block is rounded up to a power of
two, and neither malloc's heap nor the GPU's figures show them. The kernel counts them as shared.

If you need all of an output, copy it into an ordinary tensor once it has arrived.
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
        "cpu": "only copies from a GPU use pinned memory",
        "xla": "only copies from a GPU use pinned memory",
    },
    "tags": ["cuda", "inference", "logging"],
    "memory": "pinned",
    "symptom": "Shared host memory climbs in a loop that collects outputs with non_blocking=True.",
    "fix": "Take what you need from each copy, and let the copy go.",
    "holder": "predictions",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 240, "batch": 256, "classes": 256}},
}


def outputs_on_host(run: Run) -> Iterator[Tensor]:
    for _ in range(run.steps):
        logits = torch.randn(run.settings["batch"], run.settings["classes"], device=run.device)
        copy = logits.softmax(-1).to("cpu", non_blocking=True)
        torch.cuda.current_stream().synchronize()  # only now may the copy be read
        yield copy


def leaky(run: Run) -> Iterator[float]:
    predictions = []
    for scores in outputs_on_host(run):
        predictions.append(scores)
        yield scores[0, 0].item()


def fixed(run: Run) -> Iterator[float]:
    predictions = []
    for scores in outputs_on_host(run):
        predictions.append(scores[0, 0].item())
        yield scores[0, 0].item()


if __name__ == "__main__":
    main(__file__)
