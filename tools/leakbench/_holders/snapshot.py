"""What each path held at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .extent import Extent
from .graphs import GraphSummary
from .holder import SourceLine
from .usage import NOTHING, Usage


@dataclass(frozen=True)
class Fill:
    """How full the containers at one path are."""

    capacity: int
    items: int
    in_slots: bool = False  # made at full length, and filled by replacing a placeholder


@dataclass(frozen=True, repr=False, eq=False)
class Snapshot:
    """Numbers and strings only, so that keeping one keeps nothing of the user's alive."""

    whole_process: bool
    rows: Mapping[str, tuple[int, ...]]  # the columns of `Usage`, by path
    roles: Mapping[str, str]
    graphs: Mapping[str, GraphSummary]
    inner_edges: Sequence[int]
    exit_callbacks: int
    extent: Extent
    # Worked out only for the paths that have grown since an earlier snapshot.
    fills: dict[str, Fill] = field(default_factory=dict)
    lines: dict[str, tuple[SourceLine, ...]] = field(default_factory=dict)

    def at(self, path: str) -> Usage:
        return Usage(*self.rows.get(path, NOTHING))

    def under(self, path: str) -> Usage:
        """All that a path holds, at any depth."""
        rows = [row for other, row in self.rows.items() if other.startswith(path)]
        return Usage(*map(sum, zip(*rows, strict=True)))

    def depth(self, path: str) -> int:
        return self.graphs[path].depth if path in self.graphs else 0
