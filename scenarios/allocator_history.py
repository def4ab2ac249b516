"""The CUDA allocator's history, switched on to find a leak and left on, is a leak itself.

_record_memory_history() notes every allocation and every free, with its stack, in host memory. By
default it has no limit. With max_entries it keeps only the latest, which are those that a snapshot
after an out-of-memory error needs.
"""

from collections.abc import Iterator

import torch

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cuda"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "unsupported": {
        "cpu": "only CUDA's allocator keeps this history",
        "xla": "only CUDA's allocator keeps this history",
    },
    "needs": ["torch.cuda.memory._record_memory_history"],
    "cuda_allocator": "native",
    "tags": ["cuda", "native", "logging"],
    "memory": "host",
    "symptom": "Host memory grows in a GPU job that records the allocator's history for snapshots.",
    "fix": "Give _record_memory_history() a max_entries.",
    "source": "https://github.com/pytorch/pytorch/issues/129674",
    "sizes": {"small": {"steps": 800, "layers": 20, "width": 64, "entries": 200}},
}


def inference(run: Run) -> Iterator[float]:
    inputs = torch.randn(run.settings["width"], run.settings["width"], device=run.device)
    for _ in range(run.steps):
        x = inputs
        for _ in range(run.settings["layers"]):
            x = x.tanh()
        yield x.sum().item()


def leaky(run: Run) -> Iterator[float]:
    torch.cuda.memory._record_memory_history(stacks="python")
    yield from inference(run)


def fixed(run: Run) -> Iterator[float]:
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=run.settings["entries"])
    yield from inference(run)


if __name__ == "__main__":
    main(__file__)
