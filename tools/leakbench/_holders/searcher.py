"""The searches of one loop, which share what they have learnt and what they may cost."""

import sys
import weakref
from collections.abc import Mapping

from .budget import CENSUS_WORK, MAX_CENSUS_BLOCKS, Budget
from .buffers import missing_interfaces, torch_overrides_off
from .census import census_candidates, explore_unrooted
from .collector import collector_paused
from .diff import find_holders
from .examine import examine
from .holder import Holder, SourceLine
from .process import count_exit_callbacks, explore_process
from .roots import subjects_of
from .snapshot import Snapshot
from .usage import as_row
from .walk import Walk


class Searcher:
    def __init__(self) -> None:
        self.cut_short = ""  # what a budget left unsearched, as a sentence
        self._budget = Budget()
        self._extents: set[bool] = set()  # the values of `whole_process` so far
        self._lines: dict[str, tuple[SourceLine, ...]] = {}
        self._taken: list[weakref.ref[Snapshot]] = []

    def snapshot(self, roots: Mapping[str, object], *, whole_process: bool = False) -> Snapshot:
        """Count what the roots reach and, with `whole_process`, all else that Python can see."""
        with collector_paused(), torch_overrides_off():
            has_census = whole_process and sys.getallocatedblocks() <= MAX_CENSUS_BLOCKS
            # Listed first, so that the census leaves out the search's own objects.
            candidates = census_candidates() if has_census else []
            is_first = whole_process not in self._extents
            self._budget.begin(whole_process=whole_process, is_first=is_first)
            walk = Walk(self._budget)
            walk.extent.lacks_census = whole_process and not has_census
            try:
                walk.seen.update({id(roots): roots, id(candidates): candidates})
                walk.explore((name, [value]) for name, value in roots.items())
                if whole_process:
                    explore_process(walk)
                    walk.most_work = max(walk.most_work, walk.work + CENSUS_WORK)
                    explore_unrooted(walk, candidates)
                snapshot = _summarise(walk, whole_process)
                examine(snapshot, self._comparable(snapshot), walk, subjects_of(roots))
            finally:
                # Freed here, so that they do not count towards the collector's next run.
                walk.seen.clear()
                del walk, candidates
        self._extents.add(whole_process)
        self.cut_short = f"{snapshot.extent.describe()} {missing_interfaces()}".strip()
        # The code may be out of sight by now, as after the function with the loop has returned.
        self._lines |= snapshot.lines
        snapshot.lines.update(self._lines)
        self._taken = [*(it for it in self._taken if it()), weakref.ref(snapshot)]
        return snapshot

    def holders(self, before: Snapshot, after: Snapshot, steps: int) -> list[Holder]:
        """What grew between two of this searcher's snapshots of the same extent, largest first."""
        return find_holders(before, after, steps)

    def _comparable(self, snapshot: Snapshot) -> list[Snapshot]:
        """The oldest and the newest of those that the caller has kept, and so may compare."""
        alive = [it for taken in self._taken if (it := taken())]
        alike = [it for it in alive if it.whole_process == snapshot.whole_process]
        return alike[:1] + alike[1:][-3:]


def take_snapshot(roots: Mapping[str, object], *, whole_process: bool = False) -> Snapshot:
    return Searcher().snapshot(roots, whole_process=whole_process)


def _summarise(walk: Walk, whole_process: bool) -> Snapshot:
    return Snapshot(
        whole_process=whole_process,
        rows={path: as_row(walk.estimate(path)) for path in walk.usage},
        roles=walk.roles,
        graphs=walk.graphs.summaries() if walk.graphs else {},
        inner_edges=walk.graphs.inner_edges if walk.graphs else (),
        extent=walk.extent,
        exit_callbacks=count_exit_callbacks(),
    )
