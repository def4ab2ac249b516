"""A trace's cycles, and its floor: at each step, the memory that has not been given back since."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile
from statistics import median

from . import limits as lim
from .limits import Limits


@dataclass(frozen=True)
class Cycle:
    length: int = 0  # the most steps from one trough to the next
    height: float = 0  # the most that such a fall gave back
    count: int = 0  # how many such falls there were
    ended: int = 0  # the step of the trough after the last


def without_earlier_memory(values: Sequence[int], limits: Limits) -> list[int]:
    """Leave out each fall to far below all before it: that frees what the loop never took."""
    kept, lowest, freed = [values[0]], values[0], 0
    for before, value in pairwise(values):
        below, above = lowest - value - freed, before + freed - lowest
        if below > lim.FAR_BELOW * max(above, limits.noise):
            freed += before - value
        kept.append(value + freed)
        lowest = min(lowest, value + freed)
    return kept


def find_cycle(steps: Sequence[int], values: Sequence[int], limits: Limits) -> Cycle:
    falls = {
        end: (steps[end] - steps[start], height)
        for start, end, height in _falls(steps, values, limits.noise)
        # A rise this slow would be no leak even if it never fell.
        if height > limits.per_step * (steps[end] - steps[start])
    }
    longest = max((length for length, _ in falls.values()), default=0)
    heights = {
        end: height for end, (length, height) in falls.items() if length >= lim.SAME_CYCLE * longest
    }
    tallest = max(heights.values(), default=0)
    ends = [steps[end] for end, height in heights.items() if height >= lim.SAME_CYCLE * tallest]
    return Cycle(longest, tallest, len(ends), max(ends, default=0))


def _falls(
    steps: Sequence[int], values: Sequence[int], noise: float
) -> Iterator[tuple[int, int, int]]:
    """Each rise that ended in a fall: the index of the trough on either side, and the fall."""
    for low in range(1, len(values)):
        is_trough = values[low - 1] > values[low] <= values[min(low + 1, len(values) - 1)]
        peak = _peak_before(values, low, noise) if is_trough else low
        height = values[peak] - values[low]
        if height <= noise:
            continue
        # The upper half of a peak stands clear of the noise, and shows where to seek its troughs.
        first = last = peak
        while first and values[first - 1] > values[low] + height / 2:
            first -= 1
        while values[last + 1] > values[low] + height / 2:
            last += 1
        upper_half = steps[last + 1] - steps[first]
        before = range(
            max(first - 1, 0),
            bisect_left(steps, steps[first] - lim.START_OF_CYCLE * upper_half) - 2,
            -1,
        )
        after = range(last + 1, bisect_right(steps, steps[last + 1] + upper_half))
        next_peak = values[peak] - lim.END_OF_VALLEY * height
        near = min(noise, lim.NEAR_TROUGH * height)
        yield (
            _trough(values, before, next_peak, near),
            _trough(values, after, next_peak, near),
            height,
        )


def _peak_before(values: Sequence[int], low: int, noise: float) -> int:
    """The highest reading since the trace was last about as low as this."""
    peak = low
    for index in range(low - 1, -1, -1):
        above, height = values[index] - values[low], values[peak] - values[low]
        if above > height:
            peak = index
        elif above <= (lim.NEAR_BASE * height if height > noise else 0):
            break
    return peak


def _trough(values: Sequence[int], outwards: range, next_peak: float, near: float) -> int:
    """The nearest reading that is about the lowest between one peak and the next."""
    valley = list(takewhile(lambda index: index >= 0 and values[index] < next_peak, outwards))
    lowest = min((values[index] for index in valley), default=0)
    return next((index for index in valley if values[index] <= lowest + near), outwards[0])


Point = tuple[int, float]  # step, level


@dataclass(frozen=True)
class Rise:
    """A stretch in which the floor went up without a pause."""

    start: int
    end: int
    size: float
    readings: int = 1
    is_sudden: bool = True  # and not a creep that has added up


class Floor:
    """It never falls. It ends a cycle before the trace, whose last rise may yet be given back."""

    def __init__(
        self, steps: Sequence[int], values: Sequence[int], cycle: Cycle, limits: Limits
    ) -> None:
        self._steps, self._values, self._limits = steps, values, limits
        self.start, length = steps[0], steps[-1] - steps[0]
        # Cycles vary a little. Noise makes short ones, and takes many readings to show its low.
        wait = (
            max(lim.CYCLES_TO_WAIT * cycle.length, lim.SHORTEST_WAIT * length)
            if cycle.length
            else 0
        )
        self._levels: list[float] = list(accumulate(reversed(values), min))
        self._levels.reverse()
        last = min(bisect_left(steps, steps[-1] - wait), len(steps) - 2)
        # What lies far below the last readings will not be given back, however recent it is.
        lasting = self._levels[-2] - lim.ABOVE_A_CYCLE * cycle.height
        has_outgrown = lasting > self._levels[last] + limits.noise
        end = bisect_right(self._levels, lasting, hi=len(steps) - 1) if has_outgrown else last + 1
        del self._levels[end:]
        self._trough, self._cycle_length = last, cycle.length
        self.end = steps[len(self._levels) - 1]
        self.cycles = length / wait if wait else length
        # How far a trough moves by chance. Growth only raises troughs, so their falls show it.
        second, largest = [0, 0, *self._falls(max(wait, lim.SHORTEST_WINDOW * length))][-2:]
        # One fall may be a table that was rebuilt.
        self.noise = max(limits.noise, lim.NOISE_OVER_FALL * second)
        self.has_fallen = largest > limits.noise
        if self.has_fallen:  # then a few falls may understate it
            self.noise = max(self.noise, lim.NOISE_OVER_JITTER * self.jitter())

    def at(self, step: float, near: float = 0) -> Point:
        """The floor at `step`, placed at the first reading that was this low, or `near` it."""
        index = min(bisect_left(self._steps, step), len(self._levels) - 1)
        level = self._levels[index]
        if index <= self._trough:
            while self._values[index] > level + max(near, self._limits.noise):
                index += 1
        return self._steps[index], level

    def slope(self, start: float, end: float) -> float:
        (first, low), (last, high) = self.at(start), self.at(end)
        # Two troughs can lie side by side, at the edges of their stretches.
        return (high - low) / max(last - first, (end - start) / 2, 1)

    def slopes(self, start: float, end: float | None = None) -> list[float]:
        """Of each third of a stretch."""
        return [self.slope(*third) for third in _thirds(start, self.end if end is None else end)]

    def gains(self, start: float) -> list[float]:
        return [self.at(end)[1] - self.at(first)[1] for first, end in _thirds(start, self.end)]

    def rises(self, start: float) -> list[Rise]:
        """Wherever the floor gained more than the noise, over what the limit allows a step."""
        rises: list[Rise] = []
        excess, base, rose_at = 0.0, 0, -1
        for index in range(1, len(self._levels)):
            step, level = self._steps[index], self._levels[index]
            allowed = self._limits.per_step * (step - self._steps[index - 1])
            excess += level - self._levels[index - 1] - allowed
            # Beneath a cycle, the floor is at the level of the trough that ends it.
            size = level - self._levels[base]
            if excess > self.noise and (step := self.at(step, lim.NEAR_TROUGH * size)[0]) >= start:
                rise = Rise(step, step, size, 1, level - self._levels[index - 1] > size / 2)
                # Within half a cycle, two rises are one that the cycle has cut up.
                close = max(
                    self._cycle_length / 2, 2 * self._gap_at(index) * (rose_at == index - 1)
                )
                if rises and step - rises[-1].end <= close:
                    old = rises.pop()
                    rise = Rise(old.start, step, old.size + rise.size, old.readings + 1)
                rises.append(rise)
                rose_at = index
            if not 0 < excess <= self.noise:
                excess, base = 0, index
        return rises

    def slope_underneath(self, start: float) -> float:
        """The slope of a line laid under the middle of the readings from `start` on.

        A third holds now more jumps and now fewer, so its slope is rough. This line rests on the
        corners of the stairs, and leaves out a one-off jump.
        """
        first = bisect_left(self._steps, start)
        hull: list[Point] = []
        for point in zip(self._steps[first:], self._values[first:], strict=True):
            while len(hull) > 1 and _slope(*hull[-2:]) >= _slope(hull[-1], point):
                hull.pop()
            hull.append(point)
        middle = (hull[0][0] + hull[-1][0]) / 2
        return next(_slope(left, right) for left, right in pairwise(hull) if right[0] >= middle)

    def slope_since(self, step: int) -> float:
        """From `step` to the last reading, whether or not that may yet be given back."""
        first = bisect_left(self._steps, step)
        return (self._values[-1] - self._values[first]) / max(self._steps[-1] - step, 1)

    def jitter(self) -> float:
        """How far a reading usually lies from the line between its neighbours."""
        points = list(zip(self._steps, self._values, strict=True))
        return median(
            abs(middle[1] - left[1] - _slope(left, right) * (middle[0] - left[0]))
            for left, middle, right in zip(points, points[1:], points[2:], strict=False)
        )

    def _gap_at(self, index: int) -> int:
        return self._steps[index] - self._steps[index - 1]

    def _falls(self, width: float) -> list[int]:
        """From the lowest reading of each window to that of the next, smallest first."""
        lows, end = [], float(self._steps[-1])
        while end - width >= self.start:
            window = slice(bisect_right(self._steps, end - width), bisect_right(self._steps, end))
            lows += [min(self._values[window])] if window.start < window.stop else []
            end -= width
        return sorted(earlier - later for later, earlier in pairwise(lows) if earlier > later)


def _thirds(start: float, end: float) -> list[tuple[float, float]]:
    return list(pairwise(start + (end - start) * third / 3 for third in range(4)))


def _slope(left: Point, right: Point) -> float:
    return (right[1] - left[1]) / (right[0] - left[0])
