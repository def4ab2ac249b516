"""Bytes in use in malloc, by the count of whichever allocator provides it in this process."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

# PyDLL keeps the GIL, so no other Python thread allocates in the middle of a reading.
libc = ctypes.PyDLL(None)
_SIZE, _POINTER, _TEXT = ctypes.c_size_t, ctypes.c_void_p, ctypes.c_char_p
PROBE_BYTES = 2**22
# glibc keeps this many freed chunks of each small size: 7 until release 2.42, then 16.
_CACHED_CHUNKS = 16


def c_function(name: str, result: Any, *arguments: Any) -> Any:
    """The function with its types set, or None where this process does not have it."""
    try:
        function = libc[name]
    except AttributeError:
        return None
    function.restype, function.argtypes = result, arguments
    return function


class _Mallinfo(ctypes.Structure):
    _fields_ = tuple(
        (name, _SIZE)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


class _ZoneStatistics(ctypes.Structure):
    _fields_ = (
        ("blocks_in_use", ctypes.c_uint),
        *((name, _SIZE) for name in ("size_in_use", "max_size_in_use", "size_allocated")),
    )


_malloc = c_function("malloc", _POINTER, _SIZE)
_free = c_function("free", None, _POINTER)
_malloc_trim = c_function("malloc_trim", ctypes.c_int, _SIZE)
_mallinfo2 = c_function("mallinfo2", _Mallinfo)
_mallctl = c_function("mallctl", ctypes.c_int, _TEXT, _POINTER, _POINTER, _POINTER, _SIZE)
_tc_property = c_function("MallocExtension_GetNumericProperty", ctypes.c_int, _TEXT, _POINTER)
_tc_release = c_function("MallocExtension_ReleaseFreeMemory", None)
_zone_statistics = c_function("malloc_zone_statistics", None, _POINTER, _POINTER)


_free_space = 0


def _glibc_bytes() -> int:
    global _free_space
    info = _mallinfo2()
    _free_space = info.fordblks
    return int(info.uordblks + info.hblkhd)


def _jemalloc_bytes() -> int:
    used, epoch, length = _SIZE(), ctypes.c_uint64(1), _SIZE(ctypes.sizeof(_SIZE))
    _mallctl(b"thread.tcache.flush", None, None, None, 0)  # cached blocks count as in use
    _mallctl(b"epoch", None, None, ctypes.byref(epoch), ctypes.sizeof(epoch))  # adds them up anew
    _mallctl(b"stats.allocated", ctypes.byref(used), ctypes.byref(length), None, 0)
    return used.value


def _tcmalloc_bytes() -> int:
    used = _SIZE()
    _tc_property(b"generic.current_allocated_bytes", ctypes.byref(used))
    return used.value


def _macos_bytes() -> int:
    statistics = _ZoneStatistics()
    _zone_statistics(None, ctypes.byref(statistics))
    return int(statistics.size_in_use)


_COUNTS = {
    "jemalloc": (_mallctl, _jemalloc_bytes),
    "tcmalloc": (_tc_property, _tcmalloc_bytes),
    "glibc": (_mallinfo2, _glibc_bytes),
    "macOS": (_zone_statistics, _macos_bytes),
}


def sees(read: Callable[[], int], allocate: Callable[[], object], size: int) -> bool:
    """Whether `read` rises while `size` bytes from `allocate` are held."""

    def rise() -> int:
        before = read()
        _held = allocate()
        return read() - before

    # Another thread may free as much in the same instant, but not three times running.
    return any(rise() > size / 2 for _ in range(3))


class _Block:
    def __init__(self) -> None:
        self._address = _malloc(PROBE_BYTES)

    def __del__(self) -> None:
        _free(self._address)


@functools.cache
def allocator() -> str | None:
    """The allocator whose count follows malloc here. A library may be loaded and not in use."""
    for name, (function, read) in _COUNTS.items():
        if function and sees(read, _Block, PROBE_BYTES):
            return name
    return None


def malloc_bytes() -> int:
    """CPU tensors, graph nodes and large Python objects. `allocator()` must have found one."""
    return _COUNTS[allocator() or ""][1]()


def free_space() -> int:
    """Between the blocks in use, as of the last `malloc_bytes`. 0 but for glibc."""
    return _free_space


def holds_tensors() -> bool:
    """False of a torch with an allocator of its own, as on ARM Linux, where it is mimalloc."""
    # No CPU tensor is made before torch is imported, and looking must not import it.
    storage = getattr(sys.modules.get("torch"), "UntypedStorage", None)
    return bool(allocator()) and (not storage or _sees_storage(storage))


@functools.cache
def _sees_storage(storage: Callable[..., object]) -> bool:
    return sees(malloc_bytes, lambda: storage(PROBE_BYTES, device="cpu"), PROBE_BYTES)


def trim() -> None:
    """Hand malloc's free pages back to the system, where the allocator can."""
    if allocator() == "jemalloc":
        _mallctl(b"arena.4096.purge", None, None, None, 0)  # that number stands for all arenas
    elif allocator() == "tcmalloc":
        _tc_release()
    elif _malloc_trim:
        _malloc_trim(0)


def fill_thread_cache() -> None:
    """glibc caches freed chunks of each of 64 sizes, and counts them as in use.

    Left alone, that cache fills at about 100 B a step. Once full, it can add nothing.
    """
    if allocator() == "glibc":
        for size in range(24, 1033, 16):
            for chunk in [_malloc(size) for _ in range(_CACHED_CHUNKS + 1)]:
                _free(chunk)
