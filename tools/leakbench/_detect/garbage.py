"""Trends out, by collecting, how much of a loop's growth is garbage."""

import gc
import sys
from collections import Counter
from dataclasses import replace

from .._base.harmless import collect, collector_runs
from .._holders.whole_process import count_by_class
from .._judge.evidence import Garbage
from .._judge.limits import (
    COLLECTIONS_APART,
    GARBAGE_SAMPLES,
    GARBAGE_SHARE,
    LAST_COLLECTIONS_APART,
    NOTABLE_GARBAGE,
    SHARE_OF_GARBAGE_NAMED,
)
from .._meters.table import collected_meter
from .sampler import JobMeters


class Collections:
    def __init__(self, meters: JobMeters) -> None:
        self.freed: int | None = None  # by the first collection
        self.frees_much = False  # of what had been gained by then
        self._commonest = ""  # the class of most of what it freed, the user's classes first
        self._is_notable = False  # it was most of the growth at some time, or is large
        self._samples = self._sightings = 0
        self._step = 0  # of the last one
        self._meters = meters
        self._garbage: Garbage | None = None
        self._full_runs = 0  # of the collector, when it was last ours

    @property
    def garbage(self) -> Garbage | None:
        """Where the running collector frees a good part of the growth."""
        garbage = self._garbage
        if garbage and garbage.may_not_fit and not garbage.is_young:
            self._garbage = replace(garbage, may_not_fit=_full_runs() == self._full_runs)
        return self._garbage

    @property
    def garbage_class(self) -> str:
        return self._commonest if self._garbage or self._is_notable else ""

    def sample(self, meter: str) -> None:
        """Where nothing grows: see a few times whether large young garbage awaits the collector."""
        if self._is_notable or self._samples >= GARBAGE_SAMPLES or not collector_runs():
            return
        meter = collected_meter(meter, self._meters.read())
        # The first may be from before the loop, and counting is slow.
        instances = count_by_class() if self._sightings else Counter()
        freed, _ = self._collect(meter, 1)
        is_large = freed >= NOTABLE_GARBAGE
        if is_large and instances:
            self._commonest, self._is_notable = _commonest(instances - count_by_class()), True
            self.freed = freed
        self._sightings += is_large
        self._samples += not is_large

    def is_due(self, step: int, *, hurry: bool = False) -> bool:
        return step >= (LAST_COLLECTIONS_APART if hurry else COLLECTIONS_APART) * self._step

    def ask(self, meter: str, gained: float) -> None:
        """What a collection frees, where the job has none. The traces go on as if it had none."""
        if self.freed is None:
            meter = collected_meter(meter, self._meters.read_afresh())
            with self._meters.exclude_own_memory():
                self.freed = self._collect(meter, 2)[0]
            self.frees_much = self.freed > GARBAGE_SHARE * gained

    def collect(self, step: int, meter: str, gained: float) -> None:
        """Do now what the running collector would do later, unless that might save the job."""
        garbage = self.garbage
        if not collector_runs() or step == self._step or (garbage and garbage.may_not_fit):
            return
        self._step = step
        meter = garbage.meter if garbage else collected_meter(meter, self._meters.read_afresh())
        instances = Counter() if garbage else count_by_class()
        by_generation = [self._collect(meter, generation) for generation in range(3)]
        freed = sum(size for size, _ in by_generation)
        if instances and freed > GARBAGE_SHARE * gained:
            self._is_notable |= freed > SHARE_OF_GARBAGE_NAMED * gained
            self._commonest = _commonest(instances - count_by_class())
        instances.clear()
        points = [(step, self._meters.read_afresh()[meter])]
        if garbage:
            *earlier, (_, level) = garbage.after_collections[-2:]
            if earlier or freed > GARBAGE_SHARE * (points[0][1] - level):
                self._garbage = Garbage(meter, [*garbage.after_collections[-2:], *points])
                return
        # The first collection may have freed what was there before the loop.
        self._garbage, self.freed = None, freed
        self.frees_much = self.freed > GARBAGE_SHARE * gained
        if self.frees_much:
            most, generation = _most_garbage(by_generation)
            outlook = self._meters.headroom.outlook({meter: most})
            may_not_fit = outlook is not None and outlook.steps < 1
            self._garbage = Garbage(meter, points, may_not_fit, is_young=generation < 2)
            self._full_runs = _full_runs()

    def _collect(self, meter: str, generation: int) -> tuple[int, int]:
        """The bytes and the objects that it frees."""
        before = self._meters.read_afresh()[meter]
        objects = collect(generation)
        return max(before - self._meters.read_afresh()[meter], 0), objects


def _commonest(freed: Counter[tuple[int, str]]) -> str:
    ranked = [(rank, count, name) for (rank, name), count in freed.items()]
    return max(ranked)[2] if ranked else ""


def _full_runs() -> int:
    return int(gc.get_stats()[-1]["collections"])


def _most_garbage(by_generation: list[tuple[int, int]]) -> tuple[float, int]:
    """The most bytes that could wait for the collector, and in which generation."""
    young, middle, _ = gc.get_threshold()
    # The oldest waits until it has grown by a quarter, and about half of all blocks are in it.
    waits = young, young * middle, max(young * middle, sys.getallocatedblocks() / 8)
    return max(
        (size / max(objects, 1) * waits[generation], generation)
        for generation, (size, objects) in enumerate(by_generation)
    )
