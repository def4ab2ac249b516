"""The memory of this process's children, such as a DataLoader's workers.

Seen from outside, a forked worker gains pages for hundreds of steps without keeping anything: it
copies those that it shares with its parent, and malloc wanders through several MiB of free space,
by a path that depends on timing. So a worker that `multiprocessing` forks gives its own count of
the heap, from a thread that sleeps until it is asked.
"""

import _thread
import ctypes
import functools
import mmap
import os
import signal
import time
import weakref
from collections.abc import Callable, Collection
from multiprocessing.util import register_after_fork
from pathlib import Path

from .._base.harmless import collector_paused, suppress
from .._base.units import MIB
from . import cuda, heap, process
from .errors import UnreadableError

_SLOTS = 1024
SECONDS_TO_ANSWER = 0.02  # Python hands the GIL over within 5 ms
_WANDERING = 8 * MIB  # of free space, malloc was seen to touch up to 6 MiB in a worker
# With that, what a new worker copies of torch's own objects. It was seen to come to 16 MiB.
_FIRST_COPIES = 32 * MIB
_READ_AT_ONCE = 4
_last_private: dict[int, int] = {}
# These have no callback: in one, Python would drop what a signal handler of the job's raises.
_readers: list[weakref.ref[object]] = []
_libc = ctypes.CDLL(None)  # which releases the GIL, unlike the heap meter's


# Each gives the children that watch themselves, and their own children.
self_watching: list[Callable[[], Collection[int]]] = []


class _Slot(ctypes.Structure):
    """Shared with a worker. Unlike a pipe, it is no descriptor that the job could close."""

    _fields_ = (
        ("semaphore", ctypes.c_uint64 * 4),
        ("pid", ctypes.c_int64),
        ("answers", ctypes.c_int64),
        ("heap_gained", ctypes.c_int64),
        ("first_heap_pages", ctypes.c_int64),
    )


@functools.cache
def _slots() -> ctypes.Array[_Slot]:
    # Populated now, or each new worker's page would be growth of shared memory.
    flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
    return (_Slot * _SLOTS).from_buffer(mmap.mmap(-1, _SLOTS * ctypes.sizeof(_Slot), flags))


def _slot_of(pid: int) -> _Slot | None:
    slot = _slots()[pid % _SLOTS] if process.HAS_PROC else None
    return slot if slot and slot.pid == pid else None


def follow_forks(reader: object) -> None:
    """Have workers count their heap, if they are forked while `reader` is alive."""
    if process.HAS_PROC:
        _slots()
        if not _readers:
            register_after_fork(follow_forks, _start_answering)
        _readers[:] = [*(each for each in _readers if each() is not None), weakref.ref(reader)]


def _start_answering(_: object) -> None:
    """In a new worker. `multiprocessing` keeps an error here from the job."""
    if all(each() is None for each in _readers):
        return
    pid = os.getpid()
    slot = _slots()[pid % _SLOTS]
    is_taken = slot.pid != pid and Path(f"/proc/{slot.pid}").exists()
    if is_taken or not heap.is_whole():
        return
    _libc.sem_init(slot.semaphore, True, 0)
    # The thread inherits this mask, so that every signal still interrupts the job's own threads.
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    try:
        _thread.start_new_thread(_answer, (slot, heap.heap_bytes(reader="worker")))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    slot.heap_gained = slot.first_heap_pages = 0
    slot.pid = pid


def _answer(slot: _Slot, at_start: int) -> None:
    while _libc.sem_wait(slot.semaphore) == 0:
        with collector_paused():  # or the worker's finalizers could run on this thread
            slot.heap_gained = heap.heap_bytes(reader="worker") - at_start
        slot.answers += 1


def _children() -> tuple[list[int], set[int]]:
    """Those that only this process measures, and those that watch themselves."""
    pids = process.children()
    watched = {pid for known in self_watching for pid in known()} & set(pids) if pids else set()
    theirs = {below for pid in watched for below in process.descendants(pid)}
    return [pid for pid in pids if pid not in watched and pid not in theirs], watched - theirs


def kept_bytes() -> int | None:
    """What the workers' heaps have gained, or the pages of those that give no count."""
    slots = {pid: _slot_of(pid) for pid in _children()[0]}
    _ask([slot for slot in slots.values() if slot])
    kept = [slot.heap_gained if slot else process.private_bytes(pid) for pid, slot in slots.items()]
    return sum(kept) if kept else None


def _ask(slots: list[_Slot]) -> None:
    """A worker that is too busy to answer in time is taken at its last answer."""
    waiting = [(slot, slot.answers) for slot in slots]
    for slot in slots:
        _libc.sem_post(slot.semaphore)
    deadline = time.monotonic() + SECONDS_TO_ANSWER
    while any(slot.answers == before for slot, before in waiting) and time.monotonic() < deadline:
        time.sleep(0.001)


def page_bytes() -> int | None:
    """The workers' own pages, which also show copy-on-write and memory outside malloc.

    None where no worker counts its heap, since `kept_bytes` is then the same figure. Of a worker
    that watches itself the heap is left out, as only it knows what holds that.
    """
    pids, watched = _children()
    slots = [slot for slot in map(_slot_of, watched) if slot]
    if not (slots or any(map(_slot_of, pids))):
        return None
    pages = _private_bytes_in_turn([slot.pid for slot in slots])
    copied = [(slot, pages[slot.pid] - _FIRST_COPIES) for slot in slots]
    _ask([slot for slot, pages in copied if pages > 0])
    beyond_heap = sum(max(pages - max(int(slot.heap_gained), 0), 0) for slot, pages in copied)
    return beyond_heap + sum(process.private_bytes(pid) - _free_space_touched(pid) for pid in pids)


def _private_bytes_in_turn(pids: list[int]) -> dict[int, int]:
    """A reading takes 10 ms, so of dozens of workers most are taken at their last one."""
    known = {pid: _last_private[pid] for pid in _last_private if pid in pids}  # stalest first
    for pid in [*(pid for pid in pids if pid not in known), *known][:_READ_AT_ONCE]:
        known.pop(pid, None)
        known[pid] = process.private_bytes(pid)
    _last_private.clear()
    _last_private.update(known)
    return dict.fromkeys(pids, 0) | known


def gpu_bytes() -> int | None:
    """What the children that only this process measures have on GPUs, if any has something."""
    pids = [pid for pid in _children()[0] if not _slot_of(pid)]  # a fork cannot use its parent's
    try:
        return cuda.driver_bytes(pids) if pids else None
    except UnreadableError:
        if any(map(_has_gpu_context, pids)):
            raise
        return None


def _has_gpu_context(pid: int) -> bool:
    with suppress(OSError):
        return b"/dev/nvidia-uvm" in Path(f"/proc/{pid}/maps").read_bytes()
    return False


def _free_space_touched(pid: int) -> int:
    """The first pages gained in malloc's own area, where the count tells what is in use."""
    if not (slot := _slot_of(pid)):
        return 0
    pages = process.private_heap_bytes(pid)
    slot.first_heap_pages = slot.first_heap_pages or pages
    return min(max(pages - int(slot.first_heap_pages), 0), _WANDERING)
