"""Telling the job's exceptions from ours.

Python runs a signal handler wherever the main thread is, so one that raises can raise inside
leakbench. Its exception belongs to the job, and no `except` of ours may swallow it.
"""

import signal
import traceback
from types import FrameType, TracebackType
from typing import Any


def reraise_if_from_handler(error: BaseException) -> None:
    """Call first in each `except` that can run in a job."""
    if any(_is_handler(frame) for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


def _is_handler(frame: FrameType) -> bool:
    """A handler is passed the frame that it interrupts. One that drops it is known by its code."""
    if str(frame.f_globals.get("__name__")).startswith("leakbench."):
        return False
    arguments = list(frame.f_locals.values())
    arguments += [item for value in arguments if type(value) is tuple for item in value]
    if frame.f_back is not None and any(value is frame.f_back for value in arguments):
        return True
    installed = map(signal.getsignal, signal.valid_signals())
    return any(getattr(handler, "__code__", None) is frame.f_code for handler in installed)


class suppress:
    """`contextlib.suppress`, except for what a signal handler raises."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, entry: TracebackType | None) -> bool:
        if kind is None or not issubclass(kind, self._kinds):
            return False
        return not any(_is_handler(frame) for frame, _ in traceback.walk_tb(entry))
