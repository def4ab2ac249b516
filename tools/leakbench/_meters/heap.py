"""Bytes in use on the heap: in whichever malloc the process has, and in Python's small objects."""

import ctypes
import functools
import gc
import re
import sys
from collections.abc import Callable
from typing import Any

from .._base.modules import imported_whole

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
    storage = getattr(imported_whole("torch"), "UntypedStorage", None)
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


_fmemopen = c_function("fmemopen", _POINTER, _POINTER, ctypes.c_size_t, ctypes.c_char_p)
_rewind = c_function("rewind", None, _POINTER)
_ftell = c_function("ftell", ctypes.c_long, _POINTER)
_fflush = c_function("fflush", ctypes.c_int, _POINTER)
_print_blocks = c_function("_PyObject_DebugMallocStats", ctypes.c_int, _POINTER)
_print_free_lists = c_function("_PyObject_DebugTypeStats", None, _POINTER)
_clear_caches = getattr(sys, "_clear_internal_caches", getattr(sys, "_clear_type_cache", tuple))

_ALLOCATED = re.compile(rb"# bytes in allocated blocks *= *([\d,]+)")
_FREE_LIST = re.compile(rb"(\d+) free (?:\d+-sized )?Py(\w+)Objects \* (\d+) bytes")
_GC_HEADER = 16
_FREE_DICT_KEYS = 80
_PROBE_OBJECTS, _PROBE_OBJECT_BYTES = 256, 256


def make_room_for_interned_strings() -> None:
    """Resize CPython's table of interned strings now, and not in the middle of a trace.

    Importing torch leaves it nearly full, and it doubles by 2 MiB at whichever path or attribute
    name happens to be one too many.
    """
    if not allocator():
        return
    before = malloc_bytes()
    for number in range(200_000):
        sys.intern(f"leakbench{number}")
        if number % 1000 == 0 and malloc_bytes() > before + 2**19:
            return


@functools.cache
def _statistics_stream(reader: str) -> tuple[ctypes.Array[ctypes.c_char], int]:
    buffer = ctypes.create_string_buffer(2**14)
    return buffer, _fmemopen(buffer, len(buffer), b"w")


@functools.cache
def _can_borrow_stderr() -> bool:
    # musl's stderr is a constant.
    is_variable = sys.platform == "darwin" or hasattr(libc, "gnu_get_libc_version")
    return is_variable and hasattr(sys, "_debugmallocstats")


def _allocator_statistics(reader: str) -> bytes:
    """What `sys._debugmallocstats()` prints: the only count of these bytes that CPython gives."""
    if not _fmemopen:
        return b""
    buffer, stream = _statistics_stream(reader)
    _rewind(stream)
    if _print_blocks and _print_free_lists:
        _print_blocks(stream)
        _print_free_lists(stream)
    elif _can_borrow_stderr():  # Python 3.13 hides the second function
        stderr = _POINTER.in_dll(libc, "__stderrp" if sys.platform == "darwin" else "stderr")
        original, stderr.value = stderr.value, stream
        try:
            sys._debugmallocstats()
        finally:
            stderr.value = original
    _fflush(stream)
    return ctypes.string_at(buffer, _ftell(stream))


def python_bytes(reader: str = "") -> int:
    """In use by Python's small objects, which live in arenas that malloc does not count.

    The interpreter's method cache and free lists fill for hundreds of steps and would pass for
    a leak, so the first is emptied and the second subtracted. Threads that may read at the same
    time each give a name of their own as `reader`.
    """
    _clear_caches()
    [{"": 0} for _ in range(_FREE_DICT_KEYS)]  # this list goes unreported, so it is kept full
    slice(0)  # and so does the one slice that Python keeps
    statistics = _allocator_statistics(reader)
    allocated = _ALLOCATED.search(statistics)
    total = int(allocated[1].replace(b",", b"")) if allocated else 0  # PYTHONMALLOC=malloc
    for count, kind, size in _FREE_LIST.findall(statistics):
        block = int(size) + (0 if kind in (b"Float", b"DictKeys") else _GC_HEADER)
        total -= int(count) * (-(-block // 16) * 16)
    return total


def heap_bytes(reader: str = "") -> int:
    return malloc_bytes() + python_bytes(reader)


@functools.cache
def can_read_python_bytes() -> bool:
    """Whether small objects show when some are made. On free-threaded Python they do not."""
    return sees(
        heap_bytes if allocator() else python_bytes,
        lambda: [bytes(_PROBE_OBJECT_BYTES) for _ in range(_PROBE_OBJECTS)],
        _PROBE_OBJECTS * _PROBE_OBJECT_BYTES,
    )


def is_whole() -> bool:
    """Whether `heap_bytes` sees tensors, native blocks and Python's objects alike."""
    return holds_tensors() and can_read_python_bytes()


def why_malloc_is_blind() -> str | None:
    """What `heap_bytes` would miss in this process, found by allocating and looking."""
    if not allocator():
        return "malloc gives no count of its bytes (preloaded mimalloc, musl, or glibc before 2.33)"
    if not can_read_python_bytes():
        return "this Python gives no count of its objects' bytes (free-threaded builds do not)"
    return None if is_whole() else "this torch allocates CPU tensors outside malloc"


def cpu_tensor_bytes() -> int:
    """The data of the CPU tensors that Python holds. It takes a pass over all objects."""
    torch = sys.modules["torch"]
    classes = (torch.Tensor, torch.nn.Parameter)  # a subclass could run the user's code
    storages = [
        tensor.untyped_storage()
        for tensor in gc.get_referrers(*classes)
        if type(tensor) in classes and tensor.is_cpu and torch._C._has_storage(tensor)
    ]
    return sum({storage._cdata: storage.nbytes() for storage in storages}.values())
