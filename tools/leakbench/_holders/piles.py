"""Compare two snapshots, and find the places where things pile up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from . import paths
from .changes import Change, changed_roots, rank
from .paths import UNROOTED_PREFIX
from .snapshot import Snapshot
from .usage import Usage

# Below this, and with no more things than before, a gain is a counter that got a digit longer.
_MIN_BYTES = 1024
# With more new names than this under one object, the names are what piles up.
_MAX_NEW_NAMES = 8


@dataclass(frozen=True)
class Pile:
    """The outermost place that has more things than before, and all that it has gained."""

    path: str
    gain: Usage
    inside: list[Change]
    items: int = 0  # gained by the container at this place
    objects: int = 0  # gained at this place itself
    # If it is one graph that gets deeper: the paths that carry it from step to step.
    carriers: tuple[str, ...] = ()
    is_atexit: bool = False
    is_container: bool = False  # the path is that of what is added to, not of what is added

    @property
    def owner(self) -> str:
        """The path of the container, object or variable to which the job adds."""
        path = self.carriers[0] if self.carriers else self.path
        is_part = paths.last_step(path) in (paths.ITEM, paths.SKIMMED, paths.ATTRIBUTE, paths.GRAPH)
        return paths.parent(path) if is_part and not self.is_container else path


def find_piles(before: Snapshot, after: Snapshot, steps: int) -> list[Pile]:
    """Largest first."""
    piles = [
        _with_cause(pile, before, after)
        for change in changed_roots(before, after)
        for pile in _piles(change)
        if _is_growth(pile.gain, steps)
    ]
    return sorted(piles, key=lambda pile: (-rank(pile.gain), pile.path))


def largest_part(changes: list[Change], gain: Usage) -> Change | None:
    """The change that makes up nearly all of a gain, or most of it and all its nodes."""
    largest = max(changes, key=lambda change: rank(change.total), default=None)
    if largest is None:
        return None
    share = 0.5 if largest.total.nodes >= gain.nodes > 0 else 0.9
    return largest if rank(largest.total) > share * rank(gain) else None


def _piles(change: Change) -> Iterator[Pile]:
    own = change.own
    # One object where there was none is a variable that was assigned, not a pile.
    has_more_objects = own.objects > 0 and change.objects_before + own.objects > 1
    if has_more_objects or paths.last_step(change.path) == paths.GRAPH:
        yield Pile(change.path, change.total, change.children, objects=own.objects)
        return
    is_new = [child.objects_before == 0 or child.own.objects != 0 for child in change.children]
    if own.items <= 0 and (change.objects_before == 0 or sum(is_new) <= _MAX_NEW_NAMES):
        yield Pile(change.path, own, [], is_container=True)
        for child in change.children:
            yield from _piles(child)
        return
    gain, inside = Usage(), []
    gain.add(own)
    for child, new in zip(change.children, is_new, strict=True):
        if new:
            gain.add(child.total)
            inside.append(child)
        else:
            yield from _piles(child)
    largest = largest_part(inside, gain)
    # A dict's one new key is still an item of the dict, not a place that grows.
    if largest is None or paths.last_step(largest.path).startswith(("['", '["')):
        step = paths.ITEM if own.items > 0 else paths.ATTRIBUTE
        yield Pile(f"{change.path}{step}{paths.END}", gain, [], own.items)
    else:
        yield Pile(change.path, gain, inside, own.items, is_container=True)


def _with_cause(pile: Pile, before: Snapshot, after: Snapshot) -> Pile:
    if pile.path.startswith(UNROOTED_PREFIX) and pile.objects > 0:
        # `atexit` shows only how many callbacks it has. What came with each of them is theirs.
        return replace(pile, is_atexit=pile.objects == after.exit_callbacks - before.exit_callbacks)
    if pile.objects <= 0 and _has_deepened(pile.path, before, after):
        return replace(pile, carriers=tuple(_carriers(pile.path, before, after)))
    return pile


def _has_deepened(path: str, before: Snapshot, after: Snapshot) -> bool:
    return after.depth(path) > before.depth(path)


def _carriers(path: str, before: Snapshot, after: Snapshot) -> list[str]:
    """Of the variables that reach one growing chain, those that carry it from step to step.

    `logits` reaches all that `state` does, but only the old `state` is a link in the new chain.
    """
    carriers = [
        other
        for other, graph in after.graphs.items()
        if graph.group == after.graphs[path].group
        and other in before.graphs
        and not other.startswith(UNROOTED_PREFIX)  # a tensor that the chain itself has saved
        and _has_deepened(other, before, after)
        and before.graphs[other].newest_edge in after.inner_edges
    ]
    return sorted(carriers, key=lambda other: -after.graphs[other].newest_edge) or [path]


def _is_growth(gain: Usage, steps: int) -> bool:
    count = max(gain.objects, gain.items, gain.nodes, gain.threads, gain.descriptors)
    return rank(gain) > 0 and (count >= min(2, steps) or rank(gain) >= _MIN_BYTES)
