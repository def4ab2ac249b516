"""The search behind `bisect`: which versions to measure, and between which two something changed.

It is pure. A version is a position, oldest first, and what is known of it is its records.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

from .._judge.scenario import Status
from .._records.changes import Pair
from .._records.record import Record, is_measured

Runs = Sequence[Record]  # of one version

# Any other status says nothing about the version, so it is never on either side of a change.
DECISIVE = ("reproduced", "clean", "unexpected_leak")
MOST_ENDS_PASSED_OVER = 3  # a scenario that fails everywhere must not build every version


def agreed_status(runs: Runs) -> Status:
    """Return the status of a version that may have been run several times."""
    distinct = {record["status"] for record in runs}
    if len(distinct) == 1:
        return distinct.pop()
    return "failed" if "failed" in distinct else "inconclusive"


def _peak_moved(before: Record, after: Record) -> bool:
    """Return True for a change beyond noise, and for one of the meter, which could hide that."""
    return any(change.is_of_peak or change.hides_peak for change in Pair(before, after).changes)


def has_steady_peak(runs: Runs) -> bool:
    """Return True if every run was measured, and no two of their peaks differ beyond noise."""
    disagree = any(_peak_moved(*pair) for pair in combinations(runs, 2))
    return all(map(is_measured, runs)) and not disagree


@dataclass(frozen=True)
class Aspect:
    """Something that a search follows."""

    is_known: Callable[[Runs], bool]
    differs: Callable[[Runs, Runs], bool]


STATUS = Aspect(
    is_known=lambda runs: agreed_status(runs) in DECISIVE,
    differs=lambda before, after: agreed_status(before) != agreed_status(after),
)
PEAK = Aspect(
    is_known=has_steady_peak,
    differs=lambda before, after: all(_peak_moved(old, new) for old in before for new in after),
)


@dataclass(frozen=True)
class Change:
    aspect: Aspect
    before: int
    after: int
    is_gradual: bool = False  # no one version between these makes a difference beyond noise

    @property
    def is_exact(self) -> bool:
        return self.after == self.before + 1


@dataclass(frozen=True)
class Search:
    runs: Mapping[int, Runs]  # of the versions that were measured
    ends: tuple[int, int] | None  # the oldest and the newest that gave an answer
    changes: Sequence[Change] = ()


def search(count: int, measure: Callable[[int], Runs], spare: int = 0) -> Search:
    """Measure as few versions as will do, since each may cost an install.

    `measure` runs a version once more. Where versions are cheap, `spare` allows that many more
    to be measured: to get past a broken end, and to look between ends that are alike.
    """
    runs: dict[int, Runs] = {}

    def run(position: int) -> None:
        runs[position] = [*runs.get(position, ()), *measure(position)]

    def find_end(positions: Sequence[int]) -> int | None:
        for position in positions[: 1 + min(spare, MOST_ENDS_PASSED_OVER)]:
            run(position)
            if any(aspect.is_known(runs[position]) for aspect in _aspects(runs[position])):
                return position
        return None

    first = find_end(range(count))
    last = None if first is None else find_end(range(count - 1, first, -1))
    if first is None or last is None:
        return Search(runs, ends=None)
    aspects = [STATUS, PEAK]
    # A leak's peak says only how long it ran, so a leak that comes or goes is followed alone.
    if runs[first][0]["kind"] == "growth" and _changes(runs, STATUS):
        aspects = [STATUS]
    while True:
        changes = [change for aspect in aspects for change in _changes(runs, aspect)]
        position = _next_position(runs, changes)
        if position is None and not changes and spare:
            position = _middle_of_widest_gap(runs)
            spare -= 1
        if position is None:
            break
        run(position)
    # A second run may have shown that an end's peak does not repeat.
    if not changes and not all(PEAK.is_known(runs[end]) for end in (first, last)):
        return Search(runs, ends=None)
    return Search(runs, (first, last), sorted(changes, key=lambda change: change.after))


def _aspects(runs: Runs) -> list[Aspect]:
    """Return what makes a version fit to be an end. A search for a leak needs a verdict there."""
    return [STATUS] if runs[0]["kind"] == "growth" else [STATUS, PEAK]


def _changes(runs: Mapping[int, Runs], aspect: Aspect) -> list[Change]:
    known = [position for position in sorted(runs) if aspect.is_known(runs[position])]
    steps = [
        Change(aspect, before, after)
        for before, after in pairwise(known)
        if aspect.differs(runs[before], runs[after])
    ]
    starts = [*known[:1], *(change.after for change in steps)]
    stops = [*(change.before for change in steps), *known[-1:]]
    return steps + [
        Change(aspect, start, stop, is_gradual=True)
        for start, stop in zip(starts, stops, strict=True)
        if start != stop and aspect.differs(runs[start], runs[stop])
    ]


def _next_position(runs: Mapping[int, Runs], changes: Sequence[Change]) -> int | None:
    for change in changes:
        between = range(change.before + 1, change.after)
        untried = [position for position in between if position not in runs]
        if untried and not change.is_gradual:
            return untried[len(untried) // 2]
    # A peak that differs from run to run would put the blame on whichever version came first.
    sides = (side for it in changes if it.aspect is PEAK for side in (it.before, it.after))
    return next((side for side in sides if len(runs[side]) < 2), None)


def _middle_of_widest_gap(runs: Mapping[int, Runs]) -> int | None:
    before, after = max(pairwise(sorted(runs)), key=lambda gap: gap[1] - gap[0])
    return (before + after) // 2 if after - before > 1 else None
