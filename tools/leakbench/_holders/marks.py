"""See which lines add to a holder, by comparing cheap marks of it after each line."""

import gc
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import CellType, FrameType
from typing import Any, NamedTuple

from .._base.harmless import suppress
from .._base.unpatched import thread
from . import paths
from .blame import REPEATS, Evidence, adding_line
from .contents import comes_from_the_user, newest_items, way_into, weight_of
from .diff import Place, bulk_of
from .length_tests import LengthTests
from .objects import Layouts, Shape, attribute_tables, cache_info
from .raw import MISSING, attribute
from .roots import RESUMABLE, homes_of, local_variables, paused_state
from .torch_objects import tensor_facts
from .tracing import CALL, LINE, RETURN, Line, Stack, Tracer
from .walk import Walk, count_exit_callbacks

Reader = Callable[[Any], Any]

_MOST_AT_A_PATH = 8
_REMEMBERED = 16  # of the items that were added last
_REFERENCES_OF_AN_ITEM = 6  # its container, two tables of the walk's, two variables and an argument


class _State(NamedTuple):
    identity: int = 0
    size: int = 0
    node: int = 0  # of a tensor
    newest: int = 0  # the id of a container's last item


@dataclass
class _Additions:
    """The bytes that each line was seen to add, by a rough measure."""

    seen: defaultdict[Stack, Evidence] = field(default_factory=lambda: defaultdict(Evidence))
    totals: Counter[int] = field(default_factory=Counter)  # as each thread has seen them

    def add(self, stack: Stack, size: int, step: int) -> None:
        self.seen[stack].add(Evidence(size, steps={step}))
        self.totals[thread.get_ident()] += size

    def take_back(self, stack: Stack, size: int) -> None:
        self.seen[stack].gain -= size
        self.totals[thread.get_ident()] -= size

    @property
    def total(self) -> int:
        return max(list(self.totals.values()), default=0)

    def line(self, seconds: Mapping[Line, float], repeats: int) -> Stack:
        return adding_line(dict(self.seen), self.total, seconds, repeats)


class _Added(NamedTuple):
    stack: Stack
    item: int  # its id, or 0 if the container has no order
    size: int


@dataclass(eq=False)
class _Mark:
    """A container's length, or what a variable is bound to."""

    home: int  # the id of the container, or of the frame, cell or dict that has the variable
    read: Reader
    first: _State = field(default_factory=_State)
    states: dict[int, _State] = field(default_factory=dict)  # at each thread's last event
    additions: _Additions = field(default_factory=_Additions)
    added: dict[int, deque[_Added]] = field(default_factory=dict)  # the last few, by thread

    @property
    def state(self) -> _State:
        return self.states.get(thread.get_ident(), self.first)

    def add(self, stack: Stack, items: list[tuple[int, int]], step: int) -> None:
        """Enter what a line has added: the id and the size of each item, the last one first."""
        added = self.added.setdefault(thread.get_ident(), deque(maxlen=_REMEMBERED))
        added.extend(_Added(stack, *item) for item in reversed(items))
        self.additions.add(stack, sum(size for _, size in items), step)

    def take_back(self, count: int, remaining: set[int]) -> None:
        """Take back the latest additions whose items are gone, or else just the latest."""
        added = self.added.get(thread.get_ident(), deque())
        latest_first = list(added)[::-1]
        for each in sorted(latest_first, key=lambda each: each.item in remaining)[:count]:
            added.remove(each)
            self.additions.take_back(each.stack, each.size)


@dataclass(eq=False)
class _Arrivals:
    """The objects that come to lie at some steps from a container's newest items."""

    steps: list[str]
    first: set[int]  # the ids that were there before the tracing
    known: dict[int, set[int]] = field(default_factory=dict)  # that each thread has seen since
    additions: _Additions = field(default_factory=_Additions)
    count: int = 0  # with those that are not among the additions


class _Watched(NamedTuple):
    place: Place
    marks: list[_Mark]
    length_tests: LengthTests
    copies: list[int]  # the ids of other containers with the same items
    # Where there are copies, a cache may only copy the container that first kept an item.
    items: _Arrivals | None
    # A library may add a small item, and the user then fill it, as with `trial.attrs["model"]`.
    fillings: _Arrivals | None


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
                self.watched.append(self._watch(place, marks, walk))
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

    def _watch(self, place: Place, marks: list[_Mark], walk: Walk) -> _Watched:
        """Return what to follow of a holder: its marks and, where those mislead, its items."""
        watched = _Watched(place, marks, LengthTests(), [], None, None)
        bulk, _ = bulk_of(place)
        steps = paths.steps(bulk.removeprefix(place.owner))
        items = walk.objects.get(paths.extend(place.owner, paths.ITEM), [])
        containers = walk.objects.get(place.owner, [])[-1:]
        newest = [item for container in containers for item in newest_items(container)]
        # The newest may be unfinished. If the walk has not counted it here, it is not the growth.
        sample = newest[-1] if newest and newest[0] is not newest[-1] else MISSING
        if steps[:1] != [paths.ITEM] or id(sample) not in set(map(id, items)):
            return watched
        del newest
        inner = steps[1 : 1 + len(way_into(sample, steps[1:], self._layouts))]
        copies = self._copies_of(place, sample, walk)
        self._homes |= {id(copy): copy for copy in copies}
        watched = watched._replace(copies=list(map(id, copies)))
        present = [*items, *self._newest(watched)]

        def arrivals(steps: list[str]) -> _Arrivals:
            return _Arrivals(steps, set(self._ways(present, steps)))

        return watched._replace(
            items=arrivals([]) if copies else None, fillings=arrivals(inner) if inner else None
        )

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

    def _newest(self, watched: _Watched) -> list[Any]:
        containers = [self._homes.get(key) for key in watched.copies]
        containers += [self._value(mark) for mark in watched.marks if mark.first.newest]
        return [item for container in containers for item in newest_items(container)]

    def _ways(self, items: list[Any], steps: list[str]) -> dict[int, list[Any]]:
        """Return, by its id, the way to each object that lies at these steps from an item."""
        ways = [[item, *way_into(item, steps, self._layouts)] for item in items]
        return {id(way[-1]): way[1:] for way in ways if len(way) > len(steps)}

    def _arrived(self, watched: _Watched, arrivals: _Arrivals) -> list[list[Any]]:
        """Return the ways to the objects that this thread has not yet seen there."""
        known = arrivals.known.setdefault(thread.get_ident(), arrivals.first.copy())
        ways = self._ways(self._newest(watched), arrivals.steps)
        new = [way for key, way in ways.items() if key not in known]
        known.update(ways)
        arrivals.count += len(new)
        return new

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
            newest = next(map(id, newest_items(value)), 0)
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
        for watched in self.watched:
            self._follow_marks(watched, tracer, frame, event)
            if line:
                self._follow_items(watched, tracer, frame, event)
        is_cached = event == RETURN and self._has_cache
        self._returned[ident] = tracer.stack(frame, event) if is_cached else ()
        if event == RETURN and not frame.f_code.co_flags & RESUMABLE:
            self._homes.pop(id(frame), None)  # or its variables would outlive the return
        for key in list(self._homes):
            if sys.getrefcount(self._homes.get(key)) <= 2:  # only this call's, and ours
                self._homes.pop(key, None)

    def _follow_marks(
        self, watched: _Watched, tracer: Tracer, frame: FrameType, event: int
    ) -> None:
        marks = watched.marks
        for mark in marks:
            gain = self._gain(mark, watched.place)
            if gain > 0 and (stack := self._cause(mark, tracer.stack(frame, event))):
                mark.add(stack, self._weighed(mark, gain), tracer.steps)
                watched.length_tests.files.add(tracer.codes[stack[-1][0]].co_filename)
            elif gain < 0:
                remaining = newest_items(self._value(mark), _REMEMBERED)
                mark.take_back(-gain, set(map(id, remaining)))
        if event == LINE and watched.place.items > 0:
            length = max(mark.state.size for mark in marks if mark.added or mark is marks[0])
            watched.length_tests.read(frame, {mark.state.identity for mark in marks}, length)

    def _weighed(self, mark: _Mark, gain: int) -> list[tuple[int, int]]:
        """Return the id and the size of each new item. Of many, the last few stand for all."""
        items = newest_items(self._value(mark), min(gain, _REMEMBERED))
        sizes = [weight_of(item, self._layouts) * gain // len(items) for item in items]
        return list(zip(map(id, items), sizes, strict=True)) or [(0, gain)]

    def _follow_items(
        self, watched: _Watched, tracer: Tracer, frame: FrameType, event: int
    ) -> None:
        if watched.items and (new := self._arrived(watched, watched.items)):
            watched.items.additions.add(tracer.stack(frame, event), len(new), tracer.steps)
        for way in self._arrived(watched, watched.fillings) if watched.fillings else ():
            if watched.fillings and comes_from_the_user(
                way, frame.f_back if event == CALL else frame
            ):
                watched.fillings.additions.add(tracer.stack(frame, event), 1, tracer.steps)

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
        for place, marks, length_tests, _, items, fillings in self.watched:
            needed = repeats[place.owner]
            candidates = [items.additions] if items else [mark.additions for mark in marks]
            if fillings and fillings.additions.total:
                candidates = [fillings.additions]
            elif fillings and not fillings.count:  # the user may yet fill the newest item
                needed = REPEATS
            additions = next((each for each in candidates if each.total), None)
            if additions and (stack := additions.line(seconds, needed)):
                yield place.owner, stack, length_tests.limit


def _local(name: str, frame: FrameType) -> Any:
    return MISSING if frame.f_trace else local_variables(frame).get(name, MISSING)


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):  # deleted
        return cell.cell_contents
    return MISSING
