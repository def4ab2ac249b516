"""How long a loop holds memory before it gives it back, learnt from the trace's own falls."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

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
