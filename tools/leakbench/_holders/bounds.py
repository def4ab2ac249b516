"""Tell a container that is filling up to a capacity that it states from one that has no end."""

import gc
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from . import paths
from .diff import Place
from .holder import Bound
from .objects import cache_info
from .raw import attribute, derives_from
from .snapshot import Snapshot
from .walk import Walk

_QUEUES = (("queue", "Queue", "maxsize"), ("asyncio.queues", "Queue", "_maxsize"))
_SAMPLED_ITEMS = 8
# No record is nested this deep: an item that is, leads on through other items.
_CHAIN_DEPTH = 24
# Items of uneven size move their mean by this much without any trend.
_MEAN_SIZE_NOISE = 1.1


def bound_of(
    place: Place, places: list[Place], walk: Walk, before: Snapshot, after: Snapshot, steps: int
) -> Bound | None:
    """Several containers share a path if they are items of another. Each needs a capacity."""
    path, parents = place.owner, walk.objects.get(paths.parent(place.owner), [])
    then, now = before.at(path), after.at(path)
    # A list or dict may also be made at full length, and filled by replacing a placeholder.
    in_slots = now.items == then.items
    gained = now.filled - then.filled if in_slots else now.items - then.items
    if gained <= 0 or now.objects > max(then.objects, 1):
        return None
    capacity = items = 0
    for container in walk.objects.get(path, []):
        fill = _slots(container) if in_slots else _stated_fill(container, parents)
        if fill is None or fill[1] > fill[0]:
            return None
        capacity, items = capacity + fill[0], items + fill[1]
    # A chain of graphs gets deeper with every item or every step, whichever is rarer.
    graphs = [other for other in after.graphs if other.startswith(path) and other in before.graphs]
    is_chain = any(
        after.depth(graph) - before.depth(graph) >= min(gained, steps) for graph in graphs
    )
    if not capacity or is_chain or _items_get_larger(path, before, after, items - gained, items):
        return None
    others = [other.owner for other in places if other.items > 0 and not _is_stated(other, walk)]
    return (
        Bound(capacity, items, gained / steps) if _items_stand_alone(walk, path, others) else None
    )


def _is_stated(place: Place, walk: Walk) -> bool:
    parents = walk.objects.get(paths.parent(place.owner), [])
    return all(_stated_fill(container, parents) for container in walk.objects.get(place.owner, []))


def _items_get_larger(path: str, before: Snapshot, after: Snapshot, then: int, now: int) -> bool:
    """If each is larger than the last, their mean size rises as fast as their number."""
    inside = path + paths.ITEM
    if then < _SAMPLED_ITEMS or (size_then := before.under(inside).size) <= 0:
        return False
    rise = (after.under(inside).size / now) / (size_then / then)
    return bool(rise > max(_MEAN_SIZE_NOISE, (now / then) ** 0.5))


def _stated_fill(container: Any, parents: list[Any]) -> tuple[int, int] | None:
    """Its capacity and its items."""
    cls = type(container)
    if issubclass(cls, deque) and (maxlen := vars(deque)["maxlen"].__get__(container)):
        return maxlen, deque.__len__(container)
    if derives_from(cls, "functools", "_lru_cache_wrapper"):
        info = cache_info(container)
        return (info.maxsize, info.currsize) if info.maxsize else None
    for parent in parents if cls is deque or cls is list else ():
        for module, name, limit in _QUEUES:
            if derives_from(type(parent), module, name):
                stores = attribute(parent, "queue"), attribute(parent, "_queue")
                maxsize = attribute(parent, limit)
                if (
                    any(store is container for store in stores)
                    and type(maxsize) is int
                    and maxsize > 0
                ):
                    return maxsize, len(container)
    return None


def _slots(container: Any) -> tuple[int, int] | None:
    if issubclass(type(container), dict):
        values = list(dict.values(container))
    else:
        values = list.copy(container) if issubclass(type(container), list) else []
    if not values:
        return None
    # The placeholder is None, or else the one object that stands in many slots.
    stride = len(values) // 1000 + 1
    [(placeholder, count)] = Counter(map(id, values[::stride])).most_common(1)
    vacant = sum(map((placeholder if count > 1 else id(None)).__eq__, map(id, values)))
    return len(values), len(values) - vacant


def _items_stand_alone(walk: Walk, path: str, others: list[str]) -> bool:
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
            if depth >= _CHAIN_DEPTH or any(classes.get(id(each)) is type(item) for each in level):
                return False
    for other in others:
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
        tables = [each for each in referents if type(each) is dict and id(each) not in inside]
        referents += gc.get_referents(*tables)
        fresh = {
            id(each): each for each in referents if id(each) in inside and id(each) not in visited
        }
        visited.update(fresh)
        yield (level := list(fresh.values()))
