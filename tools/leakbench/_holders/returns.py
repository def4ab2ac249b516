"""See a function return, at the last moment at which its variables are alive.

Afterwards a list that it had emptied and one that it kept to its last line look the same.
"""

import dis
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Literal

from .raw import is_own_file
from .roots import local_variables
from .whole_process import tracked_objects

# Whose variable it is: a module's, a function's, one's that computes a result, or a pool's task's.
Scope = Literal["", "global", "function", "result", "task"]
_POOLS = ("multiprocessing.pool", "concurrent.futures.process", "concurrent.futures.thread")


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


def _job_frames() -> list[FrameType]:
    frames = traceback.walk_stack(sys._getframe(1))
    return [frame for frame, _ in frames if not is_own_file(frame.f_code.co_filename)]


def is_global(value: object) -> bool:
    """Whether a module that is running here has it."""
    return any(each is value for frame in _job_frames() for each in list(frame.f_globals.values()))


def follow_variable(value: object, on_return: Callable[[], object]) -> Scope:
    """Call back as the outermost function here that has `value` returns."""
    if is_global(value):
        return "global"
    frames = _job_frames()
    owners = [
        frame for frame in frames if any(each is value for each in local_variables(frame).values())
    ]
    if not owners:
        return ""
    owner = owners[-1]
    if any(
        frame.f_globals.get("__name__") in _POOLS for frame in frames[frames.index(owner) + 1 :]
    ):
        return "task"
    # Python 3.10 frees the variables first.
    if sys.version_info >= (3, 11) and not is_traced(owner):
        if earlier := owner.f_trace:
            earlier._caller = None  # type: ignore[attr-defined]
        owner.f_trace = OnReturn(owner, on_return)
    return "result" if _result_is_used(owner) else "function"


def _result_is_used(frame: FrameType) -> bool:
    if not (caller := frame.f_back) or frame.f_code.co_name == "main":  # as in sys.exit(main())
        return False
    later = (
        instruction
        for instruction in dis.get_instructions(caller.f_code)
        if instruction.offset > caller.f_lasti
    )
    return next((instruction.opname != "POP_TOP" for instruction in later), False)


def find_object(address: int, class_id: int) -> list[object]:
    """The one with this id, if the collector still tracks one."""
    found = tracked_objects(frozenset([class_id]) - {id(tuple)})
    return [each for each in found if id(each) == address]


def is_traced(frame: FrameType) -> bool:
    return frame.f_trace is not None and type(frame.f_trace) is not OnReturn
