"""The searches: for what grew between two moments of a loop, and for what is held at one."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from types import FrameType

from .._base.harmless import collector_paused
from .._base.units import counted
from . import paths
from .bounds import bound_of
from .diff import Place, find_places, holder_at
from .holder import Holder, Holding
from .marks import HolderProbe
from .roots import failure_roots
from .snapshot import MOST_CENSUS_BLOCKS, SearchPlan, Snapshot
from .torch_objects import address_range, missing_interfaces, torch_overrides_off
from .walk import Walk
from .whole_process import census_candidates, explore_process, explore_unrooted

_MOST_PLACES, _WITH_SIZE = 256, 10
_LARGE_BUFFER = 2**18
_MOST_HOLDINGS = 10
# Beside the largest on its device, a holding with less than this share is a distraction.
_SMALLEST_HOLDING = 0.01
# A holding is named further inwards for as long as one part has this share of it.
_BULK = 0.9
_HOST = "cpu"


class Searcher:
    """One loop's. Between calls it keeps nothing of the job's alive."""

    def __init__(self) -> None:
        self.cut_short = ""  # what was left unsearched, as a sentence
        self.whole_process = False
        self._plan = SearchPlan()
        self._before: Snapshot | None = None
        self._places: dict[str, Place] = {}  # by owner
        self._capacities: dict[str, int] = {}

    def mark(self, roots: Mapping[str, object], *, whole_process: bool = False) -> None:
        """Count what the roots reach and, with `whole_process`, all else that Python can see."""
        self._before, self._plan, self.whole_process = None, SearchPlan(), whole_process
        with _walking(self._plan, census=whole_process) as walk:
            self._before = self._snapshot(walk, roots)

    def forget(self) -> None:
        self._before = None

    def compare(self, roots: Mapping[str, object], steps: int) -> list[Holder]:
        """What grew in the `steps` since the last `mark` or `compare`, largest first."""
        assert self._before
        before, holders = self._before, []
        with _walking(self._plan, census=self.whole_process) as walk:
            after = self._snapshot(walk, roots)
            places = find_places(before, after, steps)[:_MOST_PLACES]
            for place in places:
                bound = bound_of(place, places, walk, before, after, steps)
                first = bound and self._capacities.setdefault(place.owner, bound.capacity)
                bound = bound if bound and bound.capacity == first else None  # or it moves
                holder = holder_at(place, bound, before, after, steps)
                # A name is of more use than a type, so what has none leads only if it dwarfs it.
                weight = 0.1 if holder.path.startswith(paths.UNROOTED_PREFIX) else 1
                holders.append((weight * place.gain.size, holder))
            names = [*roots, *(paths.steps(place.path)[0] for place in places)]
            lacks_census = self.whole_process and not after.instances
            self.cut_short = _what_was_cut(walk, names, lacks_census=lacks_census)
        self._before, self._places = after, {place.owner: place for place in reversed(places)}
        largest = [holder for _, holder in sorted(holders, key=lambda pair: -pair[0])]
        return [
            *(_with_size(holder, before, after) for holder in largest[:_WITH_SIZE]),
            *largest[_WITH_SIZE:],
        ]

    def sizes(self, roots: Mapping[str, object], holders: Sequence[Holder]) -> dict[str, int]:
        """What these holders hold now, by owner. One whose root is gone is left out."""
        with _walking(self._plan) as walk:
            self._reach(walk, roots, holders)
            now = walk.snapshot()
        owners = [holder.owner for holder in holders if paths.root_of(holder.owner) in now.rows]
        return {owner: now.size_of(owner) for owner in owners}

    def _reach(self, walk: Walk, roots: Mapping[str, object], holders: Sequence[Holder]) -> None:
        walk.explore_names(roots)
        owners = [
            holder.owner for holder in holders if not holder.owner.startswith(paths.UNROOTED_PREFIX)
        ]
        if self.whole_process and any(owner not in walk.objects for owner in owners):
            explore_process(walk)

    def probe(self, roots: Mapping[str, object], holders: Sequence[Holder]) -> HolderProbe:
        """For a tracer, to see which lines add to these holders of the last `compare`."""
        places = [self._places[holder.owner] for holder in holders if holder.owner in self._places]
        with _walking(self._plan) as walk:
            self._reach(walk, roots, holders)
            return HolderProbe(walk, roots, places)

    def _snapshot(self, walk: Walk, roots: Mapping[str, object]) -> Snapshot:
        walk.explore_names(roots)
        if self.whole_process:
            explore_process(walk)
            explore_unrooted(walk)
        self._plan.is_first = False
        return walk.snapshot()


def _with_size(holder: Holder, before: Snapshot, after: Snapshot) -> Holder:
    now = after.size_of(holder.owner)
    return replace(holder, size=(now, (now - before.size_of(holder.owner)) / holder.steps))


def large_buffers(roots: Mapping[str, object], *, whole_process: bool) -> list[tuple[int, int]]:
    """The address and the size of each large block of the host's memory that they reach."""
    with _walking(SearchPlan()) as walk:
        walk.explore_names(roots)
        if whole_process:
            explore_process(walk)
        objects = chain.from_iterable(walk.objects.values())
        spans = dict(address_range(each, walk.layouts.of(each).shape) for each in objects)
    return [span for span in spans.items() if span[0] and span[1] >= _LARGE_BUFFER]


@contextmanager
def _walking(plan: SearchPlan, *, census: bool = False) -> Iterator[Walk]:
    census = census and sys.getallocatedblocks() <= MOST_CENSUS_BLOCKS
    with collector_paused(), torch_overrides_off():
        # Listed before the walk exists, so that none of its own tables is among them.
        walk = Walk(plan, census_candidates() if census else [])
        try:
            yield walk
        finally:
            # Whoever still has the walk, as a traceback may, then has none of the job's objects.
            walk.seen.clear()
            vars(walk).clear()


def _what_was_cut(walk: Walk, names: list[str], *, lacks_census: bool) -> str:
    """`names` are the user's, and the roots of what grew."""
    parts = []
    if walk.plan.left_out:
        parts.append(f"left out all or part of {_some(walk.plan.left_out)}")
    # Some of libraries' tables are always that large.
    starts = tuple(map(paths.root, names))
    if sampled := [path for path in walk.strides if path.startswith(starts)]:
        parts.append(f"estimated {_some(sampled)} from a sample")
    if lacks_census:
        parts.append("did not count the objects that no name reaches")
    cut = f"To keep its pauses short, the search {', and '.join(parts)}." if parts else ""
    return f"{cut} {missing_interfaces()}".strip()


def _some(places: Collection[str]) -> str:
    first, *others = sorted(set(map(paths.display, places)), key=lambda path: (len(path), path))
    return f"{first} and {counted(len(others), 'other place')}" if others else first


def largest_holdings(frames: Iterable[FrameType]) -> list[Holding]:
    """What the user's names and these frames hold, largest first, and each byte once."""
    failing = list(frames)
    sizes: dict[str, Counter[str]] = {_HOST: Counter()}
    with _walking(SearchPlan()) as walk:
        # Or the variable that holds the error would be named for all that they hold.
        walk.seen.update((id(frame), frame) for frame in failing)
        for roots in failure_roots(failing):
            walk.explore_names(roots)
        for path, usage in walk.usage.items():
            whole = walk.estimate(path)
            sizes[_HOST][path] += whole.bytes
            for device, size in walk.buffers.device_bytes.get(id(usage), {}).items():
                size = size * whole.data_bytes // usage.data_bytes if size else 0
                sizes.setdefault(device, Counter())[path] += size
                sizes[_HOST][path] -= size
    found = [held for device, by_path in sizes.items() for held in _holdings(by_path, device)]
    return sorted(found, key=lambda held: (-held.bytes, held.path))


def _holdings(by_path: Counter[str], device: str) -> list[Holding]:
    """A graph is named apart from its variable, since it has another cure."""
    groups: dict[tuple[str, bool], Counter[str]] = {}
    for path, size in (+by_path).items():
        totals = groups.setdefault((paths.steps(path)[0], paths.GRAPH in path), Counter())
        totals.update(dict.fromkeys(paths.lineage(path), size))
    found = []
    for (_, is_graph), totals in groups.items():
        whole = max(totals.values())
        path = max((path for path, size in totals.items() if size >= _BULK * whole), key=len)
        suffix = paths.GRAPH if is_graph and paths.GRAPH not in path else ""
        found.append(Holding(paths.display(path) + suffix, whole, device))
    found.sort(key=lambda held: -held.bytes)
    least = _SMALLEST_HOLDING * found[0].bytes if found else 0
    return [held for held in found[:_MOST_HOLDINGS] if held.bytes >= least]
