"""The trace function: at each line it stops the counter, charges the last line, and restarts it."""

import gc
import os
from collections.abc import Collection
from types import CodeType, FrameType
from typing import Any

from .cuda import CudaCounter, CudaUse
from .gauge import HeapCounter
from .ledger import Line, LineTotals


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

    def after_operator(self) -> None:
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
