"""Count what is in a data set, a level at a time, with no Python code run for each object.

That is twenty times as fast as the walk and needs no table of what has been seen. It weighs
nothing: the few objects that stand out, such as tensors among strings, go back to the walk.
"""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from itertools import compress, repeat
from operator import is_, is_not
from typing import Any

from .budget import Quota
from .layout import Layout, Shape
from .origin import is_user_class
from .raw import all_classes, class_namespace, refusal

_CHUNK = 512
_MAX_DEPTH = 6
_MAX_LEVEL = 1_000_000
# A longer container is no field of a record.
_MAX_FIELD = 1000
_OPENED = (Shape.PLAIN, Shape.SEQUENCE, Shape.MAPPING)
_ATOMS = frozenset(map(id, (type(None), bool, int, float, complex, str, bytes)))
_PROBED = 32


class Skim:
    def __init__(self, plan: Quota, layout: Callable[[type], Layout], seen: Container[int]) -> None:
        self.done = 0  # of the data set's items
        self.filled = 0  # those of them that are not None
        self.inner = 0  # the references inside them
        self.classes: set[int] = set()  # of which it has passed over some instances
        self._plan, self._layout, self._seen = plan, layout, seen
        self._standing_out: defaultdict[tuple[int, int], list[Any]] = defaultdict(list)
        self._common = set() if plan.common is None else plan.common
        self._can_hash_classes = _metaclasses_are_plain()

    def run(self, items: list[Any], allowance: int) -> bool:
        """Returns whether the allowance was enough."""
        end = min(self._plan.skimmed, len(items))
        while self.done < end and self.done + self.inner < allowance:
            level = items[self.done : min(self.done + _CHUNK, end)]
            self.done += len(level)
            self.filled += sum(map(is_not, level, repeat(None)))
            for depth in range(_MAX_DEPTH):
                if not (level := self._next_level(level, depth)):
                    break
                self.inner += len(level)
        self._plan.common = self._common if self.done else self._plan.common
        return self.done == end

    def standing_out(self) -> Iterator[tuple[int, list[Any]]]:
        """The objects for the walk to weigh, with their depth inside an item."""
        for (depth, _), objects in self._standing_out.items():
            yield depth, objects

    def _next_level(self, level: list[Any], depth: int) -> list[Any]:
        opened: list[Any] = []
        size = 0
        for cls, group in self._by_class(level):
            layout = self._layout(cls)
            if layout.is_definition and layout.shape is not Shape.SEQUENCE:
                continue
            if layout.shape not in _OPENED:
                if layout.shape is not Shape.NAMESPACE:
                    self._hand_over(group, depth)
                continue
            self.classes.add(id(cls))
            group = self._without_shared(group, depth)
            if layout.length_of is not None:
                # A subclass may have a `__len__` of its own. The built-in ones are faster so.
                length_of = len if cls is dict or cls is list or cls is tuple else layout.length_of
                lengths = list(map(length_of, group))
                if (total := sum(lengths)) > _MAX_FIELD and max(lengths) > _MAX_FIELD:
                    self._hand_over([it for it in group if length_of(it) > _MAX_FIELD], depth)
                    group = [it for it in group if length_of(it) <= _MAX_FIELD]
                    total = sum(map(length_of, group))
                size += total
            opened += group
        return gc.get_referents(*opened) if size <= _MAX_LEVEL else []

    def _by_class(self, level: list[Any]) -> Iterator[tuple[type, list[Any]]]:
        classes = list(map(type, level))
        distinct = []
        if self._can_hash_classes:
            with refusal(TypeError):
                distinct = list(set(classes))
        if not distinct:
            distinct = list(dict(zip(map(id, classes), classes, strict=True)).values())
        for cls in distinct:
            if id(cls) not in _ATOMS:
                is_alone = len(distinct) == 1
                yield (
                    cls,
                    level if is_alone else list(compress(level, map(is_, classes, repeat(cls)))),
                )

    def _without_shared(self, group: list[Any], depth: int) -> list[Any]:
        """What all items refer to, such as a vocabulary, would be counted once for each."""
        probed = set(map(id, group[:_PROBED]))
        if len(probed) == min(len(group), _PROBED) and not any(it in self._seen for it in probed):
            return group
        counts = Counter(map(id, group))
        shared = {id(it): it for it in group if counts[id(it)] > 1 or id(it) in self._seen}
        self._hand_over([it for key, it in shared.items() if key not in self._seen], depth)
        return [it for it in group if id(it) not in shared]

    def _hand_over(self, group: list[Any], depth: int) -> None:
        if not group:
            return
        key = depth, id(type(group[0]))
        if key not in self._common:
            self._standing_out[key] += group
            if self._plan.common is not None or len(self._standing_out[key]) <= self._plan.limit:
                return
            self._common.add(key)
            del self._standing_out[key]
        self.classes.add(key[1])


def _metaclasses_are_plain() -> bool:
    """Whether classes can go in a set without running the user's code. That is faster than `id`."""
    return not any(
        is_user_class(it) and not {"__hash__", "__eq__"}.isdisjoint(class_namespace(it))
        for it in all_classes(type).values()
    )
