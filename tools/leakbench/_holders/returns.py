"""See a function return, at the last moment at which its variables are alive.

Afterwards a list that it had emptied and one that it kept to its last line look the same.
"""

import sys
import traceback
from collections.abc import Callable
from types import FrameType

from .origin import is_own_file
from .scopes import local_variables


class OnReturn:
    """It takes the place of a frame's trace function, which Python drops before the variables."""

    def __init__(self, frame: FrameType, callback: Callable[[], object]) -> None:
        self._callback, self._caller = callback, _position(frame.f_back)

    def __call__(self, *event: object) -> None:
        """If a debugger starts to trace."""

    def __del__(self, get_frame: Callable[[], FrameType] = sys._getframe) -> None:
        # Otherwise something has kept the frame or replaced this, and the moment is another.
        if self._caller and self._caller == _position(get_frame().f_back):
            self._callback()


def _position(frame: FrameType | None) -> tuple[int, int] | None:
    return (id(frame), frame.f_lasti) if frame else None


def follow_variable(value: object, on_return: Callable[[], object]) -> bool:
    """Call back as the outermost function here that has `value` returns. True if it is a global."""
    frames = [it for it, _ in traceback.walk_stack(sys._getframe(1))]
    frames = [it for it in frames if not is_own_file(it.f_code.co_filename)]
    if any(each is value for frame in frames for each in list(frame.f_globals.values())):
        return True
    owners = [it for it in frames if any(each is value for each in local_variables(it).values())]
    # Python 3.10 frees the variables first.
    if owners and sys.version_info >= (3, 11) and not is_traced(owners[-1]):
        if earlier := owners[-1].f_trace:
            earlier._caller = None  # type: ignore[attr-defined]
        owners[-1].f_trace = OnReturn(owners[-1], on_return)
    return False


def is_traced(frame: FrameType) -> bool:
    return frame.f_trace is not None and type(frame.f_trace) is not OnReturn
