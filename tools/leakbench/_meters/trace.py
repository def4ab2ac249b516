"""Readings over steps: when to take them, and keeping them in memory that never grows."""

import random
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypedDict

from .._base.unpatched import time


class Trace(TypedDict):
    """One meter's readings, and the step after which each was taken."""

    steps: list[int]
    values: list[int]


class Recorder:
    """Reads every meter on request, into arrays that are allocated once.

    When they are full, neighbours are merged into the lower of the two, because the judge looks
    at the lowest readings. A million steps then cost what a thousand do.
    """

    def __init__(self, meters: Mapping[str, Callable[[], int]], capacity: int = 2048) -> None:
        self._steps = array("q", [0]) * capacity
        self._columns = {name: array("q", [0]) * capacity for name in meters}
        self._readers = [(read, self._columns[name]) for name, read in meters.items()]
        self._used = 0
        self._readings_per_slot = 1
        self._room_in_slot = 0

    def read(self, step: int) -> None:
        fresh = not self._room_in_slot
        if fresh:
            if self._used == len(self._steps):
                self._halve()
            self._steps[self._used] = step
            self._used += 1
            self._room_in_slot = self._readings_per_slot
        self._room_in_slot -= 1
        slot = self._used - 1
        for read, column in self._readers:
            value = read()
            if fresh or value < column[slot]:
                column[slot] = value

    def _halve(self) -> None:
        self._used //= 2
        self._readings_per_slot *= 2
        for column in (self._steps, *self._columns.values()):
            for slot in range(self._used):
                column[slot] = min(column[2 * slot], column[2 * slot + 1])

    def traces(self, baseline: Mapping[str, int] | None = None) -> dict[str, Trace]:
        """Each meter's trace, less its baseline where one is given."""
        steps = self._steps[: self._used].tolist()
        zero = baseline or {}
        return {
            name: Trace(steps=steps, values=[v - zero.get(name, 0) for v in column[: self._used]])
            for name, column in self._columns.items()
        }


_jitter = random.Random(0)  # never the user's generator


@dataclass(frozen=True)
class Pace:
    share: float  # of the time that passes
    # Seconds beyond that share which may go on the fewest readings that the judge can work with.
    overdraft: float


class Pacer:
    def __init__(self, pace: Pace, gap: int) -> None:
        """`gap` is the mean number of steps between the readings that the judge needs."""
        self._pace, self._gap = pace, gap
        self._credit = self._cost = 0.0
        self._updated = time.perf_counter()
        self.needed_at = 0  # the step of the judge's next reading
        self._wanted_credit = 0.0

    def is_due(self, step: int, now: float) -> bool:
        earned = self._credit + (now - self._updated) * self._pace.share
        # A pause must not pay for a burst of readings.
        self._credit, self._updated = min(earned, 4 * self._cost), now
        if self._credit >= self._wanted_credit:
            return True
        can_borrow = self._credit + self._pace.overdraft >= self._wanted_credit
        return can_borrow and step >= self.needed_at

    def spend(self, step: int, seconds: float) -> None:
        self._credit -= seconds
        self._cost = seconds
        # Both intervals are random, so that they cannot keep time with a cycle of the user's.
        self._wanted_credit = seconds * _jitter.uniform(0, 2)
        gap = max(min(self._gap, step // 12), step * self._gap // 768)
        self.needed_at = step + max(1, round(gap * _jitter.uniform(0.5, 1.5)))
