"""Keeping leakbench's work from changing a job: its signal handlers and its garbage collector.

Python runs a signal handler wherever the main thread is, so one that raises can raise inside
leakbench. Its exception belongs to the job, and no `except` of ours may swallow it.
"""

import gc
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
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


_NEVER = 2**30 + 1
_thresholds: list[int] = []  # the job's, while there is a pause


@contextmanager
def collector_paused() -> Iterator[None]:
    """By its threshold: after `gc.disable()` there is no telling whether the job called it too."""
    threshold = gc.get_threshold()[0]
    if threshold == _NEVER:
        yield
        return
    try:
        _thresholds.append(threshold)
        gc.set_threshold(_NEVER)
        yield
    finally:
        _resume()


def _resume() -> None:
    if _thresholds and gc.get_threshold()[0] == _NEVER:  # or the job has set its own meanwhile
        gc.set_threshold(_thresholds[-1])
    _thresholds.clear()


# The thread that would end the pause does not exist in a child.
os.register_at_fork(after_in_child=_resume)


def collect(generation: int = 2) -> int:
    """`gc.collect`. A signal that comes meanwhile is handled in a finalizer, which cannot raise."""
    plain_hook = sys.unraisablehook
    raised: list[BaseException] = []

    def hook(ignored: Any) -> None:
        if any(_is_handler(frame) for frame, _ in traceback.walk_tb(ignored.exc_traceback)):
            raised.append(ignored.exc_value)
        else:
            plain_hook(ignored)

    sys.unraisablehook = hook
    try:
        objects = gc.collect(generation)
    finally:
        sys.unraisablehook = plain_hook
    if raised:
        raise raised.pop()
    return objects


def collector_runs() -> bool:
    return gc.isenabled() and gc.get_threshold()[0] > 0
