"""Find the lines that keep a loop's memory, by tracing a few of its steps at a time.

Where no Python object holds the memory, it is the line after which a meter stays higher.
"""

import gc
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from types import CodeType, FrameType
from typing import Any

from .._base.text import shown_lines
from .._meters import heap
from .._meters.table import METERS, Resource
from .holder import Bound, Holder, SourceLine
from .paths import UNROOTED_PREFIX
from .raw import derives_from, is_general_file, is_user_file, loaded_namespace
from .roots import instructions_on, local_variables
from .searcher import Searcher
from .torch_objects import tensor_facts
from .tracing import CALL, RETURN, Stack, Tracer, is_taken, traced_lines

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
        read = heap.malloc_bytes if meter == "heap" else row.read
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
        short = [
            value
            for value in values
            if id(type(value)) in _CONTAINERS and len(value) <= _MOST_ITEMS
        ]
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
    return [
        referrer
        for referrer in gc.get_referrers(*samples)
        if referrer is not samples and type(referrer) is not tuple
    ]


_HOLDERS_TRACED, _TRIES = 3, 3
# One step finds a line, and the next the length tests around it. Steady growth shows within eight.
_FEWEST_STEPS, _STEADY_STEPS = 2, 8
LEVEL_STEPS = 4
_NO_HOLDER = ""
_LONGEST_LINE = 200
_HAS_F_STRING = re.compile(r"""\b[rR]?[fF][rR]?['"]""")  # whose names are hidden

# Is sent the number of steps that have passed since it was last, which may be none.
Tracing = Generator[None, int, None]


class Observer:
    """Traces the holders and then, if the largest has no line or there is none, a meter."""

    def __init__(
        self,
        searcher: Searcher,
        roots: Callable[[], Mapping[str, object]],
        exclude: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """What is allocated inside `exclude` is left out of the meters."""
        self.lost: list[Holder] = []  # objects that only tracing shows
        self.was_blocked = False  # for a debugger or a coverage tool
        self._searcher, self._roots, self._exclude = searcher, roots, exclude
        self._lines: dict[str, tuple[SourceLine, ...]] = {}  # by the holder's owner
        self._limits: dict[str, int] = {}
        self._in_hooks: set[str] = set()
        self._tries: Counter[object] = Counter()

    @property
    def lines_found(self) -> int:
        return len(self._lines)

    @property
    def unheld_lines(self) -> tuple[SourceLine, ...]:
        """After which the memory stays higher that no holder explains."""
        return () if self.lost else self._lines.get(_NO_HOLDER, ())

    def completed(self, holder: Holder) -> Holder:
        """With what tracing has shown of it."""
        limit, (items, items_per_step) = self._limits.get(holder.owner, 0), holder.length
        holds = limit > 0 and items <= limit + 1 and items_per_step > 0
        return replace(
            holder,
            kept_at=self._lines.get(holder.owner, ()),
            limit=Bound(limit, items, items_per_step) if holds else None,
            traits=(*holder.traits, "hook") if holder.owner in self._in_hooks else holder.traits,
        )

    def trace(
        self, holders: Sequence[Holder], level: QuickMeter | None, *, is_named: bool, every: int = 0
    ) -> Tracing:
        """`level` is the growth, which may come only `every` so many steps."""
        wanted = [holder for holder in holders[:_HOLDERS_TRACED] if self._is_wanted(holder.owner)]
        owner = holders[0].owner if holders and is_named else _NO_HOLDER
        self.was_blocked |= bool(wanted or level) and is_taken()
        if wanted and not is_taken():
            yield from self._trace_holders(wanted, every)
        if level and self._is_wanted(owner, "level") and not is_taken():
            is_cycle = is_named and holders[0].evidence == "unrooted"
            yield from self._trace_level(MeterProbe(level, is_cycle=is_cycle), owner, every)

    def _is_wanted(self, owner: str, how: str = "marks") -> bool:
        self._tries[owner, how] += 1
        return owner not in self._lines and self._tries[owner, how] <= _TRIES

    def _trace_holders(self, holders: list[Holder], every: int) -> Tracing:
        probe = self._searcher.probe(self._roots(), holders)
        if not probe.watched:
            return
        rare = [holder.steps for holder in holders[:1] if not holder.is_steady]
        steps, most = 0, max(_STEADY_STEPS, 2 * every, *rare)
        stacks: dict[str, Stack] = {}
        with Tracer(probe) as tracer:
            while tracer.is_running and steps < most:
                steps += yield
                tracer.end_step()
                for place, stack, limit in probe.found():
                    if stacks.get(place.owner) != stack:
                        stacks[place.owner] = stack
                        self._note(place.owner, stack, tracer)
                    self._limits[place.owner] = limit
                is_enough = len(stacks) == len(probe.watched) or steps >= _STEADY_STEPS
                if steps >= _FEWEST_STEPS and stacks and is_enough:
                    return
                if probe.was_cut_short and not stacks:
                    break
        if probe.was_cut_short and not stacks and self._is_wanted(holders[0].owner):
            yield from self._trace_holders(holders, every)

    def _trace_level(self, probe: MeterProbe, owner: str, every: int) -> Tracing:
        with Tracer(probe) as tracer:
            while tracer.is_running and probe.steps < max(_STEADY_STEPS, every):
                tracer.only_inside = probe.found
                steps = yield
                tracer.end_step()
                if tracer.is_running and steps:
                    probe.end_steps(steps)
                if probe.found != tracer.only_inside:
                    self._note(owner, probe.found, tracer)
        if owner == _NO_HOLDER and probe.lost:
            self.lost = probe.lost
            self._note(owner, probe.found, tracer)

    def _note(self, owner: str, stack: Stack, tracer: Tracer) -> None:
        with self._exclude():
            self._lines[owner] = _source_lines(stack, tracer.codes)
            if any(_calls_a_hook(tracer.codes[code], abs(line)) for code, line in stack[:-1]):
                self._in_hooks.add(owner)


def _calls_a_hook(code: CodeType, line: int) -> bool:
    is_torchs = code.co_filename.endswith(os.path.join("nn", "modules", "module.py"))  # noqa: PTH118
    return is_torchs and any(
        "hook" in instruction.argrepr.split(", ") for instruction in instructions_on(code, line)
    )


def _source_lines(stack: Stack, codes: Mapping[int, CodeType]) -> tuple[SourceLine, ...]:
    """The innermost line, then the library that called torch or Python there, then the user."""
    frames = [(codes[code], abs(line)) for code, line in reversed(stack)]
    chosen = frames[:1]
    for code, line in frames[1:]:
        file, last = code.co_filename, chosen[-1][0].co_filename
        if is_user_file(last):
            break
        is_librarys_call = is_general_file(last) and not is_general_file(file)
        if is_librarys_call or (is_user_file(file) and file != "<string>"):
            chosen.append((code, line))
    return tuple(SourceLine(_file_name(code), line, _text(code, line)) for code, line in chosen)


def _file_name(code: CodeType) -> str:
    """A notebook's cell has a made-up file, and is known to its user by its number."""
    shell = loaded_namespace("IPython.core.getipython").get("get_ipython", lambda: None)()
    cell = getattr(shell and shell.compile, "format_code_name", lambda _: None)(code.co_filename)
    return " ".join(cell) if cell else code.co_filename


def _text(code: CodeType, line: int) -> str:
    """Nothing if the file has been edited since it was loaded, and so has other names there."""
    text = "".join(shown_lines(code.co_filename, line)[line - 1 : line]).strip()
    names = {
        instruction.argval
        for instruction in instructions_on(code, line)
        if re.fullmatch(r"(LOAD|STORE)_(NAME|GLOBAL|FAST|DEREF|ATTR|METHOD)", instruction.opname)
    }
    # A private name is mangled, and a comprehension's variable may be on another line.
    words = re.findall(r"\w+", text)
    missing = [name for name in names if name.isidentifier() and not name.endswith(tuple(words))]
    return (
        text[:_LONGEST_LINE] if len(missing) <= len(names) / 3 or _HAS_F_STRING.search(text) else ""
    )
