"""A trace's trend, with the figures that a verdict and a report need: its rate, age and shape."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from statistics import median

from .limits import ALIKE, FEWEST_STEPS, RISES, SLOWED_TO, UNEVEN_NOISES, Limits
from .trend import Rises, Series, lasting_rises, trend


@dataclass(frozen=True)
class Growth:
    trend: str  # flat, unsure, uneven or growing
    per_step: float | None  # None if it is flat over too few steps to tell
    smallest: float | None = None  # the least growth a step that would have shown
    since: int = 0  # the step at which the growth began
    lasted: int = 0  # for how many steps it has grown, or been level
    gained: float = 0  # by its rises since then
    rises: int = 0
    last_rise: int = 0  # the step after it
    period: float = 0  # the steps from one jump to the next, where it rises in jumps
    cycle_length: int = 0  # the most steps for which it rose and then fell back
    cycle_height: float = 0
    is_straight: bool = False
    is_slowing: bool = False
    has_stopped: bool = False  # it is flat after three rises or more

    @property
    def is_flat(self) -> bool:
        return self.trend == "flat"


def judge_growth(steps: Series, values: Series, limits: Limits) -> Growth:
    """Apply the test of a trace to these readings, and describe what it found."""
    length = steps[-1] - steps[0] + 1 if steps else 0
    if len(steps) < RISES:
        return Growth("flat", None)
    if max(values) - min(values) <= limits.noise:  # as most meters are, and this is quick
        return _within_noise(steps, values, limits)
    values = _without_earlier_memory(values, limits)
    word, since = trend(steps, values, *limits)
    per_step = limits.per_step / ALIKE if word == "growing" else limits.per_step
    every_rise, cycle, end = lasting_rises(steps, values, per_step, limits.noise)
    floor = list(accumulate(reversed(values), min))[::-1]
    height = max(value - low for value, low in zip(values, floor, strict=True)) if cycle else 0
    rises = _rises_since(since, every_rise)
    last_rise = rises[-1][1] if rises else 0
    found = Growth(
        word,
        per_step=None,
        # So few cycles may also hide a rise between their troughs.
        smallest=max(limits.per_step, RISES * (limits.noise + height * cycle / length) / length),
        since=rises[0][0] if rises else since,
        lasted=steps[-1] - max(last_rise, steps[0] - 1),
        gained=sum(size for _, _, size in rises),
        rises=len(rises),
        last_rise=last_rise,
        cycle_length=cycle,
        cycle_height=height,
    )

    def slopes(start: float) -> list[float]:
        marks = [bisect_left(steps, start + (end - start) * n / RISES - 0.5) for n in range(4)]
        return [(floor[b] - floor[a]) / max(steps[b] - steps[a], 1) for a, b in pairwise(marks)]

    if found.is_flat:
        if length < FEWEST_STEPS:
            return Growth("flat", None)
        creep = median(slopes(min(max(last_rise, (steps[0] + end) / 2), end)))
        return replace(found, per_step=creep, has_stopped=since > steps[0] and len(rises) >= RISES)
    found = replace(found, lasted=steps[-1] - found.since + 1)
    if word != "growing":
        return replace(found, per_step=found.gained / found.lasted, period=_period(rises, cycle))
    period = _period(rises, cycle) if len(_jumps(rises)) >= RISES else 0
    rises = _jumps(rises) if period else rises
    thirds = slopes(since)
    rates = [size / (stop - before) for (_, before, _), (_, stop, size) in pairwise(rises)]
    if period or cycle * ALIKE * RISES > end - since:  # a third has now more rises, and now fewer
        parts = [rates[len(rates) * n // RISES :][: -(-len(rates) // RISES)] for n in range(RISES)]
        thirds = list(map(median, parts))
    first, middle, last = thirds
    return replace(
        found,
        per_step=_late_rate(rises),
        period=period,
        is_straight=min(middle, last) >= SLOWED_TO * max(middle, last) and first >= last / ALIKE,
        is_slowing=last < SLOWED_TO * middle and middle < first,
    )


def _within_noise(steps: Series, values: Series, limits: Limits) -> Growth:
    length = steps[-1] - steps[0] + 1
    if length < FEWEST_STEPS:
        return Growth("flat", None)
    half = len(values) // 2
    creep = (values[-1] - min(values[half:])) / max(steps[-1] - steps[half], 1)
    smallest = max(limits.per_step, RISES * limits.noise / length)
    return Growth("flat", creep, smallest, since=steps[0], lasted=length)


def _without_earlier_memory(values: Series, limits: Limits) -> Series:
    """Undo each fall to far below all earlier readings, which frees what the loop never took."""
    kept = [values[0]]
    lowest = values[0]
    freed = 0
    for before, value in pairwise(values):
        above = max(before + freed - lowest, limits.noise)
        if lowest - (value + freed) > UNEVEN_NOISES * above:
            freed += before - value
        kept.append(value + freed)
        lowest = min(lowest, kept[-1])
    return kept


def _rises_since(since: int, rises: Rises) -> Rises:
    """Return the rises from this step on, with those of the warm-up that lead straight to them."""
    first = bisect_left(rises, (since,))
    while 0 < first < len(rises) and rises[first - 1][1] == rises[first][0]:
        first -= 1
    return rises[first:]


def _late_rate(rises: Rises) -> float:
    """Return the gain a step over the later half of the rises, without a one-off jump."""
    later = rises[(len(rises) - 1) // 2 :]
    overall = sum(size for _, _, size in later[1:]) / (later[-1][1] - later[0][1])
    usual = median(size / (stop - before) for (_, before, _), (_, stop, size) in pairwise(later))
    return usual if overall > ALIKE * usual else overall


def _jumps(rises: Rises) -> Rises:
    """Return the rises without those that noise has split off them."""
    largest = max(size for _, _, size in rises)
    return [rise for rise in rises if rise[2] > largest / UNEVEN_NOISES]


def _period(rises: Rises, cycle: int) -> float:
    """Return the steps from one jump to the next, or 0 unless it is mostly level between them."""
    jumps = _jumps(rises)
    period = (jumps[-1][1] - jumps[0][1]) / max(len(jumps) - 1, 1)
    is_sudden = median(stop - start for start, stop, _ in jumps) < period / RISES
    return period if is_sudden and period > cycle else 0
