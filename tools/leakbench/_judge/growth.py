"""Whether one trace grows: whether its floor keeps rising, at any scale. See docs/verdicts.md."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import Literal

from .._base.units import format_bytes
from . import limits as lim
from .floor import Cycle, Floor, Rise, find_cycle, without_earlier_memory
from .limits import Limits


@dataclass(frozen=True)
class Rhythm:
    jump: float
    every: float  # steps


@dataclass(frozen=True)
class Growth:
    trend: Literal["growing", "flat", "unclear"]
    per_step: float | None  # None when there were too few readings
    smallest: float | None = None  # the least growth a step that would have shown
    reason: str = ""  # why it is unclear
    lasted: int = 0  # for how many steps it has grown, or been flat
    cycle: Cycle = Cycle()  # noqa: RUF009 (it is frozen)
    rhythm: Rhythm | None = None  # where it rises in jumps
    is_straight: bool = False
    is_slowing: bool = False
    last_rise: Rise | None = None  # the last one after the warm-up
    late_rate: float = 0  # the floor's gain a step over the last half, with its jumps
    rule: str = ""  # the one that gave the trend

    @property
    def gained(self) -> float:
        return (self.per_step or 0) * self.lasted


class _Trace:
    """What the rules read: the floor, its rises, and the answer if it turns out to be flat."""

    def __init__(self, steps: Sequence[int], values: Sequence[int], limits: Limits, epoch: int):
        self.steps, self.values, self.limits = steps, values, limits
        cycle = find_cycle(steps, values, limits)
        if epoch > cycle.length:
            cycle = replace(cycle, length=epoch, height=cycle.height or max(values) - min(values))
        self.cycle, floor = cycle, Floor(steps, values, cycle, limits)
        self.floor, self.span = floor, floor.end - floor.start
        self.rises = rises = floor.rises(floor.start + lim.WARM_UP * self.span)
        self.quiet = floor.at(floor.end)[0] - rises[-1].end if rises else self.span
        level_for = max(min(self.quiet, self.span / 2), lim.SHORTEST_LEVEL * self.span)
        self.smallest = self._smallest(level_for)
        self.flat = Growth(
            "flat",
            median(floor.slopes(floor.end - level_for)),  # its creep, without one-off jumps
            self.smallest,
            lasted=steps[-1] - (rises[-1].end if rises else steps[0] - 1),
            cycle=cycle,
            rhythm=self._rhythm(),
            last_rise=rises[-1] if rises else None,
            late_rate=floor.slope(floor.end - self.span / 2, floor.end),
        )

    def _smallest(self, level_for: float) -> float:
        floor, length = self.floor, self.cycle.length
        rates = [self.limits.per_step, floor.noise / max(level_for, 1)]
        if self.rises and self.quiet < length:  # the last trough was higher, and the next may be
            rates.append(self.rises[-1].size / length)
        if length and floor.cycles < lim.MANY_CYCLES:  # so few troughs may hide a rise between them
            rates.append(floor.slope(max(floor.start, floor.end - length), floor.end))
        if self.is_one_cycle:  # the first reading may already hold some of what was given back
            rates.append(lim.HIDDEN_SHARE * self.cycle.height / length)
        return max(rates)

    @property
    def is_one_cycle(self) -> bool:
        """Whether it piled up and fell once, over most of the run, and was not level after that."""
        cycle, last = self.cycle, self.steps[-1]
        if cycle.count != 1 or 2 * cycle.length < last - self.steps[0]:
            return False
        is_rising = self.floor.slope_since(cycle.ended) > self.limits.per_step
        return is_rising or last - cycle.ended < lim.FEWEST_STEPS

    def _rhythm(self) -> Rhythm | None:
        """Noise or a cycle cuts a steady rise into jumps too, and those are no rhythm."""
        least = lim.JUMP_OVER_NOISE * self.floor.noise
        jumps = [rise for rise in self.rises if rise.is_sudden and rise.size > least]
        jumped = sum(jump.size for jump in jumps)
        if len(jumps) < 2 or jumped < lim.SHARE_IN_JUMPS * sum(rise.size for rise in self.rises):
            return None
        every = (jumps[-1].start - jumps[0].start) / (len(jumps) - 1)
        rising = sum(jump.end - jump.start for jump in jumps) / len(jumps)
        if rising >= lim.LONGEST_JUMP * every or every <= lim.ALIKE * self.cycle.length:
            return None
        return Rhythm(jumped / len(jumps), every)

    @property
    def has_paused(self) -> bool:
        """Whether it has been level for much longer than ever before, a cycle, or a reading."""
        gaps = [later - earlier for earlier, later in pairwise(self.steps[-lim.FEWEST_READINGS :])]
        pauses = [later.start - earlier.end for earlier, later in pairwise(self.rises)]
        is_long = self.quiet > lim.PAUSES_TO_STOP * max(*gaps, *pauses, self.cycle.length)
        creep = self.floor.slope(self.floor.end - self.quiet / 2, self.floor.end)
        return bool(self.rises) and is_long and creep <= self.limits.per_step

    def unclear(self, reason: str, per_step: float | None) -> Growth:
        return replace(self.flat, trend="unclear", reason=reason, per_step=per_step)


def judge_growth(
    steps: Sequence[int], values: Sequence[int], limits: Limits, epoch: int = 0
) -> Growth:
    """`epoch` is a cycle's length where the user has given one."""
    if len(steps) < lim.FEWEST_READINGS or steps[-1] - steps[0] + 1 < lim.FEWEST_STEPS:
        return Growth(
            "unclear", None, reason="there are too few readings to judge", rule="is_short"
        )
    if max(values) == min(values):  # most counts, which need no floor
        length = steps[-1] - steps[0] + 1
        smallest = max(limits.per_step, 2 * limits.noise / length)
        return Growth("flat", 0, smallest, lasted=length, rule="is_level")
    trace = _Trace(steps, without_earlier_memory(values, limits), limits, epoch)
    return next(replace(found, rule=rule.__name__) for rule in RULES if (found := rule(trace)))


def has_stopped(trace: _Trace) -> Growth | None:
    if trace.has_paused:
        rose_for = trace.rises[-1].end - trace.rises[0].start
        return trace.flat if trace.quiet > lim.SHARE_TO_STOP * rose_for else None
    return None


def rises_in_last_half(trace: _Trace) -> Growth | None:
    return _growth_over(trace, 1 / 2)


def rises_in_whole_run(trace: _Trace) -> Growth | None:
    """For rare jumps. A long cycle leaves so few troughs that the one at the start counts too."""
    if sum(trace.floor.gains(trace.floor.end - trace.span / 2)) <= trace.limits.noise:
        return None  # a creep that has died away
    is_long = trace.cycle.length > lim.WARM_UP * trace.span
    return _growth_over(trace, 1 - lim.WARM_UP) or (_growth_over(trace, 1) if is_long else None)


def rises_at_the_end(trace: _Trace) -> Growth | None:
    shares = [share for share in lim.LATE_STARTS if share * trace.span >= lim.FEWEST_STEPS]
    return next(filter(None, (_growth_over(trace, share) for share in shares)), None)


def began_to_rise(trace: _Trace) -> Growth | None:
    last = trace.rises[-1] if trace.rises and trace.quiet <= 0 else None
    if last and last.readings >= lim.RISES and last.end - last.start > trace.cycle.length:
        rate = trace.floor.slope(last.start, last.end)
        return trace.unclear("it has only just begun to rise", rate)
    return None


def is_uneven(trace: _Trace) -> Growth | None:
    """It rose three times or more, but not in each third."""
    sizes = sorted(rise.size for rise in trace.rises)
    if sum(sizes[: 1 - lim.RISES]) <= lim.UNEVEN_SHARE * trace.limits.per_step * trace.span:
        return None
    unclear = trace.unclear("it rose in some stretches and not in others", sum(sizes) / trace.span)
    return replace(unclear, lasted=trace.span)


def rose_twice(trace: _Trace) -> Growth | None:
    if len(trace.rises) < 2:
        return None
    second, largest = sorted(trace.rises, key=lambda rise: rise.size)[-2:]
    apart = abs(largest.start - second.start)
    is_overdue = trace.floor.end - max(largest.end, second.end) > lim.OVERDUE * apart
    is_repeat = largest.is_sudden and largest.size <= lim.ALIKE * second.size
    if is_repeat and largest.size > trace.limits.per_step * apart and not is_overdue:
        reason = "it rose twice by about as much, and a third time would make it a leak"
        return trace.unclear(reason, largest.size / apart)
    return None


def creeps_of_late(trace: _Trace) -> Growth | None:
    rate = trace.flat.per_step or 0
    return trace.unclear("it has begun to rise slowly", rate) if rate > trace.smallest else None


def rises_past_its_falls(trace: _Trace) -> Growth | None:
    """Something that is freed once or twice, such as set-up data, may hide a steady rise."""
    floor, cycle, limits, values = trace.floor, trace.cycle, trace.limits, trace.values
    if not 0 < cycle.count < lim.RISES or cycle.height < lim.FALL_OVER_JITTER * floor.jitter():
        return None
    unclear = trace.unclear(
        "it rises, and has fallen too seldom for that to be a cycle", trace.flat.per_step
    )
    trough_at, trough = floor.at(floor.end)
    overall = floor.slope_since(floor.start)
    if limits.per_step < overall and _are_alike(floor.slope_since(cycle.ended), overall):
        return unclear  # it goes on as if it had never fallen, where a cycle would rise faster
    span = trace.steps[-1] - trace.steps[0]
    warm = bisect_left(trace.steps, floor.start + lim.WARM_UP * span)
    has_risen = max(values[warm:]) - values[warm] > limits.per_step * span + limits.noise
    # A second fall to a higher floor is a cycle with something set up in the first.
    above = trough - values[warm] if cycle.count == 1 else 0
    is_off = max(above, min(values[: warm + 1]) - trough) > lim.OFF_THE_FLOOR * cycle.height
    is_open = floor.cycles < lim.RISES or floor.slope_since(trough_at) > limits.per_step
    return unclear if is_open and has_risen and is_off else None


def ends_above_its_start(trace: _Trace) -> Growth | None:
    """Beneath a single cycle, a leak shows only in the trough that ends it."""
    if not trace.is_one_cycle:
        return None
    cycle, steps, values = trace.cycle, trace.steps, trace.values
    start = values[bisect_left(steps, cycle.ended - cycle.length)]
    stayed = min(values[bisect_left(steps, cycle.ended) :]) - start
    if stayed <= lim.allowed_to_stay(cycle.length, trace.limits):
        return None
    reason = f"what piled up was freed once, but about {format_bytes(stayed)} stayed"
    return trace.unclear(reason, stayed / cycle.length)


def is_level(trace: _Trace) -> Growth:
    return trace.flat


RULES: list[Callable[[_Trace], Growth | None]] = [
    has_stopped,
    rises_in_last_half,
    rises_in_whole_run,
    rises_at_the_end,
    began_to_rise,
    is_uneven,
    rose_twice,
    creeps_of_late,
    rises_past_its_falls,
    ends_above_its_start,
    is_level,
]


def _are_alike(one: float, other: float) -> bool:
    return one / lim.ALIKE <= other <= one * lim.ALIKE


def _is_straight(slopes: Sequence[float]) -> bool:
    return max(slopes) <= lim.STRAIGHT * min(slopes)


def _growth_over(trace: _Trace, share: float) -> Growth | None:
    """Of the last `share` of the floor, if it keeps rising there."""
    floor, least = trace.floor, lim.SLOWEST_THIRD * trace.limits.per_step
    start = floor.end - share * trace.span
    if not _keeps_rising(trace, start):
        return None
    slopes, third, rhythm = floor.slopes(start), (floor.end - start) / lim.RISES, trace.flat.rhythm
    rate = floor.slope(start, floor.end)
    if rate > lim.ONE_JUMP * median(slopes) and not rhythm:
        rate = median(slopes)
    if _are_alike(rate, under := floor.slope_underneath(start)):
        rate = under
    since = start
    while since > floor.start and floor.slope(since - third, since) > least:
        since -= third
    growing = replace(
        trace.flat,
        trend="growing",
        per_step=rate,
        # Or else it is a few jumps on top of something else.
        rhythm=rhythm if rhythm and _are_alike(rate, rhythm.jump / rhythm.every) else None,
        smallest=max(trace.limits.per_step, floor.noise / max(floor.end - start, 1)),
        lasted=trace.steps[-1] - round(max(since, floor.start)) + 1,
        is_straight=_is_straight(slopes),
        is_slowing=not _is_straight(slopes) and _has_slowed(trace, slopes),
    )
    if trace.has_paused:
        return replace(growing, trend="unclear", reason="it has only just stopped rising")
    return growing


def _keeps_rising(trace: _Trace, start: float) -> bool:
    """Whether each third from `start` on rose, so that no one or two jumps can be the cause."""
    floor, limits = trace.floor, trace.limits
    gains, slopes = floor.gains(start), floor.slopes(start)
    if median(slopes) <= limits.per_step or min(slopes) <= lim.SLOWEST_THIRD * limits.per_step:
        return False
    if _is_straight(slopes) and sum(gains) > limits.noise:  # no accident, whatever the scatter
        return True
    # A few troughs can be in rising order by chance, and do not show their scatter.
    is_known = floor.cycles >= (lim.MANY_CYCLES if floor.has_fallen else lim.MANY_LEVEL_CYCLES)
    chance = max(floor.noise, 0 if is_known else lim.TROUGHS_SCATTER * trace.cycle.height)
    # Require a real rise in all three. Further back, set-up makes jumps of any size.
    is_recent = start >= floor.start + trace.span / 2
    least = lim.OF_MEDIAN_THIRD * median(gains) if is_recent else lim.OF_LARGEST_THIRD * max(gains)
    is_above_chance = median(gains) > lim.MEDIAN_OVER_CHANCE * chance
    return is_above_chance and min(gains) > max(least, lim.LEAST_OVER_CHANCE * chance)


def _has_slowed(trace: _Trace, slopes: Sequence[float]) -> bool:
    """As a cache does while it fills: against the earlier thirds, or each earlier doubling."""
    floor = trace.floor
    ends = [floor.start + trace.span / 2**power for power in range(lim.DOUBLINGS, 0, -1)]
    earlier = [median(floor.slopes(start, end)) for start, end in pairwise(ends)]
    is_falling = all(later < lim.FALLING * before for before, later in pairwise(slopes))
    has_slowed = median(slopes) < lim.SLOWED_TO * median(earlier)
    return has_slowed or (is_falling and not trace.flat.rhythm)


def final_climb(
    steps: Sequence[int], values: Sequence[int], per_step: float, rises: int, strides: Sequence[int]
) -> Growth | None:
    """Growth of `per_step` or more in each of the last `rises` stretches of a few readings."""
    for stride in strides:
        marks = range(len(steps) - 1 - rises * stride, len(steps), stride)
        if marks[0] < 0:
            continue
        points = [(steps[mark], min(values[mark:])) for mark in marks]
        slopes = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(points)]
        rate = median(slopes)
        if min(slopes) >= max(per_step, lim.SLOWEST_STRETCH * rate):
            # The first of these readings may be from long before the climb began.
            lasted = min(steps[-1] - points[0][0], round((values[-1] - points[0][1]) / rate))
            return Growth("growing", rate, per_step, lasted=lasted, is_straight=True, rule="climbs")
    return None
