"""Each new CUDA stream gets a cuBLAS workspace and cached blocks of its own, and keeps them.

The first matrix product on a stream allocates a workspace, 32 MiB on an H200. It counts as
allocated, though no tensor has it, and dropping the stream does not free it. A loader that makes
its stream anew in each epoch grows until torch's pool of 32 streams comes round again.

Threads that are left alive do the same: each has its own cuBLAS handle, and so its own workspace.

torch 2.16 frees the workspace after each call (https://github.com/pytorch/pytorch/pull/194311).
Its block stays in that stream's cache, so the same growth shows as reserved memory instead.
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
        "cpu": "streams and cuBLAS exist only on CUDA",
        "xla": "streams and cuBLAS exist only on CUDA",
    },
    "tags": ["cuda", "streams", "allocator"],
    "every": "epoch",
    "symptom": "Allocated GPU memory steps up by tens of MiB an epoch, with no tensor to blame.",
    "fix": "Make each stream once, and use it in every epoch.",
    "source": "https://github.com/libffcv/ffcv/pull/308",
    "sizes": {"small": {"steps": 800, "epoch": 50, "batch": 128, "width": 256}},
}


def make_weight(run: Run) -> Tensor:
    weight = torch.randn(run.settings["width"], run.settings["width"], device=run.device)
    torch.cuda.synchronize()  # other streams will read it
    return weight


def project(run: Run, weight: Tensor, stream: torch.cuda.Stream) -> float:
    with torch.cuda.stream(stream):
        batch = torch.randn(run.settings["batch"], len(weight), device=run.device)
        return (batch @ weight).sum().item()


def leaky(run: Run) -> Iterator[float]:
    weight = make_weight(run)
    for step in range(run.steps):
        if step % run.settings["epoch"] == 0:
            stream = torch.cuda.Stream()
        yield project(run, weight, stream)


def fixed(run: Run) -> Iterator[float]:
    weight = make_weight(run)
    stream = torch.cuda.Stream()
    for _ in range(run.steps):
        yield project(run, weight, stream)


if __name__ == "__main__":
    main(__file__)
