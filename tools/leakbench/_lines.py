"""How much memory each source line needs and keeps, from one run under a trace function."""

import gc
import os
import sys
from array import array
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ._base.text import shown_lines
from ._meters import cuda
from ._meters.errors import READ_ERRORS
from ._meters.heap import is_whole, malloc_bytes, python_bytes, why_malloc_is_blind


@dataclass(frozen=True)
class LineMemory:
    """A line's figures include the functions that it calls."""

    file: str
    function: str
    line: int
    source: str
    hits: int
    # On the host's heap: the highest use above the level at the line's start, over all hits.
    # None where the heap cannot be read.
    peak_bytes: int | None
    # On the host's heap: allocated less freed, summed over all hits.
    kept_bytes: int | None
    # The same on CUDA. None when that was not watched.
    cuda_peak_bytes: int | None = None
    cuda_kept_bytes: int | None = None


def can_read_cuda() -> bool:
    try:
        return cuda.is_counting()
    except READ_ERRORS:
        return False


class CudaUse(NamedTuple):
    """Bytes over all GPUs, in the stretch of the program between two lines."""

    level: int = 0  # allocated at its end
    highest: int = 0


class CudaCounter:
    """torch's own peak is the user's, so it is read and never reset."""

    def __init__(self) -> None:
        self._highest = 0
        self._torch_peak = cuda.total("allocated_bytes", "peak")

    def sample(self) -> None:
        self._highest = max(self._highest, cuda.total("allocated_bytes"))

    def take(self) -> CudaUse:
        level, peak = cuda.total("allocated_bytes"), cuda.total("allocated_bytes", "peak")
        highest = max(self._highest, level)
        # A new peak also shows an operator's scratch memory. Peaks of several GPUs do not add up.
        if peak > self._torch_peak and len(cuda.gpus_in_use()) == 1:
            highest = max(highest, peak)
        self._highest, self._torch_peak = level, peak
        return CudaUse(level, highest)


_MALLOC, _PYTHON, _MALLOC_AT_RESUME, _PYTHON_AT_RESUME, _LEVEL, _HIGHEST = range(6)


class HeapCounter:
    """Adds up only what changes between `resume` and the next `pause`."""

    def __init__(self, *, reads_heap: bool) -> None:
        # `int()` is 0, for a profile of CUDA alone.
        self._malloc: Callable[[], int] = malloc_bytes if reads_heap else int
        self._python: Callable[[], int] = python_bytes if reads_heap else int
        # In an array, because a Python int is itself an allocation.
        self._state = array("q", [0] * 6)

    @property
    def level(self) -> int:
        return self._state[_LEVEL]

    @property
    def highest(self) -> int:
        """The highest level in the stretch that has just been paused."""
        return self._state[_HIGHEST]

    def resume(self) -> None:
        self._state[_HIGHEST] = self._state[_LEVEL]
        self._state[_PYTHON_AT_RESUME] = self._python()
        self._state[_MALLOC_AT_RESUME] = self._malloc()

    def pause(self) -> None:
        state = self._state
        state[_MALLOC] = self._malloc()
        state[_PYTHON] = self._python()
        state[_LEVEL] += state[_MALLOC] - state[_MALLOC_AT_RESUME]
        state[_LEVEL] += state[_PYTHON] - state[_PYTHON_AT_RESUME]
        state[_HIGHEST] = max(state[_HIGHEST], state[_LEVEL])

    def sample(self) -> None:
        """Look for a peak. Tensors come from malloc, and the other reading is far slower."""
        state = self._state
        level = self._malloc() - state[_MALLOC_AT_RESUME] + state[_LEVEL]
        state[_HIGHEST] = max(state[_HIGHEST], level)


class Line(NamedTuple):
    file: str
    number: int
    function: str


@dataclass(slots=True)
class _Totals:
    hits: int = 0
    peak: int = 0
    kept: int = 0
    cuda_peak: int = 0
    cuda_kept: int = 0


class LineTotals:
    def __init__(self) -> None:
        self._totals: dict[Line, _Totals] = {}
        # For each profiled frame on the stack: its running line, and the levels at its start.
        self._running: list[tuple[Line, int, int] | None] = []
        self._level = self._cuda_level = 0

    def advance(self, level: int, highest: int, cuda: CudaUse) -> None:
        """Charge a stretch of the program to every running line, callers included."""
        charged = set()
        for line, start, cuda_start in filter(None, self._running):
            if line not in charged:  # a recursive call runs one line in several frames
                charged.add(line)
                totals = self._totals[line]
                totals.kept += level - self._level
                totals.peak = max(totals.peak, highest - start)
                totals.cuda_kept += cuda.level - self._cuda_level
                totals.cuda_peak = max(totals.cuda_peak, cuda.highest - cuda_start)
        self._level, self._cuda_level = level, cuda.level

    def enter_frame(self, line: Line) -> None:
        """A generator goes on in the middle of a line that has run, which is not a new hit."""
        self._running.append(
            (line, self._level, self._cuda_level) if line in self._totals else None
        )

    def start_line(self, line: Line) -> None:
        self._totals.setdefault(line, _Totals()).hits += 1
        self._running[-1] = line, self._level, self._cuda_level

    def leave_frame(self) -> None:
        self._running.pop()

    def rows(self, *, heap: bool, cuda: bool) -> list[LineMemory]:
        """Each function's lines together, in the order of the source."""
        first_line: dict[tuple[str, str], int] = {}
        for line in sorted(self._totals):
            first_line.setdefault((line.file, line.function), line.number)
        sources = {file: shown_lines(file) for file in {line.file for line in self._totals}}
        return [
            LineMemory(
                file=Path(line.file).name,
                function=line.function,
                line=line.number,
                source="".join(sources[line.file][line.number - 1 : line.number]),
                hits=totals.hits,
                peak_bytes=totals.peak if heap else None,
                kept_bytes=totals.kept if heap else None,
                cuda_peak_bytes=totals.cuda_peak if cuda else None,
                cuda_kept_bytes=totals.cuda_kept if cuda else None,
            )
            for line, totals in sorted(
                self._totals.items(),
                key=lambda item: (
                    item[0].file,
                    first_line[item[0].file, item[0].function],
                    item[0].function,
                    item[0].number,
                ),
            )
        ]


class _LineTracer:
    def __init__(
        self,
        files: Collection[str],
        overhead: Collection[CodeType],
        counter: HeapCounter,
        cuda: CudaCounter | None,
    ) -> None:
        """`overhead` is code that runs only because of the profiler; it is charged to no line."""
        self.counter, self.totals = counter, LineTotals()
        self._files = {os.path.realpath(file) for file in files}
        self._overhead = set(map(id, overhead))
        self._cuda = cuda
        self._is_profiled: dict[str, bool] = {}
        self._in_overhead = False
        # Bound once: a new method object for each frame would show in the figures.
        self._line_hook, self._overhead_hook = self._on_event, self._on_overhead_event

    def after_operator(self, *_: object) -> None:
        self.counter.sample()
        if self._cuda:
            self._cuda.sample()

    def on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        if self._in_overhead:
            return None
        if id(frame.f_code) in self._overhead:
            self._in_overhead = True
            self._on_event(frame, "overhead", None)
            return self._overhead_hook
        if frame.f_code.co_filename not in self._is_profiled:
            self._on_event(frame, "new file", None)
        if self._is_profiled[frame.f_code.co_filename]:
            return self._on_event(frame, event, arg)
        return None

    def _on_event(self, frame: FrameType, event: str, arg: Any) -> Any:
        # What a collection freed while the counter is paused would be credited to no line.
        was_enabled = gc.isenabled()
        gc.disable()
        self.counter.pause()
        self._record(frame, event)
        self.counter.resume()
        if was_enabled:
            gc.enable()
        if event != "return":
            return self._line_hook
        frame.f_trace = None  # or a paused generator would keep this tracer
        return None

    def _on_overhead_event(self, frame: FrameType, event: str, arg: Any) -> Any:
        if event == "return":
            self.counter.resume()  # with no pause before it, so all since the call is dropped
            self._in_overhead = False
        return self._overhead_hook

    def _record(self, frame: FrameType, event: str) -> None:
        on_cuda = self._cuda.take() if self._cuda else CudaUse()
        self.totals.advance(self.counter.level, self.counter.highest, on_cuda)
        code = frame.f_code
        line = Line(code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name)
        if event == "call":
            self.totals.enter_frame(line)
        elif event == "line":
            self.totals.start_line(line)
        elif event == "return":
            self.totals.leave_frame()
        elif event == "new file":
            self._is_profiled[line.file] = os.path.realpath(line.file) in self._files


def why_no_lines() -> str | None:
    """A table needs the heap, or else CUDA's allocator."""
    return None if can_read_cuda() else why_malloc_is_blind()


def profile_lines(
    action: Callable[[], object], files: Collection[str], *, cuda: bool = False
) -> list[LineMemory]:
    """Peak and kept bytes for each line of `files` that `action` runs in this thread."""
    import torch

    from ._meters.operators import AfterEachOperator

    if isinstance(files, str):
        raise TypeError("files must be a collection of paths, not one path")
    if reason := why_no_lines():
        raise RuntimeError(f"cannot measure lines: {reason}")
    if cuda and not torch.cuda.is_available():
        raise RuntimeError("cannot measure lines on CUDA: torch sees no GPU")

    heap, cuda = is_whole(), cuda and can_read_cuda()
    tracer = _LineTracer(
        files, _operator_builders(), HeapCounter(reads_heap=heap), CudaCounter() if cuda else None
    )
    previous = sys.gettrace()
    with AfterEachOperator(tracer.after_operator):
        torch.empty(0, device="cpu")  # the hook's first use imports much of torch
        gc.collect()  # or that import's garbage would be freed during some line
        tracer.counter.resume()
        sys.settrace(tracer.on_call)
        try:
            action()
        finally:
            sys.settrace(previous)
    return tracer.totals.rows(heap=heap, cuda=cuda)


def _operator_builders() -> list[CodeType]:
    """The hook makes torch build and keep an object for each new operator, in this code.

    Should torch move it, a line is charged a few KiB for each operator that it is first to use.
    """
    operators = sys.modules.get("torch._ops")
    owners = (getattr(operators, name, None) for name in ("_OpNamespace", "OpOverloadPacket"))
    builders = (getattr(owner, "__getattr__", None) for owner in owners)
    return [builder.__code__ for builder in builders if builder and hasattr(builder, "__code__")]
