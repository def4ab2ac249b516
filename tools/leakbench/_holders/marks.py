"""See which lines add to a holder, by comparing cheap marks of it after each line.

They may also compare its length with a larger number, as a buffer that is trimmed by hand does.
That the trimming works cannot be read off the code, so this never makes a verdict `clean`.
"""

import gc
import sys
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import CellType, CodeType, FrameType
from typing import Any

from .._base.harmless import suppress
from .._base.unpatched import thread
from . import paths
from .diff import Place
from .objects import Layouts, Shape, attribute_tables, cache_info
from .raw import MISSING, attribute
from .roots import homes_of, instructions_on, local_variables, operands_of, paused_state
from .torch_objects import tensor_facts
from .tracing import LINE, RETURN, Stack, Tracer
from .walk import Walk, count_exit_callbacks


class LengthTests:
    def __init__(self) -> None:
        self.files: set[str] = set()  # of the lines that have added to the container
        self._read: set[tuple[CodeType, int]] = set()
        self._testing: set[CodeType] = set()
        self._numbers: list[tuple[CodeType, int]] = []

    @property
    def limit(self) -> int:
        return min((n for code, n in self._numbers if code in self._testing), default=0)

    def read(self, frame: FrameType, ids: Collection[int], length: int) -> None:
        """Call before a line runs. `ids` are those of the container and its owners."""
        code, line = frame.f_code, frame.f_lineno
        if code.co_filename not in self.files or (code, line) in self._read:
            return
        self._read.add((code, line))
        instructions = instructions_on(code, line)
        operands, kinds = (
            operands_of(frame, instructions),
            {instruction.opname for instruction in instructions},
        )
        numbers = [
            abs(operand)
            for operand in operands
            if type(operand) in (int, float) and abs(operand) < 2**63
        ]
        has_len = any(operand is len for operand in operands)
        has_modulo = any(
            instruction.argrepr in ("%", "%=") or "MODULO" in instruction.opname
            for instruction in instructions
        )
        is_comparison = has_len and "COMPARE_OP" in kinds and not has_modulo
        is_cut = any("SLICE" in kind for kind in kinds) and not any(
            "CALL" in kind for kind in kinds
        )
        is_test = (is_comparison or is_cut) and any(id(operand) in ids for operand in operands)
        if is_test and max(numbers, default=0) >= length:
            self._testing.add(code)
        # A ring compares the length with its position, and has its size where that wraps round.
        if is_test or (has_modulo and not has_len):
            self._numbers += [(code, int(number)) for number in numbers if number > length + 1]


Reader = Callable[[Any], Any]

_RESUMABLE = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
_MOST_AT_A_PATH = 8
# A change first seen after another thread has run may be that thread's, so it must be seen again.
_SIGHTINGS = 3


@dataclass(eq=False)
class _Mark:
    """A container's length, or what a variable is bound to."""

    home: int  # the id of the container, or of the frame, cell or dict that has the variable
    read: Reader
    identity: int = 0
    size: int = 0
    node: int = 0  # of a tensor
    gains: Counter[Stack] = field(default_factory=Counter)
    sightings: Counter[Stack] = field(default_factory=Counter)
    newest: int = 0  # the id of a container's last item
    # The last few lines that added to it, each with the last item after it.
    added: deque[tuple[Stack, int]] = field(default_factory=lambda: deque(maxlen=8))

    def take_back(self, count: int) -> None:
        """From the last line that added to it, or from the one before if its item is still last."""
        is_earlier = len(self.added) > 1 and self.newest and self.newest == self.added[-1][1]
        stack, _ = self.added[-2 if is_earlier else -1]
        self.gains[stack] = max(self.gains[stack] - count, 0)


class HolderProbe:
    """It refers to the job's objects, and so lets go of each as soon as the job has."""

    def __init__(self, walk: Walk, roots: Mapping[str, object], places: list[Place]) -> None:
        self.was_cut_short = False  # by a full collection
        self._layouts = Layouts()
        self._homes: dict[int, Any] = {}
        self.watched: list[tuple[Place, list[_Mark], LengthTests]] = []
        for place in places:
            marks = []
            for home, read in self._marks(place, walk, roots):
                self._homes[id(home)] = home
                marks.append(mark := _Mark(id(home), read))
                self._update(mark, place)
            if marks:
                self.watched.append((place, marks, LengthTests()))
        self._has_cache = any(
            self._layouts.of(home).role == "cache" for home in self._homes.values()
        )
        self._returned: Stack = ()  # at the last event, if that was a return
        if self.watched:
            gc.callbacks.append(self._on_collection)

    def _marks(
        self, place: Place, walk: Walk, roots: Mapping[str, object]
    ) -> Iterator[tuple[Any, Reader]]:
        """What says most comes first: the container, then the variables on the way to it."""
        if place.is_atexit:
            yield sys, lambda _: count_exit_callbacks()
        for owner in walk.objects.get(place.owner, [])[-_MOST_AT_A_PATH:]:
            layout = self._layouts.of(owner)
            is_container = layout.length_of or layout.role == "cache"
            for container in [owner] if is_container else attribute_tables(owner, layout):
                yield container, lambda itself: itself
        for path in paths.lineage(place.owner):
            name, outer = paths.name_in(paths.last_step(path)), paths.parent(path)
            values = set(map(id, walk.objects.get(path, ())))
            owners = (
                walk.objects.get(outer, [])[-_MOST_AT_A_PATH:]
                if outer
                else homes_of(roots, path[:-1])
            )
            for owner in owners if name else ():
                for home, read in self._variables(owner, name):
                    if id(read(home)) in values:
                        yield home, read

    def _variables(self, owner: Any, name: str) -> Iterator[tuple[Any, Reader]]:
        layout = self._layouts.of(owner)
        if layout.shape is Shape.GENERATOR:
            yield from self._variables(paused_state(owner)[0], name)
        elif layout.shape is Shape.FRAME:
            yield owner, partial(_local, name)
        elif layout.shape is Shape.FUNCTION and name in owner.__code__.co_freevars:
            yield owner.__closure__[owner.__code__.co_freevars.index(name)], _contents
        elif layout.shape is Shape.NAMESPACE or name in dict(layout.slots):
            yield owner, lambda home: attribute(home, name)
        else:
            tables = [owner] if layout.shape is Shape.MAPPING else attribute_tables(owner, layout)
            for table in tables:
                yield table, lambda home: dict.get(home, name, MISSING)

    def _update(self, mark: _Mark, place: Place) -> tuple[int, bool]:
        """What a mark has gained, and whether by an operator, which runs without the GIL."""
        if (home := self._homes.get(mark.home)) is None or (value := mark.read(home)) is MISSING:
            return 0, False
        layout, before = self._layouts.of(value), (mark.identity, mark.size, mark.node)
        mark.identity, mark.size, mark.node = id(value), 0, 0
        if layout.shape is Shape.TENSOR:
            facts = tensor_facts(value)
            mark.size, mark.node = (0, facts.node) if place.gain.nodes > 0 else (facts.bytes, 0)
        elif layout.role == "cache":
            mark.size = cache_info(value).currsize
        elif layout.length_of:
            mark.size, mark.newest = layout.length_of(value), _newest(value)
        elif place.is_atexit:
            mark.identity, mark.size = 0, value
        # Where no container gets longer, a chain does: by rebinding, or by an operator in place.
        is_linked = place.items <= 0 and (mark.identity, mark.node) != (before[0], before[2])
        gain = mark.size - before[1] or int(is_linked)
        return gain, layout.shape is Shape.TENSOR and mark.identity == before[0]

    def on_event(self, tracer: Tracer, frame: FrameType, event: int, value: Any) -> None:
        is_alone = tracer.last_thread == thread.get_ident()
        for place, marks, length_tests in self.watched:
            for mark in marks:
                gain, is_in_place = self._update(mark, place)
                if gain > 0 and (stack := self._cause(mark, tracer.stack(frame, event))):
                    mark.added.append((stack, mark.newest))
                    mark.gains[stack] += gain
                    mark.sightings[stack] += _SIGHTINGS if is_alone else int(not is_in_place)
                    length_tests.files.add(tracer.codes[stack[-1][0]].co_filename)
                elif gain < 0 and mark.added:
                    mark.take_back(-gain)
            if event == LINE and place.items > 0:
                length = max(mark.size for mark in marks if mark.added or mark is marks[0])
                length_tests.read(frame, {mark.identity for mark in marks}, length)
        self._returned = tracer.stack(frame, event) if event == RETURN and self._has_cache else ()
        if event == RETURN and not frame.f_code.co_flags & _RESUMABLE:
            self._homes.pop(id(frame), None)  # or its variables would outlive the return
        for key in list(self._homes):
            if sys.getrefcount(self._homes.get(key)) <= 2:  # only this call's, and ours
                self._homes.pop(key, None)

    def _cause(self, mark: _Mark, stack: Stack) -> Stack:
        """Return the lines that added to a mark. A cache keeps what its function just returned."""
        home = self._homes.get(mark.home)
        is_cache = self._layouts.of(home).role == "cache"
        return self._returned if is_cache and stack and self._returned[:-1] == stack else stack

    def _on_collection(self, phase: str, facts: dict[str, int]) -> None:
        """What the job has dropped may be in a cycle, and then its references do not show that."""
        if facts["generation"] == 2:
            self._homes.clear()
            self.was_cut_short = True

    def release(self) -> None:
        self._homes.clear()
        with suppress(ValueError):
            gc.callbacks.remove(self._on_collection)

    def found(self) -> Iterator[tuple[Place, Stack, int]]:
        """Each place that has gained so far, where, and its length's limit or 0."""
        for place, marks, length_tests in self.watched:
            for mark in marks:
                gains = dict(mark.gains)
                stacks = [
                    stack for stack in gains if gains[stack] and mark.sightings[stack] >= _SIGHTINGS
                ]
                if most := max(stacks, key=gains.__getitem__, default=None):
                    # A library's function is followed at first, and later is its caller's line.
                    inside = [stack for stack in stacks if stack[: len(most)] == most]
                    yield place, max(inside, key=len), length_tests.limit
                    break


def _newest(container: Any) -> int:
    for cls in (list, dict, deque):
        if issubclass(type(container), cls):
            with suppress(RuntimeError):  # another thread has just changed it
                return id(next(cls.__reversed__(container), None))
    return 0


def _local(name: str, frame: FrameType) -> Any:
    return MISSING if frame.f_trace else local_variables(frame).get(name, MISSING)


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):  # deleted
        return cell.cell_contents
    return MISSING
