"""The searches of one loop, which share what they have learnt and what they may cost."""

from collections.abc import Mapping

from .diff import find_holders
from .holder import Holder
from .snapshot import Snapshot, take_snapshot


class Searcher:
    def __init__(self) -> None:
        self.cut_short = ""  # what a budget left unsearched, as a sentence

    def snapshot(self, roots: Mapping[str, object], *, whole_process: bool = False) -> Snapshot:
        return take_snapshot(roots, whole_process=whole_process)

    def holders(self, before: Snapshot, after: Snapshot, steps: int) -> list[Holder]:
        return find_holders(before, after, steps)
