"""Bytes in use on the heap: malloc, and Python's allocator for small objects."""

import ctypes
import functools
import gc
import re
import sys

from . import malloc
from .malloc import c_function, malloc_bytes

_POINTER = ctypes.c_void_p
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
    if not malloc.allocator():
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
    is_variable = sys.platform == "darwin" or hasattr(malloc.libc, "gnu_get_libc_version")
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
        stderr = _POINTER.in_dll(malloc.libc, "__stderrp" if sys.platform == "darwin" else "stderr")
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
    return malloc.sees(
        heap_bytes if malloc.allocator() else python_bytes,
        lambda: [bytes(_PROBE_OBJECT_BYTES) for _ in range(_PROBE_OBJECTS)],
        _PROBE_OBJECTS * _PROBE_OBJECT_BYTES,
    )


def is_whole() -> bool:
    """Whether `heap_bytes` sees tensors, native blocks and Python's objects alike."""
    return malloc.holds_tensors() and can_read_python_bytes()


def why_malloc_is_blind() -> str | None:
    """What `heap_bytes` would miss in this process, found by allocating and looking."""
    if not malloc.allocator():
        return "malloc gives no count of its bytes (preloaded mimalloc, musl, or glibc before 2.33)"
    if not can_read_python_bytes():
        return "this Python gives no count of its objects' bytes (free-threaded builds do not)"
    return None if is_whole() else "this torch allocates CPU tensors outside malloc"


def cpu_tensor_bytes() -> int:
    """The data of the CPU tensors that Python holds. It takes a pass over all objects."""
    torch = sys.modules["torch"]
    classes = (torch.Tensor, torch.nn.Parameter)  # a subclass could run the user's code
    storages = [
        it.untyped_storage()
        for it in gc.get_referrers(*classes)
        if type(it) in classes and it.is_cpu and torch._C._has_storage(it)
    ]
    return sum({storage._cdata: storage.nbytes() for storage in storages}.values())
