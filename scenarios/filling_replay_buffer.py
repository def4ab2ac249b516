"""A replay buffer grows at every step for far longer than anyone watches, and then stops.

This one has room for 10,000 transitions, and the run ends long before it is full. No trace of that
stretch can tell it from a leak. What can is the buffer itself: its capacity, times the size of an
entry, says where the growth ends. That holds only if the entries have no graph behind them.
"""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the transitions are kept on the host",
        "xla": "the transitions are kept on the host",
    },
    "tags": ["control", "data", "still-filling"],
    "memory": "host",
    "symptom": "An agent's memory climbs for thousands of steps, while its replay buffer fills.",
    "fix": "Multiply the capacity by the size of a transition, and check that this much fits.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 400, "capacity": 10000, "observed": 512}},
}


def healthy(run: Run) -> Iterator[float]:
    values = nn.Linear(run.settings["observed"], 4).requires_grad_(False)
    replay: deque[tuple[Tensor, int, float]] = deque(maxlen=run.settings["capacity"])
    for _ in range(run.steps):
        observation, reward = torch.rand(run.settings["observed"]), torch.rand(()).item()
        replay.append((observation, int(values(observation).argmax()), reward))
        yield reward


if __name__ == "__main__":
    main(__file__)
