"""A bounded queue grows exactly like a leak until it is full, and then stops.

A replay memory or a moving window gains an entry at every step at first. No measurement that ends
before it is full can tell it from a leak. This one fills at step 150; with `--steps 100` it is
reported as growing.
"""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["control", "data"],
    "symptom": "Memory climbs in a straight line from the first step, then goes level.",
    "fix": "Multiply the capacity by the size of an entry, and check that this much fits.",
    "source": "https://github.com/toshikwa/sac-discrete.pytorch/issues/28",
    "sizes": {"small": {"steps": 400, "capacity": 150}},
}


def healthy(run: Run) -> Iterator[float]:
    memory: deque[Tensor] = deque(maxlen=run.settings["capacity"])
    for _ in range(run.steps):
        memory.append(torch.rand(84, 84).to(run.device))
        yield memory[int(torch.randint(len(memory), ()))].mean().item()


if __name__ == "__main__":
    main(__file__)
