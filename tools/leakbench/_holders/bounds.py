"""Tell a container that is filling up to its capacity from one that grows without end."""

import gc
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from . import paths
from .changes import rank
from .holder import Bound
from .piles import Pile
from .raw import attribute, derives_from, loaded_namespace
from .snapshot import Fill, Snapshot
from .walk import Walk

_QUEUES = (("queue", "Queue", "maxsize"), ("asyncio.queues", "Queue", "_maxsize"))
_SAMPLED_ITEMS = 8
# No record is nested this deep: an item that is, leads on through other items.
_CHAIN_DEPTH = 24
# Items of uneven size move their mean by this much without any trend.
_MEAN_SIZE_NOISE = 1.1


def find_fills(walk: Walk, piles: list[Pile], guarded: dict[str, Fill]) -> dict[str, Fill]:
    """The piles in containers that have a capacity, and whose items are freed when they leave."""
    fills = {}
    for pile in piles:
        if fill := _fill(walk, pile) or guarded.get(pile.owner):
            fills[pile.owner] = fill
    others = [pile.owner for pile in piles if pile.items > 0 and pile.owner not in fills]
    return {path: fill for path, fill in fills.items() if _items_stand_alone(walk, path, others)}


def bound_of(pile: Pile, before: Snapshot, after: Snapshot, steps: int) -> Bound | None:
    path = pile.owner
    if (fill := after.fills.get(path)) is None:
        return None
    then, now = before.at(path), after.at(path)
    gained = now.filled - then.filled if fill.in_slots else now.items - then.items
    if gained <= 0 or now.objects > max(then.objects, 1):
        return None
    if before.fills.get(path, fill).capacity != fill.capacity:
        return None
    if fill.in_slots and now.items != then.items:
        return None
    # A chain of graphs gets deeper with every item or every step, whichever is rarer.
    graphs = [other for other in after.graphs if other.startswith(path) and other in before.graphs]
    if any(after.depth(it) - before.depth(it) >= min(gained, steps) for it in graphs):
        return None
    if _items_get_larger(path, before, after, fill.items - gained, fill.items):
        return None
    return Bound(fill.capacity, fill.items, gained / steps)


def _items_get_larger(path: str, before: Snapshot, after: Snapshot, then: int, now: int) -> bool:
    """If each is larger than the last, their mean size rises as fast as their number."""
    inside = paths.extend(path, paths.ITEM)
    if path in after.extent.plans:  # skimmed, so not weighed
        return False
    if then < _SAMPLED_ITEMS or (size_then := rank(before.under(inside))) <= 0:
        return False
    rise = (rank(after.under(inside)) / now) / (size_then / then)
    return bool(rise > max(_MEAN_SIZE_NOISE, (now / then) ** 0.5))


def _fill(walk: Walk, pile: Pile) -> Fill | None:
    """Several containers share a path if they are items of another. Each needs a capacity."""
    owners = walk.objects.get(paths.parent(pile.owner), [])
    fills = []
    for container in walk.objects.get(pile.owner, []):
        fill = _stated_fill(container, owners) if pile.items > 0 else _slots(container)
        if fill is None or fill.items > fill.capacity:
            return None
        fills.append(fill)
    if not fills:
        return None
    return Fill(sum(it.capacity for it in fills), sum(it.items for it in fills), fills[0].in_slots)


def _stated_fill(container: Any, owners: list[Any]) -> Fill | None:
    cls = type(container)
    if issubclass(cls, deque) and (maxlen := vars(deque)["maxlen"].__get__(container)):
        return Fill(maxlen, deque.__len__(container))
    if derives_from(cls, "functools", "_lru_cache_wrapper"):
        info = loaded_namespace("functools")["_lru_cache_wrapper"].cache_info(container)
        return Fill(info.maxsize, info.currsize) if info.maxsize else None
    for owner in owners if cls is deque or cls is list else ():
        for module, name, limit in _QUEUES:
            if derives_from(type(owner), module, name):
                stores = attribute(owner, "queue"), attribute(owner, "_queue")
                maxsize = attribute(owner, limit)
                if any(it is container for it in stores) and type(maxsize) is int and maxsize > 0:
                    return Fill(maxsize, len(container))
    return None


def _slots(container: Any) -> Fill | None:
    if issubclass(type(container), dict):
        values = list(dict.values(container))
    elif issubclass(type(container), list):
        values = list.copy(container)
    else:
        return None
    if not values:
        return None
    # The placeholder is None, or else the one object that stands in many slots.
    stride = len(values) // 1000 + 1
    [(placeholder, count)] = Counter(map(id, values[::stride])).most_common(1)
    vacant = sum(map((placeholder if count > 1 else id(None)).__eq__, map(id, values)))
    return Fill(len(values), len(values) - vacant, in_slots=True)


def _items_stand_alone(walk: Walk, path: str, other_piles: list[str]) -> bool:
    """False if an item is also kept by a later item, or by a container without a capacity."""
    inside = {
        id(each)
        for other, objects in walk.objects.items()
        if other.startswith(path) and other != path
        for each in objects
    }
    items = walk.objects.get(paths.extend(path, paths.ITEM), [])
    classes = {id(each): type(each) for each in items}
    for item in _spread(items):
        for depth, level in enumerate(_levels([item], inside)):
            if depth >= _CHAIN_DEPTH or any(classes.get(id(it)) is type(item) for it in level):
                return False
    for other in other_piles:
        if path.startswith(other) or other.startswith(path):
            continue
        level = _spread(gc.get_referents(*walk.objects.get(other, [])))
        for _ in range(3):  # the item itself, or a record that holds it
            if not inside.isdisjoint(map(id, level)):
                return False
            level = _spread(gc.get_referents(*level), 64)
    return True


def _spread(values: list[Any], count: int = _SAMPLED_ITEMS) -> list[Any]:
    return values[:: -(len(values) // count + 1)]


def _levels(level: list[Any], inside: set[int]) -> Iterator[list[Any]]:
    """What an item reaches among the objects of its container, by distance."""
    visited = set(map(id, level))
    while level:
        referents = gc.get_referents(*level)
        # An instance's attributes are in a dict that has no path of its own.
        tables = [it for it in referents if type(it) is dict and id(it) not in inside]
        referents += gc.get_referents(*tables)
        fresh = {id(it): it for it in referents if id(it) in inside and id(it) not in visited}
        visited.update(fresh)
        yield (level := list(fresh.values()))
