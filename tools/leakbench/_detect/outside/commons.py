"""Growth that is no single process's: children that pile up, and files in /dev/shm."""

import math
from collections.abc import Collection, Iterator

from ..._judge.ledger import Ending
from ..._judge.limits import QUARTER, WORKERS, Limits
from ..._judge.process import before_exit
from ..._judge.trends import judge_trace
from ..._meters import shm
from ..sampler import Track
from .entry import Entry
from .observed import Observed, unexplained_entry
from .stretch import Stretch


class Commons:
    def __init__(self, started: float, allow: float) -> None:
        self._started = started
        self._files = Stretch(started, allow)
        self._shm_used = self._file_bytes = 0
        self._children = Stretch(started, allow)
        self._count = {"children": 0}
        self._counts = Track("children", self._count)

    def read(self, now: float, processes: Collection[Observed]) -> None:
        if (used := shm.used_bytes()) != self._shm_used:
            self._shm_used = used
            self._file_bytes = shm.file_bytes()
        self._files.add(now, {"shm_files": self._file_bytes})
        children = [process.private_bytes for process in processes if not process.is_root]
        self._children.add(now, {"own_pages": sum(children)})
        self._count["children"] = len(children)
        self._counts.add(self._children.steps)

    def entries(self, ending: Ending) -> Iterator[Entry]:
        found = []
        if self._files.most_gained > WORKERS.noise:
            files = self._files.result(ending, [])
            found.append(unexplained_entry(files, "/dev/shm", self._started, self._files.rose_at))
        if self._are_children_piling_up():
            note = f"The job keeps starting processes, and {self._count['children']:,} are running."
            children = self._children.result(ending, [f"{note} End each when its work is done."])
            found.append(unexplained_entry(children, "its children", self._started, math.inf))
        return (entry for entry in found if entry.has_growth)

    def _are_children_piling_up(self) -> bool:
        """Return True if their number keeps rising. A pool starts its workers once."""
        if not self._children.readings:
            return False
        growth = judge_trace(before_exit(self._counts.whole()), Limits(per_step=0, noise=0))
        return (
            not growth.is_flat and growth.last_rise - growth.since > QUARTER * self._children.steps
        )
