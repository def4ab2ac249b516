"""The searches: for what grew between two moments of a loop, and for what is held at one."""

import copy
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import chain
from types import FrameType
from typing import Any

from .._base.harmless import collector_paused
from .._base.units import counted
from . import paths
from .bounds import bound_of
from .diff import Place, find_places, holder_at
from .holder import Holder, Holding
from .marks import HolderProbe
from .roots import failure_roots
from .snapshot import MOST_CENSUS_BLOCKS, MOST_ITEMS, SearchPlan, Snapshot
from .torch_objects import address_range, missing_interfaces, torch_overrides_off
from .walk import Walk
from .whole_process import census_candidates, explore_process, explore_unrooted, tracked_objects

_MOST_PLACES = 256
_LARGE_BUFFER = 2**18
_MOST_HOLDINGS = 10
# Beside the largest on its device, a holding with less than this share is a distraction.
_SMALLEST_HOLDING = 0.01
# A holding is named further inwards for as long as one part has this share of it.
_BULK = 0.9
_HOST = "cpu"


class Searcher:
    """One loop's. Between calls it keeps nothing of the job's alive."""

    def __init__(self, most_items: int = MOST_ITEMS) -> None:
        self.cut_short = ""  # what was left unsearched, as a sentence
        self.whole_process = False
        self._plan = SearchPlan(most_items)
        self.snapshot: Snapshot | None = None  # the latest
        self._places: dict[str, Place] = {}  # by owner, as each last grew
        self._capacities: dict[str, int] = {}
        # What a search of the whole process has found: roots, and the classes of unrooted objects.
        self._followed: set[str] = set()
        self._followed_classes: set[int] = set()
        self._classes: dict[str, set[int]] = {}  # by root

    @property
    def counts_unrooted(self) -> bool:
        """Whether the next snapshot counts objects that no name reaches."""
        return self.whole_process or bool(self._followed_classes)

    def copy(self) -> "Searcher":
        other = copy.copy(self)
        other._places = self._places.copy()
        return other

    def mark(self, roots: Mapping[str, object], *, whole_process: bool = False) -> None:
        """Count what the roots reach and, with `whole_process`, all else that Python can see."""
        self.snapshot = None
        self._plan = SearchPlan(self._plan.most_items)
        self.whole_process = whole_process
        with self._walking() as walk:
            self.snapshot = self._explore(walk, roots).snapshot()

    def narrow(self, roots: Mapping[str, object], holders: Sequence[Holder]) -> None:
        """Go back from the whole process to the roots, and to these holders' own."""
        self._followed |= {paths.root_of(holder.owner) for holder in holders}
        self._followed -= set(map(paths.root, roots))
        for root in self._followed:
            self._followed_classes |= self._classes.get(root, set())
        self.mark(roots)

    def compare(self, roots: Mapping[str, object], steps: int) -> list[Holder]:
        """Return what grew in the `steps` since the last `mark` or `compare`, largest first."""
        assert self.snapshot
        before = self.snapshot
        holders = []
        with self._walking() as walk:
            after = self._explore(walk, roots).snapshot()
            places = find_places(before, after, steps)[:_MOST_PLACES]
            for place in places:
                bound = bound_of(place, places, walk, before, after, steps)
                first = bound and self._capacities.setdefault(place.owner, bound.capacity)
                bound = bound if bound and bound.capacity == first else None  # or it moves
                holder = holder_at(place, bound, before, after, steps)
                # A name is of more use than a type, so what has none leads only if it dwarfs it.
                holders.append(((0.1 if holder.is_unrooted else 1) * place.gain.size, holder))
                if (root := paths.root_of(place.owner)).startswith(paths.UNROOTED_PREFIX):
                    self._classes[root] = {id(type(each)) for each in walk.objects.get(root, [])}
            names = [*roots, *(paths.steps(place.path)[0] for place in places)]
            lacks_census = self.whole_process and not after.instances
            self.cut_short = _what_was_cut(walk, names, lacks_census=lacks_census)
        self.snapshot = after
        self._places |= {place.owner: place for place in reversed(places)}
        return [holder for _, holder in sorted(holders, key=lambda pair: -pair[0])]

    def probe(self, roots: Mapping[str, object], holders: Sequence[Holder]) -> HolderProbe:
        """Return a probe with which a tracer sees which lines add to these holders."""
        places = [self._places[holder.owner] for holder in holders if holder.owner in self._places]
        with _walking(self._plan) as walk:
            walk.explore_names(roots)
            owners = {holder.owner for holder in holders} - walk.objects.keys()
            _explore_roots(walk, set(map(paths.root_of, owners)))
            return HolderProbe(walk, roots, places)

    def reached(self, roots: Mapping[str, object]) -> set[int]:
        """Return the ids of all that the roots reach, and the holders that are followed."""
        with _walking(self._plan) as walk:
            walk.explore_names(roots)
            _explore_roots(walk, self._followed)
            return set(walk.seen)

    def classes_of(self, holder: Holder) -> frozenset[int]:
        """Return the ids of the classes of an unrooted holder's objects."""
        return frozenset(self._classes.get(paths.root_of(holder.owner), ()))

    def large_buffers(
        self, roots: Mapping[str, object], *, whole_process: bool
    ) -> list[tuple[int, int]]:
        """Return the address and the size of each large block of host memory that they reach."""
        with _walking(SearchPlan(self._plan.most_items)) as walk:
            walk.explore_names(roots)
            if whole_process:
                explore_process(walk)
            objects = chain.from_iterable(walk.objects.values())
            spans = dict(address_range(each, walk.layouts.of(each).shape) for each in objects)
        return [span for span in spans.items() if span[0] and span[1] >= _LARGE_BUFFER]

    def _walking(self) -> AbstractContextManager[Walk]:
        if self.whole_process:
            return _walking(self._plan, census_candidates)
        classes = frozenset(self._followed_classes)
        return _walking(self._plan, partial(tracked_objects, classes) if classes else list)

    def _explore(self, walk: Walk, roots: Mapping[str, object]) -> Walk:
        walk.explore_names(roots)
        if self.whole_process:
            explore_process(walk)
        else:
            _explore_roots(walk, self._followed)
        if walk.candidates:
            walk.skips_definitions = True
            explore_unrooted(walk)
        self._plan.is_first = False
        return walk


def _explore_roots(walk: Walk, wanted: Collection[str]) -> None:
    if named := {root for root in wanted if not root.startswith(paths.UNROOTED_PREFIX)}:
        explore_process(walk, only=named)


@contextmanager
def _walking(plan: SearchPlan, census: Callable[[], list[Any]] = list) -> Iterator[Walk]:
    census = census if sys.getallocatedblocks() <= MOST_CENSUS_BLOCKS else list
    with collector_paused(), torch_overrides_off():
        # Listed before the walk exists, so that none of its own tables is among them.
        walk = Walk(plan, census())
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
