"""The meters of a process that was not started for measuring, less what leakbench itself holds."""

import contextlib
import sys
from collections import Counter
from collections.abc import Collection, Iterator

from .._meters import cuda, heap, malloc, process, workers
from .._meters.panel import MeterSet, Readings
from .._meters.table import DEVICE_METERS, METERS, is_count
from .headroom import Headroom

# Python's small objects take a millisecond to add up, so not until their number moves this far.
_BLOCKS_MOVED = 24
# A healthy loop moves it by dozens. With this, a reading can lag until the next one that is afresh.
_BLOCKS_MOVED_FAR = 384
_QUICK_METERS = [name for name, meter in METERS.items() if not meter.is_slow]
_OWN_METERS = [name for name, meter in METERS.items() if not meter.in_workers]


class JobMeters:
    """With `exact`, each reading is slower, and good to a few bytes. `thrifty` is cheaper."""

    def __init__(
        self, *, exact: bool = False, thrifty: bool = False, without: Collection[str] = ()
    ) -> None:
        workers.follow_forks(self)
        self.headroom = Headroom()
        self._meter_set = MeterSet(without)
        self._exact = exact
        self._blocks_moved = _BLOCKS_MOVED_FAR if thrifty else _BLOCKS_MOVED
        self._own: Counter[str] = Counter()
        self._blocks = self._blocks_when_added = self._python_bytes = 0
        if "heap" in self._meter_set.readers:
            self._meter_set.readers["heap"] = self._heap_bytes
            self._meter_set.readers["python_blocks"] = lambda: self._blocks

    @property
    def backend(self) -> str:
        return (
            "xla"
            if "xla_tensors" in self._meter_set.readers
            else "cuda"
            if cuda.has_started()
            else "cpu"
        )

    @property
    def notes(self) -> list[str]:
        return self._meter_set.notes

    @property
    def blind(self) -> list[str]:
        return self._meter_set.blind

    def read(self, only: Collection[str] = _QUICK_METERS) -> Readings:
        if "python_heap" in self._meter_set.add_new_meters():
            # torch has been imported since, and keeps its tensors outside the heap.
            self._meter_set.readers.pop("heap", None)
            self._meter_set.readers["python_blocks"] = sys.getallocatedblocks
        readings = self._meter_set.read(only)
        if "heap" in readings:
            readings["unexplained"] = (
                process.anonymous_bytes() - readings["heap"] - malloc.free_space()
            )
        return {name: value - self._own[name] for name, value in readings.items()}

    def read_quickly(self) -> int:
        """The bytes in use that are cheapest to read: in malloc, and on devices."""
        used = malloc.malloc_bytes() if malloc.allocator() else 0
        return used + sum(self._meter_set.read(only=DEVICE_METERS).values())

    def read_afresh(self, only: Collection[str] = _OWN_METERS) -> Readings:
        self._blocks_when_added = 0
        return self.read(only)

    @contextlib.contextmanager
    def exclude_own_memory(self) -> Iterator[None]:
        """Leave what is allocated or freed in this context out of all later readings."""
        before = self.read_afresh()
        python_bytes = self._python_bytes
        try:
            yield
        finally:
            after = self.read_afresh()
            self._own["python_bytes"] += self._python_bytes - python_bytes
            for name in before.keys() & after.keys():
                if name == "python_blocks" or not is_count(name):
                    self._own[name] += after[name] - before[name]

    @property
    def python_bytes(self) -> int:
        """Python's small objects when they were last added up; 0 where they cannot be."""
        return self._python_bytes - self._own["python_bytes"]

    def _heap_bytes(self) -> int:
        self._blocks = sys.getallocatedblocks()
        if self._exact or not self._python_bytes:  # or on the first reading
            malloc.fill_thread_cache()
        if self._exact or abs(self._blocks - self._blocks_when_added) > self._blocks_moved:
            self._python_bytes = heap.python_bytes()
            self._blocks = self._blocks_when_added = sys.getallocatedblocks()
        return malloc.malloc_bytes() + self._python_bytes
