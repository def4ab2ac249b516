"""Choose the line to blame from what tracing has seen, or none: an innocent line is worse.

Each thread is asked what was gained between two of its own events, so every thread sees every
gain, on whichever line it is running or waiting. The line that took least time to see it made it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .tracing import Line, Stack, traced_lines

REPEATS = 3  # the steps in which a line must have gained
_MOST = 0.6  # of the growth
_SAME = 0.1  # two amounts that differ by less than this share are taken to be the same bytes
_LEAST_SHARE = 1 / 32  # of the growth, for a line to be followed
_LEAST_NODE_BYTES = 320
_MOST_NODE_BYTES = 1280  # on average over a graph
_FREED_OF_A_NODE = 512  # the C++ objects of what it has saved, on average


@dataclass
class Evidence:
    """What was gained while one line ran."""

    gain: float = 0
    seconds: float = 0
    steps: set[int] = field(default_factory=set)  # in which it gained

    def add(self, other: "Evidence") -> None:
        self.gain += other.gain
        self.seconds += other.seconds
        self.steps |= other.steps


def adding_line(
    seen: Mapping[Stack, Evidence], total: float, seconds: Mapping[Line, float], repeats: int
) -> Stack:
    """Return the innermost line that made half of a holder's `total` additions, or more.

    `seconds` has the time of each line, with the runs in which it added nothing.
    """
    by_line: defaultdict[Line, list[Stack]] = defaultdict(list)
    for stack, evidence in seen.items():
        if evidence.gain > 0:
            by_line[stack[-1]].append(stack)
    gains = {line: _sum(map(seen.__getitem__, stacks)).gain for line, stacks in by_line.items()}
    adders: list[Stack] = []
    explained = 0.0
    for line in sorted(by_line, key=lambda line: seconds.get(line, 0) / gains[line]):
        if explained < total:
            adders += by_line[line]
            explained += gains[line]

    def accounts_for_most(line: Line) -> bool:
        found = _sum(seen[stack] for stack in adders if line in stack)
        return 2 * found.gain >= total and len(found.steps) >= repeats

    # A library's function is followed at first, and later is its caller's line. So a stack that
    # goes on inside another has the same additions, and is the one to give.
    def weight(stack: Stack) -> tuple[float, int]:
        return sum(seen[other].gain for other in adders if other == stack[: len(other)]), len(stack)

    for stack in sorted(adders, key=weight, reverse=True):
        outer = _sum(seen[other] for other in adders if other == stack[: len(other)])
        if 2 * outer.gain >= total and len(outer.steps) >= repeats:
            return stack
        for depth in range(len(stack), len(stack) - len(traced_lines(stack)), -1):
            if accounts_for_most(stack[depth - 1]):
                return stack[:depth]
    return ()


@dataclass(frozen=True)
class Cell:
    """What a meter gained on one line and in its calls, less what was seen to be freed later."""

    thread: int
    stack: Stack
    evidence: Evidence
    nodes: int  # that it added to autograd graphs
    waits: bool  # it calls a function that waits
    runs_the_steps: bool  # its thread does


def losing_lines(cells: Iterable[Cell], leak: float, repeats: int) -> dict[Stack, float]:
    """Return the lines in which `leak` is lost, of one level of calls, each with its share.

    A line may also gain what another frees. So one is blamed only if the others are too quiet to
    have lost the memory, or if it alone gains just that amount. Several are, if none frees any.
    """
    own = _cells_of_the_losing_thread(cells, leak)
    if not own:
        return {}
    largest = max(own, key=lambda cell: cell.evidence.gain)
    rest = [cell for cell in own if cell is not largest]
    surplus = max(sum(cell.evidence.gain for cell in own) - leak, 0)
    in_nodes = sum(min(cell.nodes * _LEAST_NODE_BYTES, max(cell.evidence.gain, 0)) for cell in rest)
    # Another line may free the graph that the largest has built, if that leaves enough of its gain.
    graph = largest.nodes * _MOST_NODE_BYTES
    freed = sum(max(-cell.evidence.gain, 0) for cell in rest)
    in_graph = min(freed, graph) if largest.evidence.gain - graph >= _MOST * leak else 0
    unexplained = sum(abs(cell.evidence.gain) for cell in rest) - min(in_nodes, surplus) - in_graph
    same = [cell for cell in own if abs(cell.evidence.gain - leak) < _SAME * leak]
    if largest.evidence.gain >= _MOST * leak and unexplained < (1 - _MOST) * leak:
        shares = [(largest, 1.0)]
    elif len(same) == 1:
        shares = [(same[0], 1.0)]
    elif abs(sum(abs(cell.evidence.gain) for cell in own) - leak) < 2 * _SAME * leak:
        shares = [(cell, cell.evidence.gain / leak) for cell in own]
    else:
        return {}
    return {
        cell.stack: share
        for cell, share in shares
        if share >= _LEAST_SHARE and len(cell.evidence.steps) >= repeats
        # A backward pass may free a part of each node, and lose as much itself.
        if cell.evidence.gain - cell.nodes * _FREED_OF_A_NODE >= _MOST * share * leak
    }


def _cells_of_the_losing_thread(cells: Iterable[Cell], leak: float) -> list[Cell]:
    """Return the cells of the thread that saw the growth in far less time than any other.

    A call into C may let another thread run, which then sees its loss at once. So another thread
    than the steps' own is blamed only if that one was waiting.
    """
    by_thread: dict[int, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_thread[cell.thread].append(cell)
    if len(by_thread) == 1:
        return by_thread.popitem()[1]
    steps_own = [cell for own in by_thread.values() for cell in own if cell.runs_the_steps]
    has_waited = sum(cell.evidence.gain for cell in steps_own if cell.waits) >= _MOST * leak
    working = [[cell for cell in own if not cell.waits] for own in by_thread.values()]
    gaining = [
        (_sum(cell.evidence for cell in own if cell.evidence.gain > _SAME * leak).seconds, own)
        for own in working
        if sum(max(cell.evidence.gain, 0) for cell in own) >= _MOST * leak
    ]
    if not gaining:
        return []
    (seconds, own), *others = sorted(gaining, key=lambda pair: pair[0])
    is_clear = all(other >= 2 * seconds for other, _ in others)
    return own if is_clear and (own[0].runs_the_steps or has_waited) else []


def _sum(parts: Iterable[Evidence]) -> Evidence:
    total = Evidence()
    for part in parts:
        total.add(part)
    return total
