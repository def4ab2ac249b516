"""A buffer that was allocated once becomes resident only as it is written.

torch.empty() and numpy.zeros() reserve addresses, and the kernel supplies each page at its first
write. So resident memory rises at every step until this replay buffer has been filled once, while
the memory that is allocated never changes.
"""

from collections.abc import Iterator

import torch

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "a GPU's memory is taken when it is allocated",
        "xla": "XLA does not write into a buffer in place",
    },
    "tags": ["control", "allocator"],
    "memory": "host",
    "symptom": "Resident memory rises at every step, although the loop allocates nothing.",
    "fix": "Fill the buffer when you make it, so that one that is too large fails at once.",
    "source": "https://github.com/DLR-RM/stable-baselines3/issues/37",
    "sizes": {"small": {"steps": 240, "capacity": 1000}},
}


def healthy(run: Run) -> Iterator[float]:
    replay = torch.empty(run.settings["capacity"], 4, 84, 84)
    for step in range(run.steps):
        frames = replay[step % len(replay)].uniform_()
        yield frames.mean().item()


if __name__ == "__main__":
    main(__file__)
