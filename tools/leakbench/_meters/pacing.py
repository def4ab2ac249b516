"""When to take a reading, so that readings cost a set share of the time."""

import random
import time
from dataclasses import dataclass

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
