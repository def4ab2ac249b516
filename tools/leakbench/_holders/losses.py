"""Find the line that loses memory which no Python object holds, by reading a meter after each line.

It begins with the outermost lines, and then follows the calls of those to blame, and so on.
So a step takes dozens of readings and not thousands: one can take a millisecond.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from types import FrameType
from typing import Any, NamedTuple

from .._base.units import KIB
from .._base.unpatched import thread
from .._meters import heap, process
from .._meters.table import METERS, Resource
from .blame import REPEATS, Cell, Evidence, adding_line, losing_lines
from .holder import Holder
from .lifetimes import Lifetimes
from .paths import UNROOTED_PREFIX
from .roots import RESUMABLE, bytes_added_to, instructions_on, names_on
from .source import libraries_used, package_of
from .tracing import CALL, LINE, RETURN, WAITS, Line, Stack, Tracer, traced_lines

# malloc and Python keep freed blocks for the next use, so a small loss shows only when those run
# out, on whichever line comes then. Below this much a step, a slower reading sees through that.
_CACHED_BYTES = 64 * KIB
# Some kernels add a process's new pages to its count only 32 at a time.
_PAGES_AT_ONCE = 128 * KIB
_NEGLIGIBLE = 0.05  # a part of the heap with less of the growth only adds time and noise
_LEAST_SHOWN = 0.1  # of the growth must show while it is traced. A traced second has fewer steps.


@dataclass(frozen=True)
class QuickMeter:
    """A meter that is quick enough to read after each line, and what it gains a step."""

    read: Callable[[], int | None]
    per_step: float
    steps: int = 1  # in which a gain is sure to show
    on_host: bool | None = None  # where the tensors are that it reads; None if it reads none
    python: bool = False  # it reads Python's small objects

    @classmethod
    def of(
        cls, meter: str, per_step: float, every: int, python_share: float | None
    ) -> "QuickMeter | None":
        """The growth comes `every` so many steps, and has that share in Python's small objects."""
        row = METERS[meter]
        steps = max(every, 1)
        if per_step <= 0 or row.is_slow or row.is_count:
            return None
        if row.is_outside_heap:
            steps = max(steps, round(_PAGES_AT_ONCE / per_step))
            return cls(_pages_outside_the_heap, per_step, steps) if meter == "unexplained" else None
        share = 1 if meter == "python_heap" else python_share if meter == "heap" else 0
        if share is not None and share > 1 - _NEGLIGIBLE:
            return cls(_python_bytes, per_step, steps, python=True)
        if meter in ("heap", "malloc"):
            python = share is None or share > _NEGLIGIBLE
            read = partial(_heap_bytes, is_exact=per_step * steps < _CACHED_BYTES, python=python)
            return cls(read, per_step, steps, on_host=True, python=python)
        return cls(row.read, per_step, steps, row.uses_up is Resource.MEMORY) if row.read else None


def _python_bytes() -> int:
    return heap.python_bytes(reader=str(thread.get_ident()))


def _heap_bytes(*, is_exact: bool, python: bool) -> int:
    if is_exact:
        heap.fill_thread_cache()
    return heap.malloc_bytes() + (_python_bytes() if python else 0)


def _pages_outside_the_heap() -> int:
    return process.anonymous_bytes() - heap.malloc_bytes() - heap.free_space()


@dataclass
class _Reading:
    """The meter around the line that a thread is running."""

    start: int = 2**40  # not a small number, which Python would not have to allocate
    end: int = 2**40
    pauses: int = -1  # the tracer's at the start. If they differ, the reading does not count.
    ours: int = 0  # what we have allocated, and that line will free


class _Run(NamedTuple):
    """One thread's time on one line, in one round of steps."""

    round: int
    thread: int
    stack: Stack


class MeterProbe:
    def __init__(self, meter: QuickMeter) -> None:
        self.found: Stack = ()
        self.suspected: set[Stack] = {()}  # the lines whose calls are to be followed
        self.rounds_without_news = 0
        self.lost: list[Holder] = []  # objects that were made on that line, and that nothing has
        self._meter = meter
        self._thread = thread.get_ident()
        self._packages: defaultdict[Line, set[str]] = defaultdict(set)  # that each line calls
        self._lines_read: set[Line] = set()
        self._waiting: set[Line] = set()
        self._lifetimes: Lifetimes[_Run] = Lifetimes(on_host=meter.on_host)
        self._readings: defaultdict[int, _Reading] = defaultdict(_Reading)  # by thread
        self._left_block: dict[int, _Run] = {}  # by frame: the last before a jump backwards
        self._gains: Counter[_Run] = Counter()
        self._nodes: Counter[_Run] = Counter()
        self._seconds: defaultdict[_Run, float] = defaultdict(float)
        self._steps = [0]  # of each round. In the first, tracing itself allocates.
        self._followed = [self.suspected]  # in each round
        self._losers: dict[Stack, float] = {(): 1}  # the innermost so far, with their shares
        self._settled: Stack = ()  # the lines around them all, which need no more readings
        self._leak_per_step = 0.0
        self._seen = 0.0  # the gain of a traced step. The judge's early rate may be far lower.

    def _read(self) -> int:
        return self._meter.read() or 0

    def on_event(self, tracer: Tracer, frame: FrameType, event: int, value: Any) -> None:
        """Read the meter before and after our own work, with as much of our own alive each time."""
        reading = self._readings[thread.get_ident()]
        if reading.pauses == tracer.pauses:
            reading.end = self._read()
        if self._enter(tracer, frame, event, value):
            reading.pauses = tracer.pauses
            reading.start = self._read()
        else:
            reading.pauses = -1

    def _enter(self, tracer: Tracer, frame: FrameType, event: int, value: Any) -> bool:
        """Enter the line that has just run, and return True if the next one is to be read."""
        stack = tracer.stack(frame, event)
        run = self._end_run(tracer, stack)
        nodes = self._lifetimes.note(frame, value, self._maker(frame, event, run))
        if tracer.is_step(frame, event) and not frame.f_code.co_flags & RESUMABLE:
            self._lifetimes.note_variables(frame, run, is_last=event == RETURN)
        if run:
            self._nodes[run] += nodes
            self._seconds[run] += tracer.seconds_on_line()
        if event == LINE:
            self._before_line(frame, tracer)
        elif event == CALL and stack:
            self._packages[stack[-1]] |= package_of(frame)
        elif event == RETURN and self._meter.python:
            self._readings[thread.get_ident()].ours = bytes_added_to(frame)
        return _is_within(stack, self._settled)

    def _end_run(self, tracer: Tracer, stack: Stack) -> _Run | None:
        """Enter a line's gain. What was freed there is taken off the line that made it instead."""
        ident = thread.get_ident()
        reading = self._readings[ident]
        run = _Run(len(self._steps) - 1, ident, stack) if reading.pauses == tracer.pauses else None
        freed = list(self._lifetimes.freed_by_the_job())
        if run:
            gain = reading.end - reading.start + reading.ours
            self._gains[run] += gain + sum(size for _, size in freed)
        reading.ours = 0
        for maker, size in freed + self._lifetimes.free_dropped(self._read):
            if maker:
                self._gains[maker] -= size
        return run

    def _maker(self, frame: FrameType, event: int, run: _Run | None) -> _Run | None:
        """Return the run that made what is new. A value that leaves a `with` block is seen late."""
        if event == LINE and run and run.stack and (frame.f_lineno or 0) < run.stack[-1][1]:
            self._left_block[id(frame)] = run
        left = self._left_block.pop(id(frame), None) if event == RETURN else None
        if not left:
            return run
        instructions = instructions_on(frame.f_code, frame.f_lineno)
        return left if any("WITH" in each.opname for each in instructions) else run

    def _before_line(self, frame: FrameType, tracer: Tracer) -> None:
        if "resize" in frame.f_code.co_names and "resize" in names_on(frame.f_code, frame.f_lineno):
            self._lifetimes.drop_arrays()
        if (line := (id(frame.f_code), frame.f_lineno)) not in self._lines_read:
            self._lines_read.add(line)
            if names_on(frame.f_code, frame.f_lineno) & WAITS:
                self._waiting.add(line)
            self._packages[id(frame.f_code), tracer.line_number(frame)] |= libraries_used(frame)

    @property
    def package(self) -> str:
        """The package that the line calls, if it calls no other, nor the user's own code."""
        packages = self._packages[self.found[-1]] if self.found else set()
        return next(iter(packages)) if len(packages) == 1 else ""

    def end_steps(self, tracer: Tracer, count: int) -> None:
        """Call between steps. After each round of them, follow the blamed lines further in."""
        self._readings[thread.get_ident()].end = self._read()
        self._end_run(tracer, ())  # the step's variables were freed after its last event
        self._readings[thread.get_ident()].pauses = -1
        self._steps[-1] += count
        if self._steps[-1] < (self._meter.steps if self._steps[1:] else 1):
            return
        self._waiting |= tracer.waiting_lines
        self._find_lines()
        self._steps.append(0)
        self._followed.append(self.suspected)

    def _find_lines(self) -> None:
        rounds = range(1, len(self._steps) - 1)  # what the latest made may not have been freed yet
        if not self._losers.keys() - {()}:
            self._leak_per_step = self._leak_seen(rounds)
        before = self._losers
        self._losers = self._innermost(before, rounds, REPEATS)
        suspects = map(traced_lines, self._innermost(self._losers, rounds, 1))
        self.suspected = {each[:depth] for each in suspects for depth in range(len(each) + 1)}
        self.rounds_without_news = 0 if self._losers != before else self.rounds_without_news + 1
        if self._losers != before:
            # Several calls may lead to one line.
            seen = {
                each: Evidence(share, steps={0}) for each, share in self._losers.items() if each
            }
            self.found = adding_line(seen, 1, {}, 1)
            self.lost = []
            self._settled = _common_start(traced_lines(each)[:-1] for each in self._losers)
        if self._losers != before or self.rounds_without_news == REPEATS + 2:
            self._name_the_lost()

    def _innermost(
        self, losers: Mapping[Stack, float], rounds: range, repeats: int
    ) -> dict[Stack, float]:
        """Follow these lines' shares of the growth into their calls, as far as is certain."""
        innermost: dict[Stack, float] = {}
        for outer, share in losers.items():
            inner = self._lines_inside(outer, share, rounds, repeats)
            shares = {stack: share * part for stack, part in inner.items()}
            innermost |= self._innermost(shares, rounds, repeats) or {outer: share}
        return innermost

    def _lines_inside(
        self, outer: Stack, share: float, rounds: range, repeats: int
    ) -> dict[Stack, float]:
        """Return the lines to blame among those that `outer` has called, with their parts."""
        prefix = traced_lines(outer)
        followed = {number for number in rounds if prefix in self._followed[number]}
        leak = share * self._leak_per_step * sum(self._steps[number] for number in followed)
        if not leak:
            return {}
        runs = [run for run in list(self._gains) if run.round in followed]
        runs = [run for run in runs if _is_within(run.stack, prefix)]
        lines = losing_lines(self._cells(runs, len(prefix)), leak, repeats)
        is_inside = all(len(traced_lines(line)) > len(prefix) for line in lines)
        return lines if is_inside and 2 * sum(lines.values()) > 1 else {}

    def _leak_seen(self, rounds: range) -> float:
        """Return the loop's growth a step, or as much of it as went on while it was traced."""
        by_thread: Counter[int] = Counter()
        for run, gain in list(self._gains.items()):
            if run.round in rounds and run.stack:  # or it is a test runner's
                by_thread[run.thread] += gain
        seen = max(by_thread.values(), default=0) / max(sum(self._steps[1 : rounds.stop]), 1)
        self._seen = seen
        expected = self._meter.per_step
        if seen < _LEAST_SHOWN * expected:
            return 0
        return expected if 2 * seen > expected else seen

    def _cells(self, runs: list[_Run], depth: int) -> list[Cell]:
        """Add up the runs by their line at one depth. The calling line's own work is a cell too."""
        groups: defaultdict[tuple[int, Stack], list[_Run]] = defaultdict(list)
        for run in runs:
            if lines := traced_lines(run.stack)[: depth + 1]:
                groups[run.thread, lines].append(run)
        cells = []
        for (ident, lines), group in groups.items():
            by_round: Counter[int] = Counter()
            for run in group:
                by_round[run.round] += self._gains[run]
            evidence = Evidence(
                gain=by_round.total(),
                seconds=sum(self._seconds[run] for run in group),
                steps={number for number, gain in by_round.items() if gain > 0},
            )
            stack = group[0].stack
            stack = stack[: len(stack) - len(traced_lines(stack)) + len(lines)]
            nodes = sum(self._nodes[run] for run in group) if self._meter.on_host else 0
            waited = sum(self._gains[run] for run in group if run.stack[-1] in self._waiting)
            waits = stack[-1] in self._waiting or 2 * waited > abs(evidence.gain)
            cells.append(Cell(ident, stack, evidence, nodes, waits, ident == self._thread))
        return cells

    def _name_the_lost(self) -> None:
        """Look for strings and arrays that live though nothing has them, and are the growth."""
        # What a buffer has would count too, but its line is not the one that was found.
        found = traced_lines(self.found)
        settled = range(1, len(self._steps) - 1)
        by_origin: defaultdict[tuple[type, Stack], list[tuple[int, int]]] = defaultdict(list)
        for run, cls, size in self._lifetimes.unreferenced():
            if run.round in settled and found and _is_within(run.stack, found):
                by_origin[cls, run.stack].append((run.round, size))
        for (cls, stack), lost in by_origin.items():
            rounds = {number for number, _ in lost}
            steps = sum(self._steps[number] for number in rounds)
            size = sum(size for _, size in lost)
            leak = self._leak_per_step * steps
            if len(rounds) >= REPEATS and leak / 2 <= size <= 2 * max(leak, self._seen * steps):
                path = f"{UNROOTED_PREFIX}{cls.__name__}>"
                holder = Holder(path, steps, ((len(lost), "object"),), size, "unrooted")
                self.lost = [replace(holder, most_bytes_per_step=size / steps)]
                self.found = stack

    def release(self) -> None:
        self._lifetimes.release()


def _common_start(stacks: Iterable[Stack]) -> Stack:
    levels = takewhile(lambda lines: len(set(lines)) == 1, zip(*stacks, strict=False))
    return tuple(lines[0] for lines in levels)


def _is_within(stack: Stack, prefix: Stack) -> bool:
    return traced_lines(stack)[: len(prefix)] == prefix
