"""Leave a watched job its signals, and still report before SIGTERM ends it.

Python runs a handler wherever the main thread is, so one that raises would raise inside leakbench.
Each handler is therefore wrapped, and waits until leakbench's code has returned. `signal.signal`
and `signal.getsignal` hide the wrappers: libraries chain to the handler that they find.
"""

import _thread
import ctypes
import faulthandler
import functools
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

Value = TypeVar("Value")

_STUCK_SECONDS = 2  # after which the main thread is taken to be in a native call that hangs
_REPORT_SECONDS = 8  # `docker stop` sends SIGKILL after ten

_set_handler, _get_handler = signal.signal, signal.getsignal
_python = ctypes.PyDLL(None)
_native_handler, _set_native_handler = _python["PyOS_getsig"], _python["PyOS_setsig"]
_native_handler.restype = _set_native_handler.restype = ctypes.c_void_p
_set_native_handler.argtypes = [ctypes.c_int, ctypes.c_void_p]


def start_thread(function: Callable[[], object]) -> None:
    """A thread that takes no signal, and that a job which joins all its threads cannot see."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        _thread.start_new_thread(function, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def undisturbed(action: Callable[[], Value]) -> Value:
    """Call `action`, and only then the handlers of the signals that came meanwhile."""
    try:
        return _shielded(action)
    finally:
        if _waiting and _is_main_thread():
            calls = _waiting.copy()
            _waiting.clear()
            _deliver(calls)


def _shielded(action: Callable[[], Value]) -> Value:
    return action()


def _deliver(calls: list[tuple["_Patient", int]]) -> None:
    if calls:
        handler, number = calls[0]
        try:
            handler(number, sys._getframe())
        finally:
            _deliver(calls[1:])


@dataclass(frozen=True)
class _Patient:
    """A handler that waits while `undisturbed` is on the stack."""

    handler: Callable[[int, FrameType | None], object]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        stack = traceback.walk_stack(sys._getframe())
        if not any(it.f_code is _shielded.__code__ for it, _ in stack):
            self.handler(number, frame)
        elif (self, number) not in _waiting:
            _waiting.append((self, number))


_waiting: list[tuple[_Patient, int]] = []


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


class _Termination:
    """Stands in for SIGTERM's default action: a report, and then that action."""

    def __init__(self, report: Callable[[], object]) -> None:
        self.handler = _Patient(self._handle)
        self._report = report
        self._reading, self.alarm = os.pipe()
        start_thread(self._end_if_stuck)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if _get_handler(number) is self.handler:  # and not called by a handler of the job's
            self._end()

    def _end(self) -> None:
        try:
            self._report()
        finally:
            _die()

    def _end_if_stuck(self) -> None:
        """faulthandler writes to the pipe even while Python's handlers cannot run."""
        if os.read(self._reading, 1):
            time.sleep(_STUCK_SECONDS)
            start_thread(self._end)
            time.sleep(_REPORT_SECONDS)
            _die()


def _die() -> None:
    _set_native_handler(signal.SIGTERM, None)  # signal.signal works in the main thread only
    os.kill(os.getpid(), signal.SIGTERM)


_termination: _Termination | None = None


def stand_guard(report: Callable[[], object]) -> None:
    """From now on, handlers wait for leakbench, and SIGTERM's default action for `report`."""
    global _termination
    if _termination or not _is_main_thread():
        return
    _termination = _Termination(report)
    signal.signal, signal.getsignal = _set, _get
    pythons_own = _pythons_native_handler()
    for number in signal.valid_signals():
        handler, native = _get(number), _native_handler(number)
        # A native library may have put its own handler in the place of the one that Python knows.
        is_default = number == signal.SIGTERM and handler == signal.SIG_DFL and native is None
        if is_default or (callable(handler) and native == pythons_own):
            _set(number, handler)


def _pythons_native_handler() -> int | None:
    """SIGINT is ignored in a background job, so a signal that nobody uses is borrowed to see it."""
    for number in (signal.SIGURG, signal.SIGWINCH, signal.SIGCONT):
        if _native_handler(number) is None:
            _set_handler(number, lambda *_: None)
            native: int = _native_handler(number)
            _set_handler(number, signal.SIG_DFL)
            return native
    return None


@functools.wraps(_set_handler)
def _set(signalnum: int, handler: Any) -> Any:
    is_sigterm = signalnum == signal.SIGTERM
    # A container's first process is not ended by SIGTERM.
    if _termination and is_sigterm and handler == signal.SIG_DFL and os.getpid() != 1:
        handler = _termination.handler
    elif callable(handler) and handler is not signal.default_int_handler:
        handler = handler if isinstance(handler, _Patient) else _Patient(handler)
    previous = _set_handler(signalnum, handler)
    if is_sigterm:
        faulthandler.unregister(signalnum)  # which may put an older handler back
        _set_handler(signalnum, handler)
    if _termination and handler is _termination.handler:
        faulthandler.register(signalnum, _termination.alarm, all_threads=False, chain=True)
    return _unwrapped(previous)


@functools.wraps(_get_handler)
def _get(signalnum: int) -> Any:
    return _unwrapped(_get_handler(signalnum))


def _unwrapped(handler: Any) -> Any:
    if _termination and handler is _termination.handler:
        return signal.SIG_DFL
    return handler.handler if isinstance(handler, _Patient) else handler


# A forked child inherits the stand-in, so SIGTERM is blocked until the child has removed it.
_forking: set[int] = set()


def _before_fork() -> None:
    is_ours = _termination and _get_handler(signal.SIGTERM) is _termination.handler
    if is_ours and signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM}):
        _forking.add(threading.get_ident())


def _after_fork() -> None:
    if threading.get_ident() in _forking:
        _forking.remove(threading.get_ident())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})


def _in_child() -> None:
    global _termination
    inherited, _termination = _termination, None
    _waiting.clear()
    if inherited and _get_handler(signal.SIGTERM) is inherited.handler:
        _set(signal.SIGTERM, signal.SIG_DFL)
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
