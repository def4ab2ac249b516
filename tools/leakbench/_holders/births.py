"""Find the line for holders that nothing is added to: threads, and objects that no name reaches."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from types import FrameType
from typing import Any, NamedTuple

from .._base.unpatched import thread
from .blame import Evidence, adding_line
from .cycles import References, cycles_in, reachable
from .lifetimes import nearby_objects
from .moments import is_recording
from .objects import Shape
from .roots import local_variables, names_on
from .torch_objects import grad_fn_of, node_number, torch_overrides_off
from .tracing import CALL, Line, Stack, Tracer
from .whole_process import thread_name, tracked_objects

_MOST_OBJECTS = (
    5000  # that are searched for a cycle, and so fewer nodes than relay.py is needed for
)


class _Birth(NamedTuple):
    stack: Stack
    step: int


def _line_of(births: Collection[_Birth], repeats: int) -> Stack:
    seen: defaultdict[Stack, Evidence] = defaultdict(Evidence)
    for birth in births:
        seen[birth.stack].add(Evidence(gain=1, steps={birth.step}))
    return adding_line(seen, len(births), {}, repeats)


class ThreadProbe:
    """Sees which lines start the threads that are still running afterwards."""

    def __init__(self, names: Collection[str]) -> None:
        """Only threads of these names count, or all if there is none."""
        self._names = names
        self._started: dict[int, _Birth] = {}

    def on_event(self, tracer: Tracer, frame: FrameType, event: int, value: Any) -> None:
        if event == CALL and frame.f_code is threading.Thread.start.__code__:
            started = local_variables(frame).get("self")
            self._started[id(started)] = _Birth(tracer.stack(frame, event), tracer.steps)

    def found(self, step: int, repeats: int) -> Stack:
        """Return the line, from the threads that have outlived the step after their own."""
        running = [each for each in threading.enumerate() if id(each) in self._started]
        named = [each for each in running if not self._names or thread_name(each) in self._names]
        births = [self._started[id(each)] for each in named]
        return _line_of([each for each in births if each.stack and each.step < step - 1], repeats)

    def release(self) -> None:
        """Do nothing, since only ids are kept."""


class CycleProbe:
    """Sees which line puts objects of some classes into a cycle, or else which line makes them."""

    def __init__(
        self, classes: frozenset[int], reached: Callable[[], set[int]], *, has_graphs: bool
    ) -> None:
        """`reached` gives the ids of the objects that have a name, and so are not the holder's."""
        self._classes = classes
        self._reached = reached
        self._has_graphs = has_graphs
        self._references = References()
        self._made: dict[int, _Birth] = {}
        self._changed: dict[int, _Birth] = {}  # tensors, by an operator in place
        self._closed: dict[int, _Birth] = {}
        # By thread: the node of each object that was near its last event, or 0.
        self._near: dict[int, dict[int, int]] = {}
        self._old = set(map(id, tracked_objects(classes)))
        self._links: dict[Line, bool] = {}

    def on_event(self, tracer: Tracer, frame: FrameType, event: int, value: Any) -> None:
        if is_recording():
            return
        stack = tracer.stack(frame, event)
        layouts = self._references.layouts
        nearby = nearby_objects(frame, value, layouts)
        known = self._near.setdefault(thread.get_ident(), {})
        birth = _Birth(stack, tracer.steps)
        may_link = bool(stack) and self._may_link(stack[-1], tracer)
        suspects = []
        with torch_overrides_off():
            for each in nearby:
                is_tensor = layouts.of(each).shape is Shape.TENSOR
                is_wanted = id(type(each)) in self._classes and id(each) not in self._old
                node = node_number(each) if is_tensor else 0
                if is_wanted and id(each) not in known:
                    # A tensor with a graph may only hang from the cycle, wherever it was made.
                    is_telling = not (is_tensor and self._has_graphs)
                    self._made[id(each)] = birth if is_telling else _Birth((), tracer.steps)
                # Any operator makes a node, but only these can lead back to a tensor that exists.
                is_rewritten = known.get(id(each), node) != node
                if is_rewritten and is_wanted:
                    self._changed[id(each)] = birth
                is_custom = node and layouts.of(grad_fn_of(each)).shape is Shape.NODE
                is_new_custom = is_custom and id(each) not in known
                if is_rewritten or is_new_custom or (may_link if is_tensor else is_wanted):
                    suspects.append(each)
                if is_tensor or is_wanted:
                    known[id(each)] = node
            self._note_cycles([each for each in suspects if id(each) not in self._closed], birth)

    def _may_link(self, line: Line, tracer: Tracer) -> bool:
        """Return True if a line may give a tensor a gradient or a hook."""
        if line not in self._links:
            names = " ".join(names_on(tracer.codes[line[0]], abs(line[1])))
            self._links[line] = any(word in names for word in ("grad", "hook", "backward"))
        return self._links[line]

    def _note_cycles(self, suspects: list[Any], birth: _Birth) -> None:
        objects, edges = reachable(suspects, self._references.of, _MOST_OBJECTS)
        for cycle in cycles_in(edges):
            members = [key for key in cycle if id(type(objects[key])) in self._classes]
            known = [self._closed[key] for key in members if key in self._closed]
            for key in set(members) - self._old:
                self._closed.setdefault(key, known[0] if known else birth)

    @property
    def has_seen_any(self) -> bool:
        """Whether a variable has led to an object that was alive after its step."""
        return bool(self._made or self._closed)

    def _forget_the_freed(self) -> None:
        """Forget the objects that were freed, since others will get their ids."""
        self._old = set(map(id, tracked_objects(self._classes)))
        self._near = {}
        for births in (self._made, self._changed, self._closed):
            for key in set(births) - self._old:
                births.pop(key, None)

    def found(self, step: int, repeats: int) -> Stack:
        """Return the line, from the objects that have outlived the step after their own."""
        self._forget_the_freed()
        # Before torch 2.10, what a node has saved cannot be read, so no such cycle is seen.
        for births in (self._closed, self._changed, self._made):
            settled = {
                key: it for key, it in births.copy().items() if it.stack and it.step < step - 1
            }
            if len({each.step for each in settled.values()}) >= repeats:
                if unrooted := settled.keys() - self._reached():
                    return _line_of([settled[key] for key in unrooted], repeats)
            elif settled:
                break
        return ()

    def release(self) -> None:
        """Do nothing, since only ids are kept."""
