"""Writing a network's output into a preallocated buffer chains every step's graph to the buffer.

Assigning to a slice is an operation that autograd records. The buffer gets a grad_fn, which leads
to what was written and to the buffer's grad_fn before that. Overwriting a slot adds one more link
and removes none. So the buffer never changes size, yet keeps the activations of every step.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["autograd", "data"],
    "symptom": "An agent writes its actions into a replay buffer of fixed size.",
    "fix": "Act under torch.no_grad(), or detach() what you write into the buffer.",
    "holder": "replay",
    "source": "https://github.com/oxwhirl/pymarl/pull/73",
    "sizes": {"small": {"steps": 120, "slots": 32, "agents": 8, "hidden": 128}},
}

OBSERVED, ACTIONS = 24, 6


def play(run: Run) -> Iterator[tuple[Tensor, Tensor]]:
    """The next slot of the buffer, and every agent's action."""
    hidden = run.settings["hidden"]
    actor = nn.Sequential(nn.Linear(OBSERVED, hidden), nn.ReLU(), nn.Linear(hidden, ACTIONS))
    actor.to(run.device)
    for step in range(run.steps):
        # A tensor, since XLA would compile a program for each slot that is a Python number.
        slot = torch.tensor([step % run.settings["slots"]]).to(run.device)
        yield slot, actor(torch.randn(run.settings["agents"], OBSERVED).to(run.device))


def empty_buffer(run: Run) -> Tensor:
    return torch.zeros(run.settings["slots"], run.settings["agents"], ACTIONS).to(run.device)


def leaky(run: Run) -> Iterator[float]:
    replay = empty_buffer(run)
    for slot, actions in play(run):
        replay[slot] = actions
        yield replay.abs().mean().item()


def fixed(run: Run) -> Iterator[float]:
    replay = empty_buffer(run)
    for slot, actions in play(run):
        replay[slot] = actions.detach()
        yield replay.abs().mean().item()


if __name__ == "__main__":
    main(__file__)
