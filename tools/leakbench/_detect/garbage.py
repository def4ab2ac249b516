"""Measure, by collecting, how much of a loop's growth is garbage."""

import gc
import sys
from contextlib import nullcontext
from functools import partial

from .._base.harmless import collect, collector_runs
from .._holders.garbage import Cycle, collect_and_name
from .._judge.ledger import Collected
from .._judge.limits import ALIKE, FEWEST_STEPS, LARGE_BLOCK, QUARTER, TENTH
from .._meters.table import collected_meter
from .sampler import JobMeters


class Collections:
    def __init__(self, meters: JobMeters) -> None:
        self.made: list[Collected] = []
        self.freed: int | None = None  # by the first collection that freed much, or else the last
        self.frees_much = False  # of what had been gained by then
        self.cycle: Cycle | None = None  # that kept most of what it freed
        self.is_young = False  # then the collector comes by after a known number of objects
        self._samples = self._sightings = self._namings = 0
        self._meters = meters
        self._at_most = 0.0
        self._full_runs = 0  # of the collector, when it was last ours

    @property
    def has_garbage(self) -> bool:
        """Whether the running collector frees a good part of the growth."""
        return self.frees_much and bool(self.made)

    @property
    def too_much(self) -> float:
        """The most that could wait for the collector, if there is no room for that; or else 0.

        The collector counts objects and not bytes, so it may come only after memory has run out.
        """
        return self._at_most if self.is_young or _full_runs() == self._full_runs else 0

    def sample(self, meter: str) -> None:
        """See a few times, in a level loop, whether large young garbage awaits the collector."""
        if self.frees_much or not (self._may_name() and collector_runs()):
            return
        if self._samples >= FEWEST_STEPS:
            return
        meter = collected_meter(meter, self._meters.read())
        # The first may be from before the loop, and naming takes a full collection.
        cycle = self._name_the_garbage(1) if self._sightings else None
        freed, _ = self._collect(meter, 2 if self._sightings else 1)
        is_large = freed >= QUARTER * LARGE_BLOCK
        if is_large and cycle:
            self.freed = freed
            self.cycle = cycle
        self._sightings += is_large
        self._samples += 1

    def ask(self, meter: str, gained: float) -> None:
        """See what a collection frees in a job that has none, and leave that out of its traces."""
        if self.freed is None:
            meter = collected_meter(meter, self._meters.read_afresh())
            cycle = self._name_the_garbage(2)
            with self._meters.exclude_own_memory():
                self.freed = self._collect(meter, 2)[0]
            self.frees_much = self.freed > TENTH * gained
            self.cycle = cycle if self.frees_much else None

    def collect(self, step: int, meter: str, gained: float) -> None:
        """Do now what the running collector would do later, unless that might save the job.

        `gained` is the growth that garbage may explain. With 0, the collection only tidies up.
        """
        if not collector_runs() or self.too_much:
            return
        meter = collected_meter(meter, self._meters.read_afresh())
        generations = range(3 if gained or self.frees_much else 2)
        by_generation = [self._collect(meter, generation) for generation in generations]
        freed = sum(size for size, _ in by_generation)
        is_much = bool(gained) and freed > gained / ALIKE
        if gained and not self.frees_much:
            self.freed = freed
            self.frees_much = is_much
            most, generation = _most_garbage(by_generation)
            outlook = self._meters.headroom.outlook({meter: most}) if is_much else None
            self._at_most = most if outlook and outlook.steps < 1 else 0
            self.is_young = generation < 2
            self._full_runs = _full_runs()
        reading = self._meters.read_afresh()[meter]
        self.made.append(Collected(step=step, meter=meter, reading=reading, freed=freed))

    def name_the_cycle(self, step: int) -> None:
        """Once collections free much, look at the garbage that has come since the last one."""
        if not self.has_garbage or self.made[-1]["step"] == step or not self._may_name():
            return
        # If the collector would have come too late, the traces go on as if it had not come.
        is_too_much = bool(self.too_much)
        self.cycle = self._name_the_garbage(2)
        with self._meters.exclude_own_memory() if is_too_much else nullcontext():
            collect()
        self._full_runs = _full_runs() if is_too_much else self._full_runs

    def _may_name(self) -> bool:
        return not self.cycle and self._namings < ALIKE

    def _name_the_garbage(self, generation: int) -> Cycle | None:
        """Return the garbage's largest cycle. It takes a full collection to free it afterwards."""
        self._namings += 1
        with self._meters.exclude_own_memory():
            return collect_and_name(partial(collect, generation))

    def _collect(self, meter: str, generation: int) -> tuple[int, int]:
        """The bytes and the objects that it frees."""
        before = self._meters.read_afresh()[meter]
        objects = collect(generation)
        return max(before - self._meters.read_afresh()[meter], 0), objects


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
