"""What the job's main thread is doing, as the watcher's thread can see it."""

import sys
import traceback
from types import FrameType

from ..._base.unpatched import thread, time
from ..._holders.moments import COMPILER_MODULES
from ..._holders.raw import is_user_file
from ..._meters.process import HAS_PROC

_IN_A_STEP = ("_call_impl", "_engine_run_backward")  # torch's functions
_IDLE_BYTES = 1024


class MainThread:
    """The thread that makes this object."""

    def __init__(self) -> None:
        self._ident = thread.get_ident()
        self._clock = time.pthread_getcpuclockid(self._ident) if HAS_PROC else None
        self._cpu_seconds = 0.0
        self._bytes_in_use = 0

    def is_inside_a_step(self) -> bool:
        """Return True during a forward or backward pass."""
        return any(frame.f_code.co_name in _IN_A_STEP for frame in self._frames())

    def is_setting_up(self) -> bool:
        """Return True while a library is imported or a model compiled, which grows for long."""
        for frame in self._frames():
            module = frame.f_globals.get("__name__")
            code = frame.f_code
            is_imported = code.co_name == "<module>" and module != "__main__"
            if module in COMPILER_MODULES or (is_imported and not is_user_file(code.co_filename)):
                return True
        return False

    def has_rested(self, bytes_in_use: int) -> bool:
        """Return True if it has not run since the last call, and no other thread has allocated."""
        if self._clock is None:
            return False
        cpu_seconds = time.clock_gettime(self._clock)
        is_level = abs(bytes_in_use - self._bytes_in_use) < _IDLE_BYTES
        has_rested = cpu_seconds == self._cpu_seconds and is_level
        self._cpu_seconds = cpu_seconds
        self._bytes_in_use = bytes_in_use
        return has_rested

    def _frames(self) -> list[FrameType]:
        top = sys._current_frames().get(self._ident)
        return [frame for frame, _ in traceback.walk_stack(top)] if top else []
