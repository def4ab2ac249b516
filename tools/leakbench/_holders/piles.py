"""Compare two snapshots, and find the places where things pile up."""

from collections.abc import Iterator
from dataclasses import dataclass

from . import paths
from .changes import Change, changed_roots, rank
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

    @property
    def owner(self) -> str:
        """The path of the container, object or variable to which the job adds."""
        is_part = paths.last_step(self.path) in (paths.ITEM, paths.ATTRIBUTE, paths.GRAPH)
        return paths.parent(self.path) if is_part else self.path


def find_piles(before: Snapshot, after: Snapshot, steps: int) -> list[Pile]:
    """Largest first."""
    piles = [
        pile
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
        yield Pile(change.path, own, [])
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
        yield Pile(change.path, gain, inside, own.items)


def _is_growth(gain: Usage, steps: int) -> bool:
    count = max(gain.objects, gain.items, gain.nodes, gain.threads, gain.descriptors)
    return rank(gain) > 0 and (count >= min(2, steps) or rank(gain) >= _MIN_BYTES)
