"""Bisection over releases. Pure: statuses in, the place of the change out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from .._judge.status import Status

# Any other status says nothing about the release, so it is never on either side of a change.
DECISIVE = ("reproduced", "clean", "unexpected_leak")


@dataclass(frozen=True)
class Bisection:
    """Releases go by their position, oldest first."""

    outcome: Literal["found", "narrowed", "unchanged", "undecided_end"]
    statuses: Mapping[int, Status]  # of those that were run
    before: int  # the newest known to have the oldest one's status
    after: int  # the oldest known to have another


def agreed_status(statuses: Iterable[Status]) -> Status:
    """The status of a release that was run several times."""
    distinct = set(statuses)
    if len(distinct) == 1:
        return distinct.pop()
    return "failed" if "failed" in distinct else "inconclusive"


def find_change(count: int, status_of: Callable[[int], Status]) -> Bisection:
    """Ask for as few statuses as will do, none twice: each may cost an install."""
    statuses: dict[int, Status] = {}
    before, after = 0, count - 1
    for end in (before, after):
        statuses[end] = status_of(end)
        # Moving inwards would install every release for a scenario that fails on them all.
        if statuses[end] not in DECISIVE:
            return Bisection("undecided_end", statuses, before, after)
    if statuses[before] == statuses[after]:
        return Bisection("unchanged", statuses, before, after)
    while untried := [it for it in range(before + 1, after) if it not in statuses]:
        middle = untried[len(untried) // 2]
        statuses[middle] = status_of(middle)
        if statuses[middle] == statuses[0]:
            before = middle
        elif statuses[middle] in DECISIVE:
            after = middle
    return Bisection("found" if after == before + 1 else "narrowed", statuses, before, after)
