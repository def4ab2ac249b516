"""Where no Python object holds the memory: see after which line a meter stays higher."""

import gc
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from .._meters import malloc
from .._meters.table import METERS, Resource
from .holder import Holder
from .paths import UNROOTED_PREFIX
from .raw import derives_from, loaded_namespace
from .scopes import local_variables
from .torch_objects import tensor_facts
from .tracing import CALL, RETURN, Stack, Tracer, traced_lines

# The share of the leak that a line must gain; a cycle is built by several. It may gain more, since
# Python's free lists fill again after the search's collection.
_SHARE, _SHARE_IN_A_CYCLE, _SHARE_INSIDE, _MOST_SHARE = 0.7, 1 / 3, 0.8, 1.6
_MOST_ITEMS, _STEPS_SAMPLED = 32, 3
_CONTAINERS = frozenset(map(id, (list, tuple, dict)))
# The collector does not list these, so no census finds them.
_UNTRACKED = frozenset(map(id, (str, bytes, bytearray, int, float)))


@dataclass(frozen=True)
class QuickMeter:
    """A meter that is quick enough to read after each line, and what it gains a step."""

    read: Callable[[], int | None]
    per_step: float
    resource: Resource | None = None  # where the tensors are that it counts in bytes

    @classmethod
    def of(cls, meter: str, per_step: float) -> "QuickMeter | None":
        row = METERS[meter]
        read = malloc.malloc_bytes if meter == "heap" else row.read
        resource = None if row.is_count else row.uses_up
        return cls(read, per_step, resource) if read and per_step > 0 and not row.is_slow else None


class MeterProbe:
    """Finds the outermost line that gains what the loop does, then the one inside that, and so on.

    So a step takes dozens of readings and not thousands: one can take milliseconds.
    """

    def __init__(self, level: QuickMeter, *, is_cycle: bool) -> None:
        """With `is_cycle`, what is lost are objects that the step's variables have held."""
        self.found: Stack = ()
        self.steps = 0  # measured inside that line
        self._all_steps = -1  # the first is left out: tracing a function allocates the first time
        self._level, self._is_cycle, self._reading = level, is_cycle, 0
        self._held: dict[int, int] = {}  # by the variables of each running frame
        self._gains: Counter[Stack] = Counter()  # of the meter
        self._bound: Counter[Stack] = Counter()  # of what is held
        self._samples: dict[int, Any] = {}
        self._made_at: dict[int, Stack] = {}
        self.lost: list[Holder] = []  # made in the first steps and alive, though in no container

    def on_event(self, tracer: Tracer, frame: FrameType, event: int, value: Any) -> None:
        if self._all_steps < 0:
            return
        gain = 0 if tracer.was_paused else (self._level.read() or 0) - self._reading
        stack = tracer.stack(frame, event)
        bound = 0 if self._is_cycle else self._follow_variables(frame, event, value, stack)
        if len(traced_lines(stack)) > len(traced_lines(self.found)):
            self._gains[stack] += gain
            self._bound[stack] += bound
        del stack
        self._reading = self._level.read() or 0  # without what has just been allocated here

    def _follow_variables(self, frame: FrameType, event: int, returned: Any, stack: Stack) -> int:
        """What a line has bound to variables. That is no leak, though it is freed only later."""
        values = [returned, *local_variables(frame).values()]
        short = [it for it in values if id(type(it)) in _CONTAINERS and len(it) <= _MOST_ITEMS]
        values += gc.get_referents(*short)
        values = list({id(value): value for value in values}.values())
        before, held = self._held.pop(id(frame), None), sum(map(self._bytes_of, values))
        if event != RETURN:
            self._held[id(frame)] = held
        self._sample(values, stack)
        return 0 if event == CALL or before is None else held - before

    def _bytes_of(self, value: Any) -> int:
        cls, on_host = type(value), self._level.resource is Resource.MEMORY
        if self._level.resource and derives_from(cls, "torch._C", "TensorBase"):
            facts = tensor_facts(value)
            return facts.bytes if facts.is_cpu == on_host and not facts.is_view else 0
        is_array = cls is loaded_namespace("numpy").get("ndarray")
        return int(value.__sizeof__()) if on_host and (is_array or id(cls) in _UNTRACKED) else 0

    def _sample(self, values: list[Any], stack: Stack) -> None:
        """Keep the strings and the like that just one variable has, while anything has them."""
        for key in list(self._samples):
            if sys.getrefcount(self._samples.get(key)) <= 2:  # only this call's, and ours
                self._samples.pop(key, None)
        values.append(object())  # for the count of references that are ours
        *counts, ours = map(sys.getrefcount, values)
        for value, count in zip(values, counts, strict=False):
            is_new = id(type(value)) in _UNTRACKED and count == ours + 1
            if is_new and self._all_steps < _STEPS_SAMPLED:
                self._samples[id(value)], self._made_at[id(value)] = value, stack

    def end_steps(self, count: int) -> None:
        """Go into the line that gains about as much as the loop does, if it alone does."""
        if self._all_steps < 0:
            self._all_steps = 0
            return
        self.steps, self._all_steps = self.steps + count, self._all_steps + count
        leak = self._level.per_step * self.steps
        least = _SHARE_INSIDE if self.found else _SHARE_IN_A_CYCLE if self._is_cycle else _SHARE
        # A line that binds far more than it has gained has bound something old.
        gains = {
            stack: gain - self._bound[stack] if self._bound[stack] <= _MOST_SHARE * gain else gain
            for stack, gain in self._gains.items()
        }
        near = [stack for stack, gain in gains.items() if least <= gain / leak <= _MOST_SHARE]
        if len(near) == 1 or (near and self._is_cycle):
            self.found, self.steps = min(near, key=lambda stack: abs(gains[stack] - leak)), 0
            self._gains, self._bound = Counter(), Counter()

    def release(self) -> None:
        self._sample([], ())
        samples, self._samples, steps = list(self._samples.values()), {}, _STEPS_SAMPLED
        if min(len(samples), self._all_steps) < steps:
            return
        held = set(map(id, gc.get_referents(*_lists_but(samples))))
        lost = [sample for sample in samples if id(sample) not in held]
        origins = Counter((type(each), self._made_at[id(each)]) for each in lost)
        for (cls, stack), count in origins.most_common(1):
            if count >= steps:
                size = sum(sys.getsizeof(each) for each in lost if type(each) is cls)
                path, counts = f"{UNROOTED_PREFIX}{cls.__name__}>", ((count, "object"),)
                holder = Holder(path, steps, counts, size, "unrooted")
                self.found, self.lost = stack, [replace(holder, most_bytes_per_step=size / steps)]


def _lists_but(samples: list[Any]) -> list[Any]:
    """The containers that have any of these objects, other than this list of them."""
    return [it for it in gc.get_referrers(*samples) if it is not samples and type(it) is not tuple]
