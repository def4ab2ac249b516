"""See which lines add to a holder, by comparing cheap marks of it after each line."""

import gc
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from types import CellType, FrameType
from typing import Any, NamedTuple

from .._base.harmless import suppress
from .._base.unpatched import thread
from . import paths
from .blame import REPEATS, Evidence, adding_line
from .diff import Place, bulk_of
from .length_tests import LengthTests
from .objects import Layouts, Shape, attribute_tables, cache_info
from .raw import MISSING, attribute
from .roots import RESUMABLE, homes_of, local_variables, paused_state
from .torch_objects import tensor_facts
from .tracing import LINE, RETURN, Line, Stack, Tracer
from .walk import Walk, count_exit_callbacks

Reader = Callable[[Any], Any]

_MOST_AT_A_PATH = 8
_NEWEST = 2  # of a container's items, whose contents are looked at
_REFERENCES_OF_AN_ITEM = 6  # its container, two tables of the walk's, two variables and an argument


class _State(NamedTuple):
    identity: int = 0
    size: int = 0
    node: int = 0  # of a tensor
    newest: int = 0  # the id of a container's last item


@dataclass
class _Additions:
    """What each line was seen to add."""

    seen: defaultdict[Stack, Evidence] = field(default_factory=lambda: defaultdict(Evidence))
    totals: Counter[int] = field(default_factory=Counter)  # as each thread has seen them

    def add(self, stack: Stack, gain: int, step: int) -> None:
        self.seen[stack].add(Evidence(gain, steps={step}))
        self.totals[thread.get_ident()] += gain

    def take_back(self, stack: Stack, count: int) -> None:
        count = min(count, int(self.seen[stack].gain))
        self.seen[stack].gain -= count
        self.totals[thread.get_ident()] -= count

    @property
    def total(self) -> int:
        return max(list(self.totals.values()), default=0)

    def line(self, seconds: Mapping[Line, float], repeats: int) -> Stack:
        return adding_line(dict(self.seen), self.total, seconds, repeats)


@dataclass(eq=False)
class _Mark:
    """A container's length, or what a variable is bound to."""

    home: int  # the id of the container, or of the frame, cell or dict that has the variable
    read: Reader
    first: _State = field(default_factory=_State)
    states: dict[int, _State] = field(default_factory=dict)  # at each thread's last event
    additions: _Additions = field(default_factory=_Additions)
    # By thread, the last few lines that added to it, each with the last item after it.
    added: defaultdict[int, deque[tuple[Stack, int]]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=8))
    )

    @property
    def state(self) -> _State:
        return self.states.get(thread.get_ident(), self.first)

    def take_back(self, count: int) -> None:
        """Take from the last line that added, or from the one before if its item is still last."""
        if added := self.added.get(thread.get_ident()):
            is_earlier = len(added) > 1 and 0 != self.state.newest == added[-1][1]
            self.additions.take_back(added[-2 if is_earlier else -1][0], count)


@dataclass(eq=False)
class _Contents:
    """What has most of the gain inside a container's items, such as `trials[*].attrs["model"]`.

    One line may add an item and another fill it, and a cache may only copy the container.
    """

    steps: list[str]  # from an item
    copies: list[int]  # the ids of other containers with the same items
    first: set[int] = field(default_factory=set)  # the ids that were there before the tracing
    known: dict[int, set[int]] = field(default_factory=dict)  # that each thread has seen since
    additions: _Additions = field(default_factory=_Additions)


class _Watched(NamedTuple):
    place: Place
    marks: list[_Mark]
    contents: _Contents | None
    length_tests: LengthTests


class HolderProbe:
    """It refers to the job's objects, and so lets go of each as soon as the job has."""

    def __init__(self, walk: Walk, roots: Mapping[str, object], places: list[Place]) -> None:
        self.was_cut_short = False  # by a full collection
        self.watched: list[_Watched] = []
        self._layouts = Layouts()
        self._homes: dict[int, Any] = {}
        self._seconds: defaultdict[Line, float] = defaultdict(float)
        for place in places:
            marks = []
            for home, read in self._marks(place, walk, roots):
                self._homes[id(home)] = home
                marks.append(mark := _Mark(id(home), read))
                mark.first = self._state(mark, place)
            if marks:
                contents = self._contents(place, marks, walk)
                self.watched.append(_Watched(place, marks, contents, LengthTests()))
        self._has_cache = any(
            self._layouts.of(home).role == "cache" for home in self._homes.values()
        )
        self._returned: dict[int, Stack] = {}  # by thread, if its last event was a return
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

    def _contents(self, place: Place, marks: list[_Mark], walk: Walk) -> _Contents | None:
        """Return how to follow the contents of a holder's items, where its length may mislead."""
        bulk, _ = bulk_of(place)
        steps = paths.steps(bulk.removeprefix(place.owner))
        items = walk.objects.get(paths.extend(place.owner, paths.ITEM), [])
        containers = walk.objects.get(place.owner, [])[-1:]
        newest = [item for container in containers for item in _newest_items(container)]
        # The newest may be unfinished. If the walk has not counted it here, it is not the growth.
        sample = newest[-1] if newest and newest[0] is not newest[-1] else MISSING
        if steps[:1] != [paths.ITEM] or id(sample) not in set(map(id, items)):
            return None
        del newest
        # As far as it can be followed: not into a graph, nor a tuple, whose items differ in kind.
        inner = steps[1:]
        while inner and self._inside(sample, inner) is MISSING:
            inner.pop()
        copies = self._copies_of(place, sample, walk)
        if not (inner or copies):
            return None
        self._homes |= {id(copy): copy for copy in copies}
        contents = _Contents(inner, list(map(id, copies)))
        contents.first = {id(self._inside(item, inner)) for item in items}
        contents.first |= self._newest_contents(contents, marks)
        return contents

    def _copies_of(self, place: Place, sample: Any, walk: Walk) -> list[Any]:
        """Return the job's other lists and dicts that have most of a holder's items."""
        owners = set(map(id, walk.objects[place.owner]))
        ours = {id(walk.seen), *map(id, walk.objects.values())}
        wanted = set(map(id, walk.objects[paths.extend(place.owner, paths.ITEM)]))
        # One that only its container and the walk have is in no other. This saves a slow search.
        if sys.getrefcount(sample) <= _REFERENCES_OF_AN_ITEM:
            return []
        return [
            referrer
            for referrer in gc.get_referrers(sample)
            if issubclass(type(referrer), list | dict | deque)
            if id(referrer) not in owners and id(referrer) not in ours
            if len(wanted.intersection(map(id, gc.get_referents(referrer)))) > len(wanted) / 2
        ][:_MOST_AT_A_PATH]

    def _inside(self, value: Any, steps: list[str]) -> Any:
        """Return what lies at these steps from a value, by the newest item of each container."""
        for step in steps:
            if step == paths.ITEM:
                value = next(iter(_newest_items(value)), MISSING)
            elif step in paths.PARTS:
                return MISSING
            else:
                found = (read(home) for home, read in self._variables(value, paths.name_in(step)))
                value = next((each for each in found if each is not MISSING), MISSING)
            if value is MISSING:
                break
        return value

    def _newest_contents(self, contents: _Contents, marks: list[_Mark]) -> set[int]:
        containers = [self._homes.get(key) for key in contents.copies]
        containers += [self._value(mark) for mark in marks if mark.first.newest]
        items = [item for container in containers for item in _newest_items(container)]
        return {id(self._inside(item, contents.steps)) for item in items} - {id(MISSING), id(None)}

    def _value(self, mark: _Mark) -> Any:
        home = self._homes.get(mark.home)
        return MISSING if home is None else mark.read(home)

    def _state(self, mark: _Mark, place: Place) -> _State:
        if (value := self._value(mark)) is MISSING:
            return mark.state
        layout = self._layouts.of(value)
        if layout.shape is Shape.TENSOR:
            facts = tensor_facts(value)
            is_graph = place.gain.nodes > 0
            return (
                _State(id(value), node=facts.node) if is_graph else _State(id(value), facts.bytes)
            )
        if layout.role == "cache":
            return _State(id(value), cache_info(value).currsize)
        if layout.length_of:
            newest = next(map(id, _newest_items(value)), 0)
            return _State(id(value), layout.length_of(value), newest=newest)
        return _State(size=value) if place.is_atexit else _State(id(value))

    def _gain(self, mark: _Mark, place: Place) -> int:
        """Return what a mark has gained since this thread's last event."""
        before = mark.state
        now = mark.states[thread.get_ident()] = self._state(mark, place)
        # Where no container gets longer, a chain does: by rebinding, or by an operator in place.
        is_linked = place.items <= 0 and (now.identity, now.node) != (before.identity, before.node)
        return now.size - before.size or int(is_linked)

    def on_event(self, tracer: Tracer, frame: FrameType, event: int, value: Any) -> None:
        ident = thread.get_ident()
        if line := tracer.line(frame, event):
            self._seconds[line] += tracer.seconds_on_line()
        for place, marks, contents, length_tests in self.watched:
            for mark in marks:
                gain = self._gain(mark, place)
                if gain > 0 and (stack := self._cause(mark, tracer.stack(frame, event))):
                    mark.added[ident].append((stack, mark.state.newest))
                    mark.additions.add(stack, gain, tracer.steps)
                    length_tests.files.add(tracer.codes[stack[-1][0]].co_filename)
                elif gain < 0:
                    mark.take_back(-gain)
            if contents:
                known = contents.known.setdefault(ident, set())
                new = self._newest_contents(contents, marks) - contents.first - known
                known |= new
                if new and line:
                    contents.additions.add(tracer.stack(frame, event), len(new), tracer.steps)
            if event == LINE and place.items > 0:
                length = max(mark.state.size for mark in marks if mark.added or mark is marks[0])
                length_tests.read(frame, {mark.state.identity for mark in marks}, length)
        is_cached = event == RETURN and self._has_cache
        self._returned[ident] = tracer.stack(frame, event) if is_cached else ()
        if event == RETURN and not frame.f_code.co_flags & RESUMABLE:
            self._homes.pop(id(frame), None)  # or its variables would outlive the return
        for key in list(self._homes):
            if sys.getrefcount(self._homes.get(key)) <= 2:  # only this call's, and ours
                self._homes.pop(key, None)

    def _cause(self, mark: _Mark, stack: Stack) -> Stack:
        """Return the lines that added to a mark. A cache keeps what its function just returned."""
        is_cache = self._layouts.of(self._homes.get(mark.home)).role == "cache"
        returned = self._returned.get(thread.get_ident(), ())
        return returned if is_cache and stack and returned[:-1] == stack else stack

    def _on_collection(self, phase: str, facts: dict[str, int]) -> None:
        """What the job has dropped may be in a cycle, and then its references do not show that."""
        if facts["generation"] == 2:
            self._homes.clear()
            self.was_cut_short = True

    def release(self) -> None:
        self._homes.clear()
        with suppress(ValueError):
            gc.callbacks.remove(self._on_collection)

    def found(self, repeats: Mapping[str, int]) -> Iterator[tuple[str, Stack, int]]:
        """Yield each owner whose line is known, that line, and its length's limit or 0."""
        seconds = dict(self._seconds)
        for place, marks, contents, length_tests in self.watched:
            needed = repeats[place.owner]
            additions = next((mark.additions for mark in marks if mark.additions.total), None)
            if contents and (contents.copies or contents.additions.total):
                additions = contents.additions
            elif contents:  # the next item may yet be filled, or they are not added at the end
                needed = REPEATS
            if additions and (stack := additions.line(seconds, needed)):
                yield place.owner, stack, length_tests.limit


def _newest_items(container: Any) -> list[Any]:
    """Return the last few items of a list or a deque, or values of a dict, the last one first."""
    with suppress(RuntimeError):  # another thread has just changed it
        if issubclass(type(container), dict):
            return list(islice(reversed(dict.values(container)), _NEWEST))
        for cls in (list, deque):
            if issubclass(type(container), cls):
                return list(islice(cls.__reversed__(container), _NEWEST))
    return []


def _local(name: str, frame: FrameType) -> Any:
    return MISSING if frame.f_trace else local_variables(frame).get(name, MISSING)


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):  # deleted
        return cell.cell_contents
    return MISSING
