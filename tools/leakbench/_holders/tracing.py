"""Follow the job's lines on every thread, and tell a probe after each."""

import ctypes
import os
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Collection
from itertools import accumulate, chain, repeat, takewhile
from types import CodeType, FrameType
from typing import Any, Protocol

from .._base.harmless import collector_paused, reraise_if_from_handler
from .._base.unpatched import thread, time
from .moments import hide_from_compiler, own_threads
from .raw import is_own_file, is_user_file, loaded_namespace
from .roots import expression_starts, instructions_on, operands_of

CALL, LINE, RETURN = 0, 2, 3
# The id of each frame's code and its line, outermost first. A line that began before the tracing
# is negative.
Line = tuple[int, int]
Stack = tuple[Line, ...]

# After so many calls in a step, a library's function counts as part of its caller's line. After so
# many steps the count runs on, so that waiting for a rare leak costs little.
_CALLS_FOLLOWED, _STEPS_FOLLOWED = 16, 8
# The processor time that one tracer may cost, and what an event costs that is not followed.
_MOST_SECONDS, _EVENT_SECONDS = 3.0, 1e-6

WAITS = frozenset(("sleep", "wait", "acquire", "select", "poll"))  # as Python's own are called
_THREAD_START = threading.Thread.start.__code__

_python = ctypes.PyDLL(None)
_POINTER = ctypes.c_void_p
_interpreter = ctypes.PYFUNCTYPE(_POINTER)(("PyInterpreterState_Get", _python))
_first_thread = ctypes.PYFUNCTYPE(_POINTER, _POINTER)(("PyInterpreterState_ThreadHead", _python))
_next_thread = ctypes.PYFUNCTYPE(_POINTER, _POINTER, _POINTER)(("PyThreadState_Next", _python))
_paused: set[int] = set()  # the threads that are doing leakbench's work
_running: list["Tracer"] = []


class Probe(Protocol):
    def on_event(self, tracer: "Tracer", frame: FrameType, event: int, value: Any) -> None: ...
    def release(self) -> None: ...


class paused:
    """What this thread does meanwhile is leakbench's own work, and belongs to no line."""

    def __enter__(self) -> None:
        self._is_outermost = not is_paused()
        _paused.add(thread.get_ident())

    def __exit__(self, *error: object) -> None:
        if self._is_outermost:
            for tracer in _running:
                tracer.pauses += 1
            _paused.discard(thread.get_ident())


def is_paused() -> bool:
    return thread.get_ident() in _paused


def is_taken() -> bool:
    """Whether a debugger or a coverage tool is tracing the job."""
    monitoring = getattr(sys, "monitoring", None)  # new in Python 3.12
    tools = [monitoring.DEBUGGER_ID, monitoring.COVERAGE_ID] if monitoring else []
    functions = [sys.gettrace(), threading.gettrace()]
    functions += [frame.f_trace for frame in _all_frames() if frame.f_trace]
    is_set = any(function is not None and type(function) is not Tracer for function in functions)
    return is_set or bool(monitoring and any(map(monitoring.get_tool, tools)))


class Tracer:
    """A trace function at the level of C, which also sees the frames that are already running.

    `sys.settrace` would copy each frame's variables out and back, which can undo another thread's
    change, and a ctypes callback would swallow what a signal handler raises inside it. So Python
    is given `PySequence_SetSlice`, whose arguments fit, and which calls `__setitem__`.
    """

    def __init__(self, probe: Probe, entrances: Collection[str] = ()) -> None:
        """With `entrances`, this thread is followed only from where it enters those files."""
        self._entrances = entrances
        self._thread = thread.get_ident()
        self.is_running = True
        self.steps = 0
        self.waiting_lines: set[Line] = set()  # that have called a function which waits
        self.pauses = 0  # for work of leakbench's, which may have moved any meter
        self.codes: dict[int, CodeType] = {}
        self.only_inside: set[Stack] | None = (
            None  # then all their calls are followed, and no others
        )
        self._calls: Counter[int] = Counter()
        self._probe = probe
        self._seconds = 0.0
        self._failure = ""
        self._starts: dict[int, dict[int, int]] = {}  # by code, as `expression_starts` gives
        self._line_began: dict[int, float] = {}  # by thread
        self._lines: dict[int, int] = {}  # that each followed frame is running
        self._elsewhere: set[int] = set()  # the frames that other lines have called

    def __enter__(self) -> "Tracer":
        stop_all()  # another loop's, which may have ended
        self._line_began = dict.fromkeys(sys._current_frames(), time.perf_counter())
        runners = {id(frame) for frame, _ in traceback.walk_stack(None)} if self._entrances else ()
        for frame in _all_frames():
            if not is_own_file(frame.f_code.co_filename) and id(frame) not in runners:
                self.codes[id(frame.f_code)] = frame.f_code
                self._lines[id(frame)] = -(frame.f_lineno or 0)
        hide_from_compiler(Tracer.__setitem__.__code__)
        hide_from_compiler(Tracer.__call__.__code__)
        _running.append(self)
        threading.settrace(self)
        _trace_all_threads(self)
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def end_step(self) -> None:
        """Raises what went wrong in the step, which could not be raised into the job."""
        if self._failure:
            raise RuntimeError(self._failure)
        self.steps += 1
        if self.steps < _STEPS_FOLLOWED:
            self._calls.clear()

    def __call__(self, frame: FrameType, event: str, value: Any) -> None:
        """As the `sys.settrace` function of a thread that has started since."""
        _trace_this_thread(self if self.is_running else None)

    def __setitem__(self, where: slice, value: Any = None) -> None:
        """An event. The slice is made of the frame's address and the event's number."""
        ident = thread.get_ident()
        if ident in _paused or ident in own_threads:
            return
        if not self.is_running:
            return _trace_this_thread(None)
        try:
            self._on_event(sys._getframe(1), where.stop & 7, value)
            if self._seconds > _MOST_SECONDS:
                self.stop()
        except RecursionError:
            pass  # the job is near its limit, and must still have the frames that are left
        except Exception as error:
            reraise_if_from_handler(error)
            self._failure = traceback.format_exc()
            self.stop()

    __delitem__ = __setitem__  # for an event without a value

    def _on_event(self, frame: FrameType, event: int, value: Any) -> None:
        self._seconds += _EVENT_SECONDS
        may_resize = sys.version_info < (3, 12) and "resize" in frame.f_code.co_names
        if may_resize and event == LINE and _resizes_an_array(frame):
            return self.stop()
        if not (self._follows(frame) if event == CALL else id(frame) in self._lines):
            self._lines.pop(id(frame), None)
            if event == RETURN:
                self._elsewhere.discard(id(frame))
            frame.f_trace_lines = may_resize or event == RETURN  # a generator's is used again
            return
        started = time.thread_time()
        self._probe.on_event(self, frame, event, value)
        self.pauses += bool(_paused)
        if event == RETURN:
            del self._lines[id(frame)]
        else:
            self._lines[id(frame)] = self.line_number(frame)
        self._seconds += time.thread_time() - started
        self._line_began[thread.get_ident()] = time.perf_counter()

    def line_number(self, frame: FrameType) -> int:
        """Return a frame's line. For a meter, the lines of one expression share their results."""
        line = frame.f_lineno or 0
        if self.only_inside is None:
            return line
        if id(frame.f_code) not in self._starts:
            self._starts[id(frame.f_code)] = expression_starts(frame.f_code)
            self.pauses += 1  # for what that has allocated
        return self._starts[id(frame.f_code)].get(line, line)

    def seconds_on_line(self) -> float:
        """Return the time since this thread's last event."""
        now = time.perf_counter()
        return now - self._line_began.get(thread.get_ident(), now)

    def _follows(self, frame: FrameType) -> bool:
        if frame.f_code.co_name in WAITS and (line := self.line(frame, CALL)):
            self.waiting_lines.add(line)
        if id(frame.f_back) in self._elsewhere or not self._is_inside(frame):
            self._elsewhere.add(id(frame))
            return False
        if self._is_before_the_entrance(frame):
            return False
        code = self.codes[id(frame.f_code)] = frame.f_code
        is_often = self._calls[id(code)] >= _CALLS_FOLLOWED and code is not _THREAD_START
        if is_often or is_own_file(code.co_filename):
            return False
        self._calls[id(code)] += self.only_inside is None and not is_user_file(code.co_filename)
        return True

    def _is_before_the_entrance(self, frame: FrameType) -> bool:
        if not self._entrances or thread.get_ident() != self._thread:
            return False
        caller = self.line(frame, CALL)
        return frame.f_code.co_filename not in self._entrances and not (caller and caller[1] > 0)

    def is_step(self, frame: FrameType, event: int) -> bool:
        """Return True for a function that we or a test runner have called, and not the job."""
        is_nested = len(traced_lines(self.stack(frame, event))) > (event != CALL)
        if is_nested or thread.get_ident() != self._thread:
            return False
        caller = frame.f_back
        return bool(self._entrances or (caller and is_own_file(caller.f_code.co_filename)))

    def _is_inside(self, frame: FrameType) -> bool:
        if self.only_inside is None:
            return True
        return traced_lines(self.stack(frame, CALL)) in self.only_inside

    def stack(self, frame: FrameType, event: int) -> Stack:
        """The lines that have been running since the event before this one."""
        innermost, lines = frame.f_back if event == CALL else frame, self._lines
        frames = [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []
        return tuple(
            (id(frame.f_code), lines[id(frame)]) for frame in reversed(frames) if id(frame) in lines
        )

    def line(self, frame: FrameType, event: int) -> Line | None:
        """Return the innermost line of `stack`, which is quicker."""
        each = frame.f_back if event == CALL else frame
        while each is not None and id(each) not in self._lines:
            each = each.f_back
        return None if each is None else (id(each.f_code), self._lines[id(each)])

    def stop(self) -> None:
        if not self.is_running:
            return
        self.is_running = False
        _running.clear()
        self._probe.release()
        for frame in _all_frames():
            frame.f_trace_lines = True
        if threading.gettrace() is self:
            threading.settrace(None)
        if not is_taken():  # otherwise each thread that still has ours drops it at its next event
            _trace_all_threads(None)


def _resizes_an_array(frame: FrameType) -> bool:
    """Before 3.12 a traced method call adds a reference to the array, so NumPy would refuse."""
    resize = getattr(loaded_namespace("numpy").get("ndarray"), "resize", object())
    operands = operands_of(frame, instructions_on(frame.f_code, frame.f_lineno))
    return any(operand is resize for operand in operands)


def traced_lines(stack: Stack) -> Stack:
    return tuple(entry for entry in stack if entry[1] > 0)


def stop_all() -> None:
    for tracer in _running.copy():
        tracer.stop()


def _in_child() -> None:
    stop_all()
    _paused.intersection_update([thread.get_ident()])  # a new thread may get an old one's id


os.register_at_fork(after_in_child=_in_child)


def _all_frames() -> list[FrameType]:
    """But for ours that are running here: a variable that held its own frame would be a cycle."""
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return [frame for stack in stacks for frame, _ in stack if frame.f_globals is not globals()]


def _arguments(tracer: Tracer | None) -> tuple[Any, Any]:
    return (_python.PySequence_SetSlice, ctypes.py_object(tracer)) if tracer else (None, None)


def _trace_this_thread(tracer: Tracer | None) -> None:
    _python.PyEval_SetTrace(*_arguments(tracer))


def _trace_all_threads(tracer: Tracer | None) -> None:
    if sys.version_info >= (3, 12):
        _python.PyEval_SetTraceAllThreads(*_arguments(tracer))
        return
    first = map(_first_thread, [_interpreter()])
    threads = takewhile(bool, accumulate(chain(first, repeat(None)), _next_thread))
    arguments = map(repeat, _arguments(tracer))
    # No Python code runs within this one call, so no thread can end while it is being set.
    with collector_paused():
        list(map(_python._PyEval_SetTrace, map(_POINTER, threads), *arguments))
