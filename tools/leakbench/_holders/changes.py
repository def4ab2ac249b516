"""The paths that differ between two snapshots, as a tree."""

from dataclasses import dataclass, field
from operator import sub

from . import paths
from .snapshot import Snapshot
from .usage import NOTHING, Usage

# Python cannot see the size of a graph node, a thread or an open file. These stand-ins only put
# holders in order, and never appear in a figure.
_RANK_OF_NODE = 512
_RANK_OF_HANDLE = 4096
_RANK_OF_ITEM = 8


@dataclass(slots=True)
class Change:
    path: str
    own: Usage = field(default_factory=Usage)
    # With everything under it.
    total: Usage = field(default_factory=Usage)
    objects_before: int = 0
    children: list["Change"] = field(default_factory=list)


def rank(gain: Usage) -> int:
    return (
        gain.bytes
        + _RANK_OF_NODE * gain.nodes
        + _RANK_OF_HANDLE * (gain.threads + gain.descriptors)
        + _RANK_OF_ITEM * (gain.items + gain.objects)
    )


def changed_roots(before: Snapshot, after: Snapshot) -> list[Change]:
    changed = [path for path, row in after.rows.items() if before.rows.get(path) != row]
    changed += [path for path in before.rows if path not in after.rows]
    if unlike := before.extent.incomparable(after.extent) + after.extent.incomparable(
        before.extent
    ):
        changed = [path for path in changed if not path.startswith(unlike)]
    tree = {"": Change("")}
    for path in changed:
        gain = Usage(*map(sub, after.rows.get(path, NOTHING), before.rows.get(path, NOTHING)))
        _place(tree, path, before).own = gain
        while path:
            tree[path].total.add(gain)
            path = paths.parent(path)
    return tree[""].children


def _place(tree: dict[str, Change], path: str, before: Snapshot) -> Change:
    if path not in tree:
        tree[path] = Change(path, objects_before=before.at(path).objects)
        _place(tree, paths.parent(path), before).children.append(tree[path])
    return tree[path]
