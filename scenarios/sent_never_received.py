"""A CUDA tensor that is sent to another process stays allocated until that process lets it go.

A multiprocessing queue sends a handle to the GPU's memory, not a copy. The sender counts the
receiver as a user from then on, and only the receiver can take that back. If the message is thrown
away unread, or the receiver has died, the block is never freed, though no tensor is left.

Here a slow viewer's mailbox holds only the newest frame. Each is pickled as a queue would do it.
"""

from collections import deque
from collections.abc import Iterator
from multiprocessing.reduction import ForkingPickler

import torch
import torch.multiprocessing  # teaches ForkingPickler to send tensors
from torch import Tensor

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cuda"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "unsupported": {
        "cpu": "only CUDA tensors are sent with a count of their receivers",
        "xla": "only CUDA tensors are sent with a count of their receivers",
    },
    "cuda_allocator": "native",
    "tags": ["cuda", "processes"],
    "every": "message",
    "symptom": "A process that puts CUDA tensors on a queue fills the GPU, with no tensor alive.",
    "fix": "Receive every CUDA tensor that is sent, or send a copy on the host.",
    "source": "https://github.com/pytorch/pytorch/pull/16854, which added the count",
    "sizes": {"small": {"steps": 240, "height": 128, "width": 256}},
}


def frames(run: Run) -> Iterator[Tensor]:
    for _ in range(run.steps):
        yield torch.randn(run.settings["height"], run.settings["width"], device=run.device)


def leaky(run: Run) -> Iterator[float]:
    mailbox: deque[memoryview] = deque(maxlen=1)
    for frame in frames(run):
        mailbox.append(ForkingPickler.dumps(frame))
        yield frame[0, 0].item()


def fixed(run: Run) -> Iterator[float]:
    mailbox: deque[memoryview] = deque(maxlen=1)
    for frame in frames(run):
        mailbox.append(ForkingPickler.dumps(frame.cpu().numpy()))
        yield frame[0, 0].item()


if __name__ == "__main__":
    main(__file__)
