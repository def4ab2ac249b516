"""Look into a container's newest items, without running any of the job's code."""

import gc
from collections import deque
from itertools import islice
from types import FrameType
from typing import Any

from .._base.harmless import suppress
from . import paths
from .objects import HAS_PARTS, Layouts, Shape, attribute_tables
from .raw import MISSING, attribute, is_user_file, loaded_namespace
from .roots import local_variables
from .torch_objects import tensor_facts

_MOST_WEIGHED = 64
_GRAPH_BYTES = 2**16  # a guess, which only has to outweigh numbers and strings


def newest_items(container: Any, most: int = 2) -> list[Any]:
    """Return the last few items of a list or a deque, or values of a dict, the last one first."""
    with suppress(RuntimeError):  # another thread has just changed it
        if issubclass(type(container), dict):
            return list(islice(reversed(dict.values(container)), most))
        for cls in (list, deque):
            if issubclass(type(container), cls):
                return list(islice(cls.__reversed__(container), most))
    return []


def weight_of(item: Any, layouts: Layouts) -> int:
    """Return about the bytes of an item and of its nearest parts."""
    size = 0
    parts = [item]
    for part in islice(parts, _MOST_WEIGHED):
        layout = layouts.of(part)
        if layout.shape is Shape.TENSOR:
            facts = tensor_facts(part)
            size += facts.bytes + _GRAPH_BYTES * bool(facts.node)
        elif layout.shape is Shape.ARRAY:
            size += loaded_namespace("numpy")["ndarray"].nbytes.__get__(part)
        elif layout.shape is not Shape.NAMESPACE:
            size += layout.size_of(part)
            is_short = not layout.length_of or layout.length_of(part) <= _MOST_WEIGHED
            parts += gc.get_referents(part) if is_short and layout.shape in HAS_PARTS else []
    return max(size, 1)


def way_into(item: Any, steps: list[str], layouts: Layouts) -> list[Any]:
    """Return the objects at each of these steps from an item, as far as they can be followed.

    A container is entered by its newest item. A graph is not, nor a tuple, whose items differ.
    """
    way: list[Any] = []
    value = item
    for step in steps:
        if step == paths.ITEM:
            value = next(iter(newest_items(value)), MISSING)
        else:
            value = MISSING if step in paths.PARTS else _named(value, paths.name_in(step), layouts)
        if value is MISSING or value is None:
            break
        way.append(value)
    return way


def _named(owner: Any, name: str, layouts: Layouts) -> Any:
    layout = layouts.of(owner)
    if name in dict(layout.slots):
        return attribute(owner, name)
    tables = [owner] if layout.shape is Shape.MAPPING else attribute_tables(owner, layout)
    found = (dict.get(table, name, MISSING) for table in tables)
    return next((value for value in found if value is not MISSING), MISSING)


def comes_from_the_user(way: list[Any], frame: FrameType | None) -> bool:
    """Return True if this frame is the user's, or the user's call has passed one of these on."""
    called = None
    while frame and not is_user_file(frame.f_code.co_filename):
        called = frame
        frame = frame.f_back
    if frame is None or called is None:
        return frame is not None
    passed = {id(value) for each in (frame, called) for value in local_variables(each).values()}
    return not passed.isdisjoint(map(id, way))
