"""What each path held at one moment."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter

from . import paths

# Python cannot see the size of a graph node, a thread or an open file. These stand-ins only put
# holders in order, and never appear in a figure.
_NODE_SIZE, _HANDLE_SIZE, _ITEM_SIZE = 512, 4096, 8


@dataclass(slots=True)
class Usage:
    """What is counted at a path, or what it has gained."""

    objects: int = 0
    items: int = 0  # the containers' entries, including those that are counted elsewhere
    filled: int = 0  # the distinct objects that those entries were the first to reach
    object_bytes: int = 0
    data_bytes: int = 0  # storages and array buffers, each counted once in a snapshot
    visible_bytes: int = 0  # the part of that data which the tensors and arrays here show
    storages: int = 0
    tensors: int = 0
    nodes: int = 0
    descriptors: int = 0
    threads: int = 0
    others: int = 0  # objects that are neither numbers nor plain containers

    @property
    def bytes(self) -> int:
        return self.object_bytes + self.data_bytes

    @property
    def size(self) -> int:
        return (
            self.bytes
            + _NODE_SIZE * self.nodes
            + _HANDLE_SIZE * (self.threads + self.descriptors)
            + _ITEM_SIZE * (self.items + self.objects)
        )

    def add(self, other: "Usage") -> None:
        for name in _COLUMNS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


_COLUMNS = tuple(field.name for field in fields(Usage))
NOTHING = (0,) * len(_COLUMNS)
as_row = attrgetter(*_COLUMNS)


@dataclass(frozen=True, slots=True)
class GraphSummary:
    """The graph behind the tensors at one path, whichever path its nodes were counted under."""

    depth: int
    newest_edge: int  # the newest tensor's, as a number that is the same in every snapshot
    group: str  # the same for paths whose graphs share nodes


@dataclass(frozen=True, repr=False, eq=False)
class Snapshot:
    """Numbers and strings only, so that keeping one keeps nothing of the user's alive."""

    rows: Mapping[str, tuple[int, ...]]  # the columns of `Usage`, by path
    roles: Mapping[str, str]
    graphs: Mapping[str, GraphSummary]
    inner_edges: Sequence[int]
    exit_callbacks: int
    instances: Mapping[str, int]  # for each unrooted path, all that its class has
    strides: Mapping[str, int]  # of the groups that were sampled
    left_out: Collection[str]

    def at(self, path: str) -> Usage:
        return Usage(*self.rows.get(path, NOTHING))

    def under(self, path: str) -> Usage:
        """All that a path holds, at any depth."""
        rows = [row for other, row in self.rows.items() if other.startswith(path)]
        return Usage(*map(sum, zip(*rows, strict=True)))

    def size_of(self, path: str) -> int:
        """Of all that a path holds. A chain counts though its nodes may be under another name."""
        depths = [graph.depth for other, graph in self.graphs.items() if other.startswith(path)]
        usage = self.under(path)
        return usage.size + _NODE_SIZE * max(max(depths, default=0) - usage.nodes, 0)

    def depth(self, path: str) -> int:
        return self.graphs[path].depth if path in self.graphs else 0


def stride_at(strides: Mapping[str, int], path: str) -> int:
    return math.prod(strides.get(start, 1) for start in paths.lineage(path)) if strides else 1
