"""One loop's traces, from the meters of a process that was not started for measuring."""

import contextlib
import functools
import sys
import traceback
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator

from .._base.harmless import collector_paused, suppress
from .._base.units import KIB
from .._base.unpatched import time
from .._holders.raw import is_own_file
from .._judge.limits import STEEP_PER_STEP
from .._meters import cuda, heap, process, shm, workers
from .._meters.table import DEVICE_METERS, METERS, MeterSet, Readings, is_count
from .._meters.trace import Pace, Pacer, Recorder, Trace
from .._meters.workers import SECONDS_TO_ANSWER
from .headroom import Headroom

# Python's small objects take a millisecond to add up, so not until their number moves this far.
_BLOCKS_MOVED = 24
# A healthy loop moves it by dozens. With this, a reading can lag until the next one that is afresh.
_BLOCKS_MOVED_FAR = 384
_QUICK_METERS = [name for name, meter in METERS.items() if not meter.is_slow]
_OWN_METERS = [name for name, meter in METERS.items() if meter.can_be_held]


class JobMeters:
    """With `exact`, each reading is slower, and good to a few bytes. `thrifty` is cheaper."""

    def __init__(
        self, *, exact: bool = False, thrifty: bool = False, without: Collection[str] = ()
    ) -> None:
        if "workers" not in without:
            workers.follow_forks(self)
        self.headroom = Headroom()
        self._meter_set = MeterSet(without)
        self.exact = exact
        self._blocks_moved = _BLOCKS_MOVED_FAR if thrifty else _BLOCKS_MOVED
        self._own: Counter[str] = Counter()
        self._blocks = self._blocks_when_added = self._python_bytes = 0
        if "heap" in self._meter_set.readers:
            self._meter_set.readers["heap"] = self._heap_bytes
            self._meter_set.readers["python_blocks"] = lambda: self._blocks
        if "shm_files" not in without and process.HAS_PROC:
            self._meter_set.readers["shm_files"] = lambda: shm.unmapped_bytes() or None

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
            readings["beyond_heap"] = process.anonymous_bytes() - readings["heap"]
            readings["unexplained"] = readings["beyond_heap"] - heap.free_space()
        return {name: value - self._own[name] for name, value in readings.items()}

    def read_quickly(self) -> int:
        """The bytes in use that are cheapest to read: in malloc, and on devices."""
        used = heap.malloc_bytes() if heap.allocator() else 0
        return used + sum(self._meter_set.read(only=DEVICE_METERS).values())

    def read_afresh(self, only: Collection[str] = _OWN_METERS) -> Readings:
        self._blocks_when_added = 0
        return self.read(only)

    @contextlib.contextmanager
    def exclude_own_memory(self) -> Iterator[None]:
        """Leave what is allocated or freed in this context out of all later readings."""
        # If the collector freed the job's garbage in here, every later reading would be too high.
        with collector_paused(), self._excluding():
            yield

    @contextlib.contextmanager
    def _excluding(self) -> Iterator[None]:
        before = self.read_afresh()
        python_bytes = self._python_bytes
        try:
            yield
        except BaseException as error:
            # Or what these frames hold would be left out now, and be a fall once it is freed.
            for frame, _ in traceback.walk_tb(error.__traceback__):
                if is_own_file(frame.f_code.co_filename):
                    with suppress(RuntimeError):  # it is still running
                        frame.clear()
            raise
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
        if self.exact or not self._python_bytes:  # or on the first reading
            heap.fill_thread_cache()
        if self.exact or abs(self._blocks - self._blocks_when_added) > self._blocks_moved:
            self._python_bytes = heap.python_bytes()
            self._blocks = self._blocks_when_added = sys.getallocatedblocks()
        return heap.malloc_bytes() + self._python_bytes


_CAPACITY = 1024
_RECENT = 25  # readings are kept as they were, so that a steep climb shows at once
_FALL = 16 * KIB  # less than this is one step's small change
_QUICK_OVERDRAFT = 0.02  # seconds: enough for every step of the first few epochs


class Track:
    """One meter's whole trace, thinned, and its last readings as they were."""

    def __init__(self, name: str, latest: Readings) -> None:
        self._name, self._latest = name, latest
        self._recorder = Recorder({name: functools.partial(latest.__getitem__, name)}, _CAPACITY)
        self._steps, self._values = array("q", [0]) * _RECENT, array("q", [0]) * _RECENT

    def add(self, step: int) -> None:
        self._recorder.read(step)
        for column, value in ((self._steps, step), (self._values, self._latest[self._name])):
            column[:-1], column[-1] = column[1:], value

    def amend(self) -> None:
        """Replace the last reading with the latest, if that is lower."""
        if self._latest[self._name] < self._values[-1]:
            self._values[-1] = self._latest[self._name]
            self._recorder.read(self._steps[-1])

    def whole(self) -> Trace:
        thinned = self._recorder.traces()[self._name]
        unused = self._steps.count(0)
        older = bisect_left(thinned["steps"], self._steps[unused])
        return Trace(
            steps=thinned["steps"][:older] + self._steps[unused:].tolist(),
            values=thinned["values"][:older] + self._values[unused:].tolist(),
        )


class Sampler:
    def __init__(self, meters: JobMeters, pace: Pace) -> None:
        self.meters = meters
        self.step = 0  # the loop's, read or not
        self.baseline: Readings = {}  # each meter's first reading
        self.latest: Readings = {}
        self.highest: Readings = {}
        self._tracks: dict[str, Track] = {}
        self._pacer = Pacer(pace, gap=12)
        self._worker_pacer = Pacer(Pace(pace.share / 2, 3 * pace.overdraft), gap=18)
        self._quick_share = pace.share / 2
        self._quick_from = time.perf_counter() - _QUICK_OVERDRAFT / self._quick_share
        self._read_at = self._quick = self._quick_when_read = self._highest_quick = 0

    def is_idle(self, step: int) -> bool:
        """Whether no meter can be afforded at this step, and the judge needs none."""
        return step < self._pacer.needed_at and time.perf_counter() < self._quick_from

    def sample(self, step: int, *, force: bool = False) -> bool:
        """Take a reading if one is due, and say whether it was."""
        if step == self._read_at:
            return False
        started = time.perf_counter()
        has_moved = self._has_moved_far(started)
        if not (self._pacer.is_due(step, started) or has_moved or force):
            return False
        # Costs are in processor time: a wait for the scheduler is no reason to read less.
        cpu_started = time.thread_time()
        workers = self._worker_pacer.is_due(step, started) or force
        read = self.meters.read_afresh if force else self.meters.read
        readings = read(METERS) if workers else read()
        self._store(step, readings)
        seconds = time.thread_time() - cpu_started
        has_workers = not all(METERS[name].can_be_held for name in readings)
        if workers:
            # The job also waits while workers answer.
            waited = min(time.perf_counter() - started, seconds + SECONDS_TO_ANSWER)
            self._worker_pacer.spend(step, waited if has_workers else 0)
        self._pacer.spend(step, 0 if has_workers else seconds)
        return True

    def _has_moved_far(self, now: float) -> bool:
        """Whether the cheapest meter shows a trough or a steep rise, which must not go unread."""
        if now < self._quick_from:
            return False
        cpu_started = time.thread_time()
        before, self._quick = self._quick, self.meters.read_quickly()
        self._quick_from += (time.thread_time() - cpu_started) / self._quick_share
        has_fallen = self._quick < min(before, self._quick_when_read) - _FALL
        return has_fallen or self._quick > self._highest_quick + STEEP_PER_STEP / 2

    def _store(self, step: int, readings: Readings) -> None:
        self._read_at, self._quick_when_read = step, self._quick
        self._highest_quick = max(self._highest_quick, self._quick)
        self.latest.update(readings)
        self.meters.headroom.follow_gpus(step)
        if new := [name for name in readings if name not in self._tracks]:
            with self.meters.exclude_own_memory():
                for name in new:
                    self._tracks[name] = Track(name, self.latest)
                    self.baseline[name] = self.highest[name] = readings[name]
        for name, value in readings.items():
            self._tracks[name].add(step)
            self.highest[name] = max(self.highest[name], value)

    def read_again(self) -> None:
        """Replace this step's readings, after a collection."""
        for name, value in self.meters.read_afresh().items():
            if name in self._tracks:
                self.latest[name] = value
                self._tracks[name].amend()

    def rise(self, meter: str) -> int:
        return self.latest.get(meter, 0) - self.baseline.get(meter, 0)

    def traces(self) -> dict[str, Trace]:
        """As read, with no baseline taken off."""
        return {name: track.whole() for name, track in self._tracks.items()}
