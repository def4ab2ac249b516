"""Objects in a plain Python cycle pile up until the collector runs, and are then all freed.

Each node of this search tree knows its parent and its children, so dropping the root frees nothing
at once. The collector counts objects and not bytes, and comes by only every few hundred of them.
Memory is a sawtooth, which goes no higher however long the loop runs.

A cycle that is still in use when the collector comes by moves to an older generation, and waits
much longer. The sawtooth can then be too long for a short run to tell it from a leak.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["control", "cycle"],
    "symptom": "Memory climbs and drops by itself, and gc.collect() brings it down at once.",
    "fix": "For a lower peak, make the link back a weakref, or call gc.collect() more often.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 400, "moves": 20}},
}

POINTS = 19 * 19


class Node:
    def __init__(self, board: Tensor, parent: "Node | None" = None) -> None:
        self.board, self.parent = board, parent
        self.children: list[Node] = []


def search(moves: int, device: torch.device) -> Tensor:
    """A value for each point of the board."""
    root = Node(torch.rand(POINTS).to(device))
    boards = root.board + torch.rand(moves, POINTS).to(device)
    root.children += [Node(board, root) for board in boards]
    return boards.mean(dim=0)


def healthy(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        values = search(run.settings["moves"], run.device)
        # These many small lists are what sets the collector off, so it finds the tree already dead.
        ranking = torch.stack(values.sort(), dim=1).tolist()
        yield ranking[-1][0]


if __name__ == "__main__":
    main(__file__)
