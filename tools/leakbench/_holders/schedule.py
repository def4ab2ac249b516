"""When a loop's snapshots are due. The schedule knows nothing of trends, nor of the clock."""

from collections import deque
from collections.abc import Mapping

from .._judge.limits import ALIKE, DEFAULT_HEAP, HELD_BYTES, RISES, SNAPSHOTS_APART, WARM_UP_PARTS
from .._meters.table import METERS

_IN_BYTES = frozenset(name for name, row in METERS.items() if row.is_judged and not row.is_count)
_IN_USE = frozenset(name for name, row in METERS.items() if row.is_in_use)


class Schedule:
    """A snapshot is due as the steps grow by a fixed factor, and as the gain doubles.

    It is also due when the gain of the last few is given back, since the loop may soon end.
    """

    def __init__(self) -> None:
        self.next_step = WARM_UP_PARTS // ALIKE
        self._highest: dict[str, int] = {}
        self._highest_before: dict[str, int] = {}  # at the last of the fixed steps
        self._next_gain: float = HELD_BYTES
        self._levels: deque[int] = deque(maxlen=RISES)  # the bytes in use at the last snapshots
        self._next_fall = DEFAULT_HEAP.noise

    def is_due(self, step: int, readings: Mapping[str, int]) -> bool:
        """Take note of a reading, and return True if it calls for a snapshot."""
        for meter in _IN_BYTES.intersection(readings):
            first = self._highest_before.setdefault(meter, readings[meter])
            self._highest[meter] = max(self._highest.get(meter, first), readings[meter])
        if step >= self.next_step or self._gain() >= self._next_gain:
            return True
        return self._fall(readings) > self._next_fall

    def advance(self, step: int, readings: Mapping[str, int]) -> None:
        """Move on, after the snapshot that was due."""
        gain = self._gain()
        if step >= self.next_step or gain >= self._next_gain:
            self._next_gain = max(ALIKE * gain, HELD_BYTES)
        if step >= self.next_step:
            self._highest_before = dict(self._highest)
        while step >= self.next_step:
            self.next_step = round(self.next_step * SNAPSHOTS_APART)
        self._next_fall = max(RISES * self._fall(readings), self._next_fall)
        self._levels.append(_in_use(readings))

    def _gain(self) -> int:
        gains = (high - self._highest_before[meter] for meter, high in self._highest.items())
        return max(gains, default=0)

    def _fall(self, readings: Mapping[str, int]) -> int:
        """Return how far the bytes in use have fallen, if to below most of their recent gain."""
        if not self._levels:
            return 0
        level = _in_use(readings)
        is_below = level < min(self._levels[0], self._levels[-1])
        return self._levels[-1] - level if is_below else 0


def _in_use(readings: Mapping[str, int]) -> int:
    return sum(readings[meter] for meter in _IN_USE.intersection(readings))
