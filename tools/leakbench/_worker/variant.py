"""Stepping through one of a scenario's variants, beside the meters of its process."""

import gc
import inspect
import time
from collections.abc import Generator
from dataclasses import replace
from types import ModuleType
from typing import Any

from .._base.harmless import collector_runs
from .._base.modules import imported_files
from .._meters import heap, process
from .._meters.table import DEVICE_METERS, METERS, MeterSet, Noise, Readings
from .._scenario.facts import Run
from .frameworks import load_framework
from .protocol import Job, WorkerError

# How long a step's new threads get to exit. One that stays costs each such step all of this.
THREAD_EXIT_MILLISECONDS = 10


def prepare(job: Job, module: ModuleType) -> Run:
    """The run before any device starts, with the result of the scenario's `prepare`."""
    settings = job["settings"]
    run = Run(
        device="cpu",
        size=settings["size"],
        steps=settings["steps"],
        seed=settings["seed"],
        settings=settings["values"],
        world_size=settings["values"].get("ranks", 1),
    )
    function = getattr(module, f"prepare_{job['variant']}", getattr(module, "prepare", None))
    if function is None:
        return run
    load_framework(job["framework"]).seed("cpu", run.seed)
    return replace(run, prepared=function(run))


class Variant:
    """A variant on a started device. Its own code first runs in the first `step`."""

    def __init__(self, job: Job, module: ModuleType, rank: int = 0, rendezvous: str = "") -> None:
        self._job = job
        self._module = module
        self.rank = rank
        self._framework = load_framework(job["framework"])
        world_size = job["settings"]["values"].get("ranks", 1)
        self.device = self._framework.start(job["backend"], rank, world_size, rendezvous)
        self._framework.seed(job["backend"], 0)  # the first seeding allocates: before the baseline
        self.result: float | None = None

    def begin(self, run: Run) -> None:
        self._framework.seed(self._job["backend"], run.seed)
        function = getattr(self._module, self._job["function"])
        self.generator: Generator[Any, None, None] = function(
            replace(run, device=self.device.handle, rank=self.rank)
        )
        if not inspect.isgenerator(self.generator):
            raise WorkerError("it is not a generator: a variant yields once a step")

    def step(self) -> bool:
        """Run one step, or return False if the variant has no more."""
        try:
            result = next(self.generator)
        except StopIteration:
            return False
        self.result = float(result) if isinstance(result, int | float) else None
        del result  # a yielded tensor must not count as held
        if not self._job["own_sync"]:
            self.device.end_step()
        return True

    def close(self) -> None:
        self.generator.close()
        if not self._job["own_sync"]:
            self.device.end_step()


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
        earlier = process.thread_ids()
        has_stepped = self._variant.step()
        # join() returns before the kernel has ended the thread, which would be read as kept.
        for _ in range(THREAD_EXIT_MILLISECONDS):
            if process.thread_ids() <= earlier:
                break
            time.sleep(0.001)
        return has_stepped, self._variant.result

    def read(self) -> Readings:
        return self._meter_set.read()

    def device_peaks(self) -> Readings:
        """A TPU's mark cannot be reset, so one that has not moved is the warm-up's."""
        peaks = self._meter_set.peaks()
        return {
            name: peak if peak > self._peaks_at_start[name] else 0 for name, peak in peaks.items()
        }

    def collector_on(self) -> bool:
        return collector_runs()

    def collect(self) -> None:
        gc.collect()

    def collect_young(self) -> None:
        gc.collect(1)

    def trim(self) -> None:
        heap.trim()

    def close(self) -> None:
        self._variant.close()

    def modules(self) -> dict[str, str]:
        return imported_files()
