"""Use the garbage collector without the job noticing."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, compress, starmap
from typing import Any

# One entry for each search that has switched the collector off.
_pauses: list[None] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keep the search's own allocations from starting a collection that frees the evidence."""
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        del _pauses[-1:]


def _resume_in_child() -> None:
    """The thread that would have switched it back on does not exist there."""
    if _pauses:
        _pauses.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)


def tracked_objects(class_ids: frozenset[int]) -> list[Any]:
    """The instances of these classes that the collector tracks. `tuple` must not be one of them.

    Another thread may be halfway through building a tuple, and fails with SystemError if anything
    else refers to it. So all objects are listed, filtered and let go of within one call into C.
    """
    everything: list[Any] = []
    fill = map(everything.extend, starmap(gc.get_objects, [()]))
    wanted = compress(everything, map(class_ids.__contains__, map(id, map(type, everything))))
    empty = starmap(everything.clear, [()])
    found = list(chain(filter(None, fill), wanted, filter(None, empty)))
    # The list existed while the objects were listed, so it may contain itself.
    others = [it for it in found if it is not found]
    found.clear()
    return others
