"""Recognise an error that means that memory ran out, and keep some back for the report."""

import contextlib
import errno
import mmap
import re
import traceback
from collections.abc import Iterator
from types import FrameType

from .._base.units import MIB

RESERVE_BYTES = 64 * MIB  # what the search for a holder may take

# Only some of torch's allocators have an error class of their own.
_MESSAGES = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc|Cannot allocate memory"
    r"|out of memory|_ALLOC(ATION)?_FAILED"  # CUDA, MPS and XPU; cuBLAS, cuDNN and cuFFT
)
_XLA_STATUS = "RESOURCE_EXHAUSTED"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed, in this error or in one that led to it."""
    return any(map(_says_so, _chain(error)))


def failing_frames(error: BaseException) -> list[FrameType]:
    """The frames that the error and its causes keep alive, innermost first."""
    frames = [frame for it in _chain(error) for frame, _ in traceback.walk_tb(it.__traceback__)]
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
