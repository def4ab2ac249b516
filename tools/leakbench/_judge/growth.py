"""A trace's trend, with the figures that a verdict and a report need: its rate, age and shape."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from statistics import median

from .limits import ALIKE, FEWEST_STEPS, RISES, SLOWED_TO, STRAIGHT, TENTH, UNEVEN_NOISES, Limits
from .trend import Rises, Series, lasting_rises, trend

# Where a run is cut, to compare its rates.
_THIRDS = (0, 1 / 3, 2 / 3, 1)
_QUARTERS = (0, 1 / 4, 1 / 2, 3 / 4, 1)
_DOUBLINGS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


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
    is_steady: bool = False  # it keeps to about one rate
    is_straight: bool = False  # to the same rate, as a leak in every step does
    is_slowing: bool = False
    has_stopped: bool = False  # it is flat after three rises or more

    @property
    def is_flat(self) -> bool:
        return self.trend == "flat"


def judge_growth(steps: Series, values: Series, limits: Limits) -> Growth:
    """Apply the test of a trace to these readings, and describe what it found."""
    if len(steps) < RISES:
        return Growth("flat", None)
    if max(values) - min(values) <= limits.noise:  # as most meters are, and this is quick
        return _within_noise(steps, values, limits)
    values = _without_earlier_memory(values, limits)
    word, since = trend(steps, values, *limits)
    per_step = limits.per_step / ALIKE if word == "growing" else limits.per_step
    every_rise, end, cycle, height = lasting_rises(steps, values, per_step, limits.noise)
    rises = _rises_since(since, every_rise)
    if word in ("growing", "uneven"):  # a one-off jump is no part of that
        usual = ALIKE * sorted(size for _, _, size in rises)[-RISES:][0]
        rises = [(start, stop, min(size, usual)) for start, stop, size in rises]
    length = steps[-1] - steps[0] + 1
    # A few cycles can also hide a rise between their troughs.
    hidden = limits.noise + RISES * height * cycle / length
    found = Growth(
        word,
        per_step=None,
        smallest=max(limits.per_step, RISES * hidden / length),
        since=rises[0][0] if rises else since,
        gained=sum(size for _, _, size in rises),
        rises=len(rises),
        last_rise=rises[-1][1] if rises else 0,
        cycle_length=cycle,
        cycle_height=height if cycle else 0,
    )
    if found.is_flat and length < FEWEST_STEPS:
        return Growth("flat", None)
    if found.is_flat:
        level_from = max(found.last_rise, steps[0] - 1)
        return replace(
            found,
            per_step=_creep(steps, values, max(level_from, (steps[0] + end) / 2), end),
            lasted=steps[-1] - level_from,
            has_stopped=since > steps[0] and len(rises) >= RISES,
        )
    lasted = steps[-1] - found.since + 1
    found = replace(found, per_step=found.gained / lasted, lasted=lasted)
    if word == "growing":
        found = _with_shape(found, rises)
        has_died_away = found.is_slowing and (found.per_step or 0) <= limits.per_step
        return replace(found, trend="flat") if has_died_away else found
    return replace(found, period=_period(rises, cycle))


def _creep(steps: Series, values: Series, start: float, end: int) -> float:
    """Return what the lowest readings gain a step over this stretch, without a one-off jump."""
    floor = list(accumulate(reversed(values), min))[::-1]
    marks = [bisect_left(steps, min(start + (end - start) * share, end)) for share in _THIRDS]
    return median((floor[b] - floor[a]) / max(steps[b] - steps[a], 1) for a, b in pairwise(marks))


def _with_shape(growth: Growth, rises: Rises) -> Growth:
    """Add the rate of steady growth, and whether it keeps to that rate."""
    period = _period(rises, growth.cycle_length) if len(_jumps(rises)) >= RISES else 0
    rises = _jumps(rises) if period else rises
    # Each rise counts over the time since the one before it, so that stairs make a line.
    ends = [stop for _, stop, _ in rises]
    levels = list(accumulate(size for _, _, size in rises))

    def level_at(share: float) -> float:
        step = ends[0] + (ends[-1] - ends[0]) * share
        after = min(max(bisect_left(ends, step), 1), len(ends) - 1)
        missing = (ends[after] - step) / (ends[after] - ends[after - 1])
        return levels[after] - missing * rises[after][2]

    def rates(shares: Sequence[float]) -> list[float]:
        length = ends[-1] - ends[0]
        return [(level_at(b) - level_at(a)) / ((b - a) * length) for a, b in pairwise(shares)]

    first, middle, last = rates(_THIRDS)
    *doublings, later_half = rates(_DOUBLINGS)
    earlier = max(doublings[-1], median(doublings))
    slowest, _, fastest, _ = sorted(rates(_QUARTERS))  # one may hold a one-off jump
    usual = median(rates(_QUARTERS)[1:])
    is_straight = fastest <= STRAIGHT * slowest and growth.gained > growth.cycle_height
    has_slowed = later_half < SLOWED_TO**RISES * earlier
    keeps_slowing = last < SLOWED_TO * middle and middle < SLOWED_TO * first
    return replace(
        growth,
        per_step=usual if later_half > ALIKE * usual else later_half,
        period=period,
        is_steady=slowest >= SLOWED_TO * SLOWED_TO * fastest,
        is_straight=is_straight,
        is_slowing=(has_slowed or keeps_slowing) and not is_straight,
    )


def _within_noise(steps: Series, values: Series, limits: Limits) -> Growth:
    length = steps[-1] - steps[0] + 1
    if length < FEWEST_STEPS:
        return Growth("flat", None)
    is_constant = max(values) == min(values)
    creep = 0 if is_constant else _creep(steps, values, (steps[0] + steps[-1]) / 2, steps[-1])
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


def _jumps(rises: Rises) -> Rises:
    """Return the rises without those that noise has split off them."""
    largest = max(size for _, _, size in rises)
    return [rise for rise in rises if rise[2] > largest / UNEVEN_NOISES]


def _period(rises: Rises, cycle: int) -> float:
    """Return the steps from one jump to the next, or 0 unless it is mostly level between them."""
    jumps = _jumps(rises)
    period = (jumps[-1][1] - jumps[0][1]) / max(len(jumps) - 1, 1)
    is_sudden = median(stop - start for start, stop, _ in jumps) < period / RISES
    is_all = sum(size for _, _, size in jumps) > (1 - TENTH) * sum(size for _, _, size in rises)
    return period if is_sudden and is_all and period > cycle else 0
