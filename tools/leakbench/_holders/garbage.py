"""Name the reference cycle from which most of some garbage hangs."""

import gc
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import CellType, FrameType, FunctionType, MethodType, TracebackType
from typing import Any

from .cycles import Edges, cycles_in, shortest_cycle
from .objects import Layouts, Shape, attribute_tables
from .raw import class_name, is_own_class, is_own_file, module_name, named_items
from .roots import local_variables
from .snapshot import Usage
from .torch_objects import Buffers, torch_overrides_off

_MOST_OBJECTS = 100_000
_MOST_LINKS = 4


@dataclass(frozen=True)
class Cycle:
    """A kind of cycle, in words that fit into a report."""

    text: str
    fix: str


def collect_and_name(collect: Callable[[], object]) -> Cycle | None:
    """Have `collect` find the garbage, and name its cycle. A later collection frees it.

    The collector runs finalizers and clears weak references as always, so the job sees no change.
    """
    flags = gc.get_debug()
    if flags & gc.DEBUG_SAVEALL:  # the job is looking at its garbage itself
        return None
    known = len(gc.garbage)
    gc.set_debug(flags | gc.DEBUG_SAVEALL)
    try:
        collect()
        garbage = gc.garbage[known : known + _MOST_OBJECTS]
    finally:
        gc.set_debug(flags)
        del gc.garbage[known:]
    with torch_overrides_off():
        return _Garbage(garbage).largest_cycle()


class _Garbage:
    def __init__(self, objects: list[Any]) -> None:
        self._layouts = Layouts()
        self._objects = {id(each): each for each in objects}
        self._edges: Edges = {
            key: list(map(id, gc.get_referents(each))) for key, each in self._objects.items()
        }

    def largest_cycle(self) -> Cycle | None:
        """Return the kind of cycle that keeps most bytes, with any large one that hangs from it."""
        groups = cycles_in(self._edges)
        outer = self._weights(groups)
        inner = self._weights(groups[::-1])
        if not outer:
            return None
        largest, size = outer.most_common(1)[0]
        others = [cycle for cycle, part in inner.most_common(2) if 4 * part > size]
        other = next((cycle for cycle in others if cycle != largest), None)
        return replace(largest, text=f"{largest.text}. Besides, {other.text}") if other else largest

    def _weights(self, groups: list[list[int]]) -> Counter[Cycle]:
        """Add up each kind of cycle's bytes. What hangs from several counts for the first."""
        weights: Counter[Cycle] = Counter()
        weighed: set[int] = set()
        buffers = Buffers({})
        for group in groups:
            if group[0] not in weighed:
                size = self._weigh(group[0], weighed, buffers)
                if cycle := self._name(group):
                    weights[cycle] += size
        return weights

    def _weigh(self, start: int, weighed: set[int], buffers: Buffers) -> int:
        """Return the bytes of the garbage that hangs from an object, and has not been weighed."""
        usage = Usage()
        pending = [self._objects[start]]
        weighed.add(start)
        for value in pending:
            layout = self._layouts.of(value)
            usage.object_bytes += 0 if layout.shape is Shape.NAMESPACE else layout.size_of(value)
            if layout.shape is Shape.TENSOR:
                buffers.count_tensor(value, usage)
            elif layout.shape is Shape.ARRAY:
                buffers.count_array(value, usage)
            for each in gc.get_referents(value) if id(value) in self._objects else ():
                is_garbage = id(each) in self._objects or not gc.is_tracked(each)
                if is_garbage and id(each) not in weighed:
                    weighed.add(id(each))
                    pending.append(each)
        return usage.bytes

    def _name(self, group: list[int]) -> Cycle | None:
        """Describe a group of objects that all reach each other, by its most telling cycle."""
        members = set(group)
        edges = {key: [each for each in self._edges[key] if each in members] for key in group}
        references = Counter(each for targets in edges.values() for each in targets)
        start = max(group, key=lambda key: (self._rank(self._objects[key]), references[key]))
        way = [self._objects[key] for key in shortest_cycle(start, edges)]
        if any(map(_is_ours, way)):
            return None
        if frames := [each for each in way if type(each) is FrameType]:
            return self._frame_cycle(frames, way)
        if issubclass(type(way[0]), type):
            text = f"the class {_full_name(way[0])} is defined again and again, and each is a cycle"
            return Cycle(text, "Define the class once, outside the function.")
        if type(way[0]) is FunctionType:
            name = _in_module(way[0].__module__, way[0].__qualname__)
            text = f"the inner function {name} refers to itself, and keeps the variables around it"
            return Cycle(
                text, "Move that function to the module's level, and pass it what it needs."
            )
        return self._instance_cycle(way)

    def _rank(self, value: Any) -> int:
        """Return how much an object's name tells of a cycle."""
        if type(value) is TracebackType:
            return 5
        if issubclass(type(value), type):
            return 4
        is_standard = module_name(type(value)).partition(".")[0] in sys.stdlib_module_names
        if not is_standard:
            return 3
        if attribute_tables(value, self._layouts.of(value)) and type(value) is not FunctionType:
            return 3
        return 2 if type(value) is FunctionType else int(not self._layouts.of(value).is_plain_data)

    def _instance_cycle(self, way: list[Any]) -> Cycle:
        links = []
        for index, value in enumerate(way):
            ahead = [*way[index + 1 :], way[0]]
            if index == 0 or self._rank(value) > 2:
                links.append(class_name(type(value)) + self._attribute_to(value, ahead))
            elif type(value) is MethodType:
                links.append("a bound method")
            elif type(value) is FunctionType:
                links.append(f"the closure {value.__name__}")
        shown = [*links[:_MOST_LINKS], *["..."][: len(links) > _MOST_LINKS]]
        path = " -> ".join([*shown, class_name(type(way[0]))])
        return Cycle(
            f"each {_full_name(type(way[0]))} refers to itself: {path}",
            "Make one link of that cycle a weakref, or clear it when the object is done with.",
        )

    def _attribute_to(self, value: Any, ahead: list[Any]) -> str:
        """Return the attribute by which a cycle leaves an object, with its dot, if there is one."""
        layout = self._layouts.of(value)
        wanted = {id(each) for each in ahead[:3]}
        named = [item for table in attribute_tables(value, layout) for item in named_items(table)]
        names = [name for name, each in named if id(each) in wanted]
        return f".{names[0]}" if names and names[0].isidentifier() else ""

    def _frame_cycle(self, frames: list[FrameType], way: list[Any]) -> Cycle:
        """Describe the cycle of a function whose variable leads back to its own frame."""
        members = {id(each) for each in way}
        members |= {id(cell.cell_contents) for cell in way if type(cell) is CellType}
        # The error may have been raised further in. The frame to change is the one that keeps it.
        keepers = [
            (frame, name + self._attribute_to(value, _after(value, way)))
            for frame in frames
            for name, value in local_variables(frame).items()
            if id(value) in members
        ]
        frame, name = keepers[0] if keepers else (frames[0], "")
        function = _in_module(frame.f_globals.get("__name__"), frame.f_code.co_name)
        place = name if "." in name else f"its variable {name}" if name else "a variable"
        is_error = any(type(each) is TracebackType for each in way)
        kept = "a traceback" if is_error else "a frame"
        fix = f"Delete that variable before {frame.f_code.co_name} returns, in a `finally` block."
        fix = f"Clear {name} when it is done with." if "." in name else fix
        return Cycle(
            f"{function} keeps {kept} in {place}, and so its own frame and those of its callers",
            fix + " Or keep only the error's text." * is_error,
        )


def _after(value: Any, way: list[Any]) -> list[Any]:
    """Return the objects that follow one on a cycle."""
    index = next((index for index, each in enumerate(way) if each is value), len(way))
    return [*way[index + 1 :], *way[:index]]


def _full_name(cls: type) -> str:
    return _in_module(module_name(cls), class_name(cls))


def _in_module(module: object, name: str) -> str:
    """Return a name with its module, unless that is the script, or has no name of its own."""
    is_named = type(module) is str and module[:1].isalpha() and module != "builtins"
    return f"{module}.{name}" if is_named else name


def _is_ours(value: Any) -> bool:
    is_frame = type(value) is FrameType
    return is_own_file(value.f_code.co_filename) if is_frame else is_own_class(type(value))
