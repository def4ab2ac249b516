"""What each path held at one moment, and the sampling and limits that keep counting it short.

Work is counted in objects, so a busy machine gets the same answer as a quiet one.
"""

import math
import mmap
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import compress
from operator import attrgetter
from typing import Any

from .._base.units import KIB
from . import paths

# Of a larger group, a sample is walked. After `BUSY` of the work below, a smaller one.
LARGE, MEDIUM, BUSY = 5_000, 256, 300_000
# A class's instances differ far more than a container's items, so a sample of them says less.
LARGE_CLASS = 10 * LARGE
# For each of the user's names, the rest of the process, and what no name reaches. A unit is an
# object met, which takes about a microsecond and 100 B. A tensor or a new path is several.
MOST_WORK = 600_000
TENSOR_WORK, PATH_WORK = 8, 8
# The items of one group that are listed at all, at 8 B each.
MOST_ITEMS = 2_500_000
# The same beside a fork, where each item that is listed may cost a copy of its page.
FEW_ITEMS = LARGE
# A difference in an estimate must be this many times its standard error.
SIGNIFICANT = 4
# With more of Python's memory blocks than this, just listing all objects takes too much.
MOST_CENSUS_BLOCKS = 3_000_000


@dataclass
class SearchPlan:
    """How the first snapshot was cut short. Later ones do the same, so that they compare."""

    most_items: int = MOST_ITEMS
    is_first: bool = True
    # By path: the largest sample, and the length of a data set, to which items may be appended.
    groups: dict[str, tuple[int, int]] = field(default_factory=dict)
    # The paths at which the work ran out, and after how many visits.
    left_out: dict[str, int] = field(default_factory=dict)
    # Classes with instances that a sample passes over, which must not be taken for unrooted.
    passed_over: set[int] = field(default_factory=set)

    def group(self, path: str, length: int, work: int) -> tuple[int, int]:
        most = LARGE if work < BUSY else MEDIUM
        return self.groups.setdefault(path, (most, length if length > most else 0))


def sample(values: list[Any], most: int, path: str) -> tuple[list[Any], float]:
    """Return at most about `most` of the objects, and how many each of them stands for.

    They are chosen by address, so each snapshot takes the same ones, however they are shuffled.
    Objects lie next to their parts, so each path divides the addresses by another number.
    """
    stride = 1 << (max(len(values) - 1, 0) // most).bit_length()
    if stride == 1:
        return values, 1
    width = 64 + zlib.crc32(ascii(path).encode()) % 128
    remainders = map((width * stride + 1).__rmod__, map(id, values))
    chosen = list(compress(values, map(width.__gt__, remainders)))
    # The true ratio takes chance out of an estimate. But one object that stands in many places,
    # as a placeholder does, is chosen in all of them or in none.
    ratio = len(values) / max(len(chosen), 1)
    is_chance = abs(ratio / stride - 1) * math.sqrt(len(values) / stride) < SIGNIFICANT
    return chosen, ratio if is_chance else stride


# Python cannot see the size of a graph node, a thread or an open file. These stand-ins only put
# holders in order, and never appear in a figure.
_NODE_SIZE, _HANDLE_SIZE, _ITEM_SIZE = 512, 4096, 8


_MAPPED_FROM = 128 * KIB
_BLOCK_HEADER = 128


def rounding_of(size: int, address: int = 0) -> int:
    """Return what malloc may add to a block. It may map a large one, which takes whole pages.

    A mapped block begins at the start of a page, so an `address` further in rules that out.
    """
    if size < _MAPPED_FROM or address % mmap.PAGESIZE > _BLOCK_HEADER:
        return 0
    return -(size + _BLOCK_HEADER) % mmap.PAGESIZE + _BLOCK_HEADER


@dataclass(slots=True)
class Usage:
    """What is counted at a path, or what it has gained."""

    objects: int = 0
    items: int = 0  # the containers' entries, including those that are counted elsewhere
    filled: int = 0  # the distinct objects that those entries were the first to reach
    object_bytes: int = 0
    data_bytes: int = 0  # storages and array buffers, each counted once in a snapshot
    device_bytes: int = 0  # the part of that data which is not the host's
    visible_bytes: int = 0  # the part of that data which the tensors and arrays here show
    rounding: int = 0  # that malloc may add to large blocks
    storages: int = 0
    tensors: int = 0
    nodes: int = 0
    descriptors: int = 0
    threads: int = 0
    others: int = 0  # objects that are neither numbers nor plain containers
    opaque: int = 0  # objects written in C, which may own memory that Python cannot see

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
    roots: Collection[str]
    roles: Mapping[str, str]
    graphs: Mapping[str, GraphSummary]
    inner_edges: Sequence[int]
    exit_callbacks: int
    instances: Mapping[str, int]  # for each unrooted path, all that its class has
    strides: Mapping[str, float]  # of the groups that were sampled
    left_out: Collection[str]

    def at(self, path: str) -> Usage:
        return Usage(*self.rows.get(path, NOTHING))

    def under(self, path: str) -> Usage:
        """All that a path holds, at any depth."""
        rows = [row for other, row in self.rows.items() if other.startswith(path)]
        return Usage(*map(sum, zip(*rows, strict=True)))

    def by_owner(self, owners: Collection[str]) -> dict[str, Usage]:
        """Return what each path holds, less what is under another of them.

        A path whose root is gone is left out.
        """
        held = {owner: Usage() for owner in owners if self._has_root_of(owner)}
        starts = tuple(held)

        def owner_of(path: str) -> Usage:
            return next(held[outer] for outer in paths.lineage(path) if outer in held)

        for path, row in self.rows.items():
            if path.startswith(starts):
                owner_of(path).add(Usage(*row))
        # A chain counts though its nodes may be under another name.
        for path, graph in self.graphs.items():
            if path.startswith(starts):
                usage = owner_of(path)
                usage.nodes = max(usage.nodes, graph.depth)
        return held

    def _has_root_of(self, path: str) -> bool:
        root = paths.root_of(path)
        return root in self.roots or root in self.rows

    def depth(self, path: str) -> int:
        return self.graphs[path].depth if path in self.graphs else 0


def stride_at(strides: Mapping[str, float], path: str) -> float:
    if not path.startswith(tuple(strides)):
        return 1
    return math.prod(strides.get(start, 1) for start in paths.lineage(path))
