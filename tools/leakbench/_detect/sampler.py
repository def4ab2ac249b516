"""One loop's traces: paced readings, in memory that never grows."""

import functools
import time

from .._base.units import KIB
from .._meters import heap
from .._meters.trace import Recorder, Trace
from .pacing import Pace, Pacer
from .sensors import Readings, Sensors

_CAPACITY = 1024
_FALL = 16 * KIB


class Sampler:
    def __init__(self, sensors: Sensors, pace: Pace) -> None:
        self.sensors = sensors
        self.baseline: Readings = {}  # each meter's first reading
        self.latest: Readings = {}
        self.highest: Readings = {}
        self._recorders: dict[str, Recorder] = {}
        self._pacer = Pacer(pace, gap=12)
        self._worker_pacer = Pacer(Pace(pace.share / 2, 3 * pace.overdraft), gap=18)
        self._probe_share = pace.share / 2
        self._probe_from = 0.0
        self._malloc = self._read_at = 0

    def sample(self, step: int, *, force: bool = False) -> bool:
        """Take a reading if one is due, and say whether it was."""
        started = time.perf_counter()
        at_trough = self._has_fallen(started)
        if step == self._read_at:
            return False
        if not (self._pacer.is_due(step, started, at_trough=at_trough) or force):
            return False
        # Costs are in processor time: a wait for the scheduler is no reason to read less.
        cpu_started = time.thread_time()
        workers = self._worker_pacer.is_due(step, started) or force
        readings = self.sensors.read_afresh() if force else self.sensors.read(workers=workers)
        self._store(step, readings)
        seconds = time.thread_time() - cpu_started
        if workers:
            self._worker_pacer.spend(step, seconds if "workers" in readings else 0)
        self._pacer.spend(step, 0 if "workers" in readings else seconds)
        return True

    def _has_fallen(self, now: float) -> bool:
        """The judge goes by the lowest readings, and malloc's count alone finds them cheaply."""
        if not self.sensors.has_heap or now < self._probe_from:
            return False
        cpu_started = time.thread_time()
        before, self._malloc = self._malloc, heap.malloc_bytes()
        self._probe_from = now + (time.thread_time() - cpu_started) / self._probe_share
        return self._malloc < before - _FALL

    def _store(self, step: int, readings: Readings) -> None:
        self._read_at = step
        self.latest.update(readings)
        for name, value in readings.items():
            if name not in self._recorders:
                latest = functools.partial(self.latest.__getitem__, name)
                self._recorders[name] = Recorder({name: latest}, _CAPACITY)
                self.baseline[name] = self.highest[name] = value
            self._recorders[name].read(step)
            self.highest[name] = max(self.highest[name], value)

    def rise(self, meter: str) -> int:
        return self.latest.get(meter, 0) - self.baseline.get(meter, 0)

    def traces(self) -> dict[str, Trace]:
        """As read, with no baseline taken off."""
        return {name: recorder.traces()[name] for name, recorder in self._recorders.items()}
