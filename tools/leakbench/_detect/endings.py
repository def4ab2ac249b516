"""Reporting before a job dies: of an out-of-memory error or, on Linux, of SIGTERM."""

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import errno
import mmap
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

from .._base.units import MIB
from .._base.unpatched import time
from .._holders.moments import start_thread
from .._holders.tracing import is_paused

RESERVE_BYTES = 64 * MIB  # what the search for a holder may take

# Only some of torch's allocators have an error class of their own.
_MESSAGES = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc|Cannot allocate memory"
    r"|out of memory|_ALLOC(ATION)?_FAILED"  # CUDA, MPS and XPU; cuBLAS, cuDNN and cuFFT
    r"|out of shared memory|(shared memory\(shm\)|file </torch_).*No space left"  # in /dev/shm
)
_XLA_STATUS = "RESOURCE_EXHAUSTED"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed, in this error or in one that led to it."""
    return any(map(_says_so, _chain(error)))


def failing_frames(error: BaseException) -> list[FrameType]:
    """The frames that the error and its causes keep alive, innermost first."""
    frames = [
        frame for cause in _chain(error) for frame, _ in traceback.walk_tb(cause.__traceback__)
    ]
    return list(dict.fromkeys(reversed(frames)))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _says_so(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    message = error.args[0] if error.args and isinstance(error.args[0], str) else ""
    if isinstance(error, RuntimeError) and _MESSAGES.search(message):
        return True
    return isinstance(error, RuntimeError | ValueError) and _XLA_STATUS in message


_reserve: list[mmap.mmap] = []


def set_memory_aside() -> None:
    """Take address space for a report under `ulimit -v`. Untouched, it costs no real memory."""
    if not _reserve:
        with contextlib.suppress(OSError):
            _reserve.append(mmap.mmap(-1, RESERVE_BYTES, flags=mmap.MAP_PRIVATE))


def release_memory() -> None:
    """Give back what was set aside. It allocates nothing, so call it before anything else."""
    _reserve.clear()


_POLL_SECONDS = 0.5
_STUCK_SECONDS = 1.5  # after which the main thread is taken to be in a native call that hangs
_REPORT_SECONDS = 8  # `docker stop` sends SIGKILL after ten
_SA_RESETHAND = 0x80000000
_libc = ctypes.PyDLL(None)


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_char * 128),
        ("flags", ctypes.c_uint),
        ("restorer", ctypes.c_void_p),
    )


def _native_action() -> _Action:
    _libc.sigaction(signal.SIGTERM, None, ctypes.byref(action := _Action()))
    return action


class _Handler(int):
    """It equals SIG_DFL, so the job finds that: many set a handler only if there is none."""

    report: Callable[[], object] | None = None
    pid = flags = 0
    is_waiting = False

    def __call__(self, number: int = 0, frame: FrameType | None = None) -> None:
        self.is_waiting = is_paused()  # in the middle of leakbench's work
        if not self.is_waiting:
            try:
                if self.report and os.getpid() == self.pid:
                    self.report()
            finally:
                _die()


_handler = _Handler(signal.SIG_DFL)


def report_on_sigterm(report: Callable[[], object] | None = None) -> None:
    """Call again without an argument now and then, in case the job has put SIG_DFL back."""
    _handler.report = report or _handler.report
    is_main_thread = threading.get_ident() == threading.main_thread().ident
    # A container's first process is not ended by SIGTERM.
    if sys.platform != "linux" or not is_main_thread or os.getpid() == 1 or not _handler.report:
        return
    is_ours = _signal.getsignal(signal.SIGTERM) is _handler
    if is_ours or _native_action().handler is not None:
        return
    _signal.signal(signal.SIGTERM, _handler)
    # The kernel removes such a handler as the signal comes, which shows even if Python cannot run.
    action = _native_action()
    action.flags = _handler.flags = action.flags | _SA_RESETHAND
    _libc.sigaction(signal.SIGTERM, ctypes.byref(action), None)
    if _handler.pid != os.getpid():
        _handler.pid = os.getpid()
        start_thread(_end_if_stuck)


def end_if_signalled() -> None:
    """Call after leakbench's work."""
    if _handler.is_waiting and not is_paused():
        _handler()


def _has_come() -> bool:
    action = _native_action()
    return action.handler is None and action.flags == _handler.flags


def _end_if_stuck() -> None:
    while not _has_come():
        time.sleep(_POLL_SECONDS)
    time.sleep(_STUCK_SECONDS)
    start_thread(_handler)
    time.sleep(_REPORT_SECONDS)
    _die()


def _die() -> None:
    _libc.signal(signal.SIGTERM, None)  # Python's function works in the main thread only
    os.kill(os.getpid(), signal.SIGTERM)


def _in_child() -> None:
    """Python forgets the signals that a child has had so far."""
    if _signal.getsignal(signal.SIGTERM) is _handler:
        replaced = _Action()
        _libc.sigaction(signal.SIGTERM, ctypes.byref(_Action()), ctypes.byref(replaced))
        _signal.signal(signal.SIGTERM, _signal.SIG_DFL)
        if replaced.handler is None and replaced.flags == _handler.flags:
            _die()
    _handler.report, _handler.is_waiting = None, False


os.register_at_fork(after_in_child=_in_child)
