"""The memory of this process's children, such as a DataLoader's workers.

Seen from outside, a forked worker gains pages for hundreds of steps without keeping anything: it
copies those that it shares with its parent, and malloc wanders through several MiB of free space,
by a path that depends on timing. So a worker that `multiprocessing` forks gives its own count of
the heap, from a thread that sleeps until it is asked.
"""

import ctypes
import functools
import mmap
import os
import signal
import sys
import weakref
from pathlib import Path

from .._base.harmless import collector_paused
from .._base.units import MIB
from .._base.unpatched import thread, time
from . import cuda, heap, process
from .errors import UnreadableError

_SLOTS = 1024
SECONDS_TO_ANSWER = 0.02  # Python hands the GIL over within 5 ms
_WANDERING = 8 * MIB  # of free space, malloc was seen to touch up to 6 MiB in a worker
# These have no callback: in one, Python would drop what a signal handler of the job's raises.
_readers: list[weakref.ref[object]] = []
_libc = ctypes.CDLL(None)  # which releases the GIL, unlike the heap meter's


class _Slot(ctypes.Structure):
    """Shared with a worker. Unlike a pipe, it is no descriptor that the job could close."""

    _fields_ = (
        ("semaphore", ctypes.c_uint64 * 4),
        ("pid", ctypes.c_int64),
        ("answers", ctypes.c_int64),
        ("heap_gained", ctypes.c_int64),
        ("first_heap_pages", ctypes.c_int64),
        ("is_bad_fork", ctypes.c_bool),  # torch's word: it was forked after CUDA had started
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
            # Importing it adds an exit handler, which must come after those of a watched job.
            from multiprocessing.util import register_after_fork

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
        thread.start_new_thread(_answer, (slot, heap.heap_bytes(reader="worker")))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    slot.heap_gained = slot.first_heap_pages = 0
    slot.is_bad_fork = getattr(sys.modules.get("torch.cuda"), "_is_in_bad_fork", bool)()
    slot.pid = pid


def _answer(slot: _Slot, at_start: int) -> None:
    while _libc.sem_wait(slot.semaphore) == 0:
        with collector_paused():  # or the worker's finalizers could run on this thread
            slot.heap_gained = heap.heap_bytes(reader="worker") - at_start
        slot.answers += 1


def kept_bytes() -> int | None:
    """What the workers' heaps have gained, or the pages of those that give no count."""
    slots = {pid: _slot_of(pid) for pid in process.children()}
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

    None where no worker counts its heap, since `kept_bytes` is then the same figure.
    """
    pids = process.children()
    if not any(map(_slot_of, pids)):
        return None
    return sum(process.private_bytes(pid) - _free_space_touched(pid) for pid in pids)


def gpu_bytes() -> int | None:
    """Return what the children have on GPUs, or None if they have nothing.

    A forked child may start CUDA, unless its parent had.
    """
    pids = [pid for pid in process.children() if not getattr(_slot_of(pid), "is_bad_fork", False)]
    try:
        return cuda.driver_bytes(pids) if pids else None
    except UnreadableError:
        if any(map(cuda.has_context, pids)):
            raise
        return None


def _free_space_touched(pid: int) -> int:
    """The first pages gained in malloc's own area, where the count tells what is in use."""
    if not (slot := _slot_of(pid)):
        return 0
    pages = process.private_heap_bytes(pid)
    slot.first_heap_pages = slot.first_heap_pages or pages
    return min(max(pages - int(slot.first_heap_pages), 0), _WANDERING)
