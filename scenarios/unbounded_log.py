"""A logger that keeps every statistic it was ever given grows without holding one tensor.

The values are plain numbers, correctly taken out of their tensors, and only the last few are ever
read. But each entry costs a tuple and a float, and a long run logs millions. A count of tensors
finds nothing, and neither does malloc's own total: small Python objects have arenas of their own.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, MutableSequence
from statistics import fmean

import torch

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "only Python objects are kept, and no device takes part",
        "xla": "only Python objects are kept, and no device takes part",
    },
    "tags": ["logging"],
    "memory": "host",
    "symptom": "Statistics are logged as plain numbers, over a long run.",
    "fix": "Bound the history with deque(maxlen=...), or write it out and clear it.",
    "holder": "history",
    "source": "https://github.com/oxwhirl/pymarl/pull/73",
    "sizes": {"small": {"steps": 240, "agents": 16}},
}

RECENT = 5

History = dict[int, MutableSequence[tuple[int, float]]]


def play(run: Run, history: History) -> Iterator[float]:
    """Log each agent's reward, and yield the first one's recent mean."""
    for step in range(run.steps):
        for agent, reward in enumerate(torch.rand(run.settings["agents"]).tolist()):
            history[agent].append((step, reward))
        yield fmean(reward for _, reward in list(history[0])[-RECENT:])


def leaky(run: Run) -> Iterator[float]:
    history: History = defaultdict(list)
    yield from play(run, history)


def fixed(run: Run) -> Iterator[float]:
    history: History = defaultdict(lambda: deque(maxlen=RECENT))
    yield from play(run, history)


if __name__ == "__main__":
    main(__file__)
