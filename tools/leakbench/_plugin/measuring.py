"""Read what the runs of a test keep, and the peak of one of them."""

import gc
import sys
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._base.harmless import collect
from .._base.modules import imported_whole
from .._base.units import MIB
from .._base.unpatched import time
from .._detect.sampler import JobMeters
from .._judge.runs import has_kept_nothing
from .._meters import heap, process
from .._meters.table import DEVICE_METERS, METERS, Readings, by_resource

_UNREAD = [name for name, meter in METERS.items() if not meter.can_be_held]
_IN_USE = [name for name, meter in METERS.items() if meter.is_in_use and name not in _UNREAD]
_JUDGED = [*_IN_USE, "unexplained"]
_MOST_RUNS = 2500  # more than the entries of the usual caches, such as oneDNN's 1,024


class RunMeters:
    def __init__(self) -> None:
        self.job = JobMeters(exact=True, without=_UNREAD)
        # Allocated now, or they would be what each run keeps.
        self._levels = {name: array("q", bytes(8 * (_MOST_RUNS + 1))) for name in _JUDGED}
        self._read_now: list[str] = []

    def read(self) -> Readings:
        readings = self.job.read_afresh(_IN_USE)
        return {name: readings[name] for name in _JUDGED if name in readings}

    def left_since(self, before: Readings) -> int:
        """Return the bytes in use that were gained since. Only much is worth a full collection."""
        for generation in (1, 2):
            collect(generation)
            now = self.read()
            gains = {name: now[name] - before.get(name, now[name]) for name in now}
            gains.pop("unexplained", None)
            if (left := round(sum(by_resource(gains).values()))) < MIB:
                break
        return left

    def gains(
        self, run: Callable[[], object], is_enough: Callable[[int, float], bool]
    ) -> tuple[int, dict[str, list[int]]]:
        """Return the number of runs, and the gains on each meter that never kept nothing.

        It runs until there is no such meter, or until `is_enough` of the runs and their seconds.
        """
        started = time.perf_counter()
        self._read_now = list(self.read())
        self._store(0)
        runs = 0
        while self._read_now and runs < _MOST_RUNS:
            run()
            runs += 1
            self._store(runs)
            self._drop_the_level(runs)
            if is_enough(runs, time.perf_counter() - started):
                break
        return runs, {name: self._gains_of(name, runs) for name in self._read_now}

    def _store(self, number: int) -> None:
        collect()
        for name, value in self.read().items():
            self._levels[name][number] = value

    def _drop_the_level(self, runs: int) -> None:
        """Stop following the meters that have kept nothing. The list is changed in its place."""
        for name in self._read_now.copy():
            if has_kept_nothing(name, self._gains_of(name, runs)):
                self._read_now.remove(name)

    def _gains_of(self, name: str, runs: int) -> list[int]:
        levels = self._levels[name]
        return [levels[number + 1] - levels[number] for number in range(runs)]

    def peak_of(self, run: Callable[[], object]) -> tuple[int, str] | None:
        """Return the most that a run had above its start, and the meter, if one can tell."""
        before = self.read()
        if device := next((name for name in DEVICE_METERS if name in before), None):
            return _device_peak(run, device, before[device])
        if hasattr(imported_whole("torch"), "compile") and "heap" in before:
            return _heap_peak(run)
        heap.trim()
        if not process.reset_resident_peak():
            return None
        start = process.resident_bytes()
        run()
        return max(process.resident_peak_bytes() - start, 0), "resident"


def _device_peak(run: Callable[[], object], meter: str, start: int) -> tuple[int, str] | None:
    read_peak = METERS[meter].read_peak
    if meter != "cuda_allocated" or not read_peak:
        return None
    torch = sys.modules["torch"]
    for device in range(torch.cuda.device_count()):
        torch.cuda.reset_peak_memory_stats(device)
    run()
    return max(read_peak() - start, 0), meter


def _heap_peak(run: Callable[[], object]) -> tuple[int, str]:
    """Read malloc's heap after each of torch's operators."""
    from .._meters.operators import AfterEachOperator

    highest = 0

    def read(*_: object) -> None:
        nonlocal highest
        highest = max(highest, heap.malloc_bytes())

    with AfterEachOperator(read):
        sys.modules["torch"].ones(1, device="cpu")  # the hook's own set-up
        collect()
        start = highest = heap.malloc_bytes()
        run()
    return highest - start, "heap"


@contextmanager
def older_objects_frozen() -> Iterator[None]:
    """Have the collector pass over what exists now, so that a collection takes microseconds."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
