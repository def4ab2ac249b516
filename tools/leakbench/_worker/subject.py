"""A variant together with the meters of its process."""

import gc

from .._base.collector import collector_runs
from .._meters import malloc
from .._meters.panel import MeterSet, Readings
from .._meters.table import DEVICE_METERS, METERS, Noise
from .protocol import Job
from .variant import Variant


class Subject:
    """What a pass measures. `ranks.Ranks` answers the same calls for many processes."""

    def __init__(self, job: Job, variant: Variant) -> None:
        self._variant = variant
        # `measure` reads child processes itself, since they come and go.
        without = {name for name, meter in METERS.items() if meter.in_workers or not meter.is_saved}
        if not job["read_heap"]:
            without |= {name for name, meter in METERS.items() if meter.noise is Noise.HEAP}
        self._meter_set = MeterSet(without)
        self._peaks_at_start = self._meter_set.peaks()

    def notes(self) -> list[str]:
        return self._meter_set.notes

    def blind(self) -> list[str]:
        """A device that the variant starts by itself has no baseline, and so no trace."""
        late = MeterSet(without=METERS.keys() - DEVICE_METERS).read()
        return self._meter_set.blind + [
            f"{METERS[name].label} was not read: that device is not the backend."
            for name, used in late.items()
            if used and name not in self._meter_set.readers
        ]

    def step(self) -> tuple[bool, float | None]:
        """Whether there was another step, and its result."""
        return self._variant.step(), self._variant.result

    def read(self) -> Readings:
        return self._meter_set.read()

    def device_peaks(self) -> Readings:
        """A TPU's mark cannot be reset, so one that has not moved is the warm-up's."""
        peaks = self._meter_set.peaks()
        return {name: it if it > self._peaks_at_start[name] else 0 for name, it in peaks.items()}

    def collector_on(self) -> bool:
        return collector_runs()

    def collect(self) -> None:
        gc.collect()

    def trim(self) -> None:
        malloc.trim()

    def close(self) -> None:
        self._variant.close()
