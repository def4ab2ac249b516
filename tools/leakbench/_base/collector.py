"""Keeping the garbage collector from running because of leakbench's own allocations."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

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


def collector_runs() -> bool:
    return gc.isenabled() and gc.get_threshold()[0] > 0
