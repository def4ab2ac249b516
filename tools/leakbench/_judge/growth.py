"""Whether one trace grows: whether its floor keeps rising, at any scale. See docs/verdicts.md."""

import functools
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import Literal

from .cycles import Cycle, find_cycle
from .floor import Floor, Rise
from .limits import (
    ALIKE,
    FALLING,
    FEWEST_READINGS,
    FEWEST_STEPS,
    MANY_CYCLES,
    PAUSES_TO_STOP,
    SHARE_TO_STOP,
    SLOWED_TO,
    STRAIGHT,
    WARM_UP,
    Limits,
)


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
    is_uneven: bool = False  # it rose three times or more, but not in each third
    last_rise: Rise | None = None  # the last one after the warm-up


def judge_growth(
    steps: Sequence[int], values: Sequence[int], limits: Limits, epoch: int = 0
) -> Growth:
    """`epoch` is a cycle's length where the user has given one."""
    if len(steps) < FEWEST_READINGS or steps[-1] - steps[0] + 1 < FEWEST_STEPS:
        return Growth("unclear", None, reason="there are too few readings to judge")
    length = steps[-1] - steps[0] + 1
    if max(values) == min(values):
        return Growth("flat", 0, max(limits.per_step, 2 * limits.noise / length), lasted=length)
    cycle = find_cycle(steps, values, limits)
    if epoch > cycle.length:
        cycle = replace(cycle, length=epoch, height=cycle.height or max(values) - min(values))
    floor = Floor(steps, values, cycle, limits)
    span = floor.end - floor.start
    half = floor.end - span / 2
    rises = floor.rises(floor.start + WARM_UP * span)
    quiet = floor.at(floor.end)[0] - rises[-1].end if rises else span
    smallest = max(limits.per_step, floor.noise / max(min(quiet, span / 2), span / 8, 1))
    if rises and quiet < cycle.length:  # the last trough was higher, and the next may be too
        smallest = max(smallest, rises[-1].size / cycle.length)
    if cycle.length and floor.cycles < MANY_CYCLES:  # so few troughs may hide a rise between them
        smallest = max(smallest, floor.slope(max(floor.start, floor.end - cycle.length), floor.end))
    flat = Growth(
        "flat",
        _level_slope(floor, max(half, floor.end - quiet)),
        smallest,
        lasted=steps[-1] - rises[-1].end if rises else length,
        cycle=cycle,
        rhythm=_rhythm(rises, floor, cycle),
        last_rise=rises[-1] if rises else None,
    )
    has_paused = bool(rises) and _has_paused(floor, rises, quiet, steps, cycle, limits)
    if has_paused and quiet > SHARE_TO_STOP * (rises[-1].end - rises[0].start):
        return flat
    # The last half first. The whole run shows rare jumps, and its end a leak that started late.
    # A long cycle leaves so few troughs that the one at the start must count too.
    whole = [1 - WARM_UP, *[1] * (cycle.length > WARM_UP * span)]
    whole *= sum(floor.gains(half)) > limits.noise  # or it is a creep that has died away
    late = [share for share in (1 / 4, 1 / 8, 1 / 16) if share * span >= FEWEST_STEPS]
    for share in (1 / 2, *whole, *late):
        start = floor.end - share * span
        if _keeps_rising(floor, start, limits, cycle):
            growing = _growing(floor, start, limits, flat, steps[-1])
            if has_paused:
                return replace(growing, trend="unclear", reason="it has only just stopped rising")
            return growing
    if rises and (doubtful := _doubtful(floor, rises, limits, flat)):
        return doubtful
    if (flat.per_step or 0) > smallest:
        return replace(flat, trend="unclear", reason="it has risen of late, but not for long")
    if 0 < cycle.count <= 2 and _rises_past_its_falls(steps, values, floor, cycle, limits):
        return replace(flat, trend="unclear", reason="it rises, and its falls are not a cycle")
    return flat


def _rises_past_its_falls(
    steps: Sequence[int], values: Sequence[int], floor: Floor, cycle: Cycle, limits: Limits
) -> bool:
    """Something that is freed once or twice, such as set-up data, may hide a steady rise."""
    if cycle.height < 8 * floor.jitter():  # the falls are noise
        return False
    (trough_at, trough), span = floor.at(floor.end), steps[-1] - steps[0]
    overall, since = floor.slope(floor.start, floor.end), floor.slope_since(trough_at)
    if limits.per_step < overall and since / ALIKE < overall < since * ALIKE:
        return True  # it goes on as from trough to trough, where a tooth would be steeper
    warm = bisect_left(steps, floor.start + WARM_UP * span)
    has_risen = max(values[warm:]) - values[warm] > limits.per_step * span + limits.noise
    # A second fall to a higher floor is a cycle with something set up in the first.
    above = trough - values[warm] if cycle.count == 1 else 0
    distance = max(above, min(values[: warm + 1]) - trough)
    is_open = floor.cycles < 3 or since > limits.per_step
    return is_open and has_risen and distance > cycle.height / 4


def _is_straight(slopes: Sequence[float]) -> bool:
    return max(slopes) <= STRAIGHT * min(slopes)


def _keeps_rising(floor: Floor, start: float, limits: Limits, cycle: Cycle) -> bool:
    """Whether each third from `start` on rose, so that no one or two jumps can be the cause."""
    gains = floor.gains(start)
    slopes = floor.slopes(start)
    if median(slopes) <= limits.per_step or min(slopes) <= limits.per_step / 2:
        return False
    if _is_straight(slopes) and sum(gains) > limits.noise:  # no accident, whatever the scatter
        return True
    # A few troughs can be in rising order by chance, and do not show their scatter.
    is_known = floor.cycles >= (MANY_CYCLES if floor.has_fallen else MANY_CYCLES - 2)
    chance = floor.noise if is_known else max(floor.noise, cycle.height / 2)
    is_recent = start >= (floor.start + floor.end) / 2
    # Noise must not make a third beside two jumps. Further back, set-up makes jumps of any size.
    least = max(chance / 4, median(gains) / 8 if is_recent else max(gains) / 4)
    return median(gains) > chance / 2 and min(gains) > least


def _growing(floor: Floor, start: float, limits: Limits, flat: Growth, now: int) -> Growth:
    slopes, third = floor.slopes(start), (floor.end - start) / 3
    rate = floor.slope(start, floor.end)
    if rate > 2 * median(slopes) and not flat.rhythm:  # a single jump is no part of the rate
        rate = median(slopes)
    under = floor.slope_underneath(start)
    if rate / ALIKE <= under <= rate * ALIKE:
        rate = under
    since = start
    while since > floor.start and floor.slope(since - third, since) > limits.per_step / 2:
        since -= third
    is_straight, rhythm = _is_straight(slopes), flat.rhythm
    if rhythm and not rate / ALIKE < rhythm.jump / rhythm.every < rate * ALIKE:
        rhythm = None  # a few jumps on top of something else
    return replace(
        flat,
        trend="growing",
        per_step=rate,
        rhythm=rhythm,
        smallest=max(limits.per_step, floor.noise / max(floor.end - start, 1)),
        lasted=now - round(max(since, floor.start)) + 1,
        is_straight=is_straight,
        is_slowing=not is_straight and _has_slowed(floor, slopes, in_jumps=bool(flat.rhythm)),
    )


def _has_slowed(floor: Floor, slopes: Sequence[float], *, in_jumps: bool) -> bool:
    """As a cache does while it fills: against the earlier thirds, or each earlier doubling."""
    span = floor.end - floor.start
    ends = [floor.start + span / 2**power for power in range(6, 0, -1)]
    earlier = [median(floor.slopes(start, end)) for start, end in pairwise(ends)]
    is_falling = all(later < FALLING * before for before, later in pairwise(slopes))
    return (is_falling and not in_jumps) or median(slopes) < SLOWED_TO * median(earlier)


def _level_slope(floor: Floor, start: float) -> float:
    """The creep of a floor that does not grow, without its one-off jumps."""
    start = min(start, floor.end - (floor.end - floor.start) / 8)
    return median(floor.slopes(start))


def _has_paused(
    floor: Floor,
    rises: Sequence[Rise],
    quiet: int,
    steps: Sequence[int],
    cycle: Cycle,
    limits: Limits,
) -> bool:
    """Whether it has been level for much longer than ever before, a cycle, or between readings."""
    gaps = [later - earlier for earlier, later in pairwise(steps[-FEWEST_READINGS:])]
    pauses = [later.start - earlier.end for earlier, later in pairwise(rises)]
    is_long = quiet > PAUSES_TO_STOP * max(*gaps, *pauses, cycle.length)
    return is_long and floor.slope(floor.end - quiet / 2, floor.end) <= limits.per_step


def _rhythm(rises: Sequence[Rise], floor: Floor, cycle: Cycle) -> Rhythm | None:
    """Noise or a cycle cuts a steady rise into jumps too, and those are no rhythm."""
    jumps = [rise for rise in rises if rise.size > 3 * floor.noise]
    if len(jumps) < 2 or sum(it.size for it in jumps) < 0.75 * sum(it.size for it in rises):
        return None
    every = (jumps[-1].start - jumps[0].start) / (len(jumps) - 1)
    rising = sum(it.end - it.start for it in jumps) / len(jumps)
    if rising >= every / 3 or every <= 1.5 * cycle.length:
        return None
    return Rhythm(sum(it.size for it in jumps) / len(jumps), every)


def _doubtful(floor: Floor, rises: Sequence[Rise], limits: Limits, flat: Growth) -> Growth | None:
    """Where the rises are too few or too uneven for a leak, and too many for set-up."""
    last, cycle = rises[-1], flat.cycle
    doubtful = functools.partial(replace, flat, trend="unclear")
    is_latest = last.end >= floor.at(floor.end)[0]
    if is_latest and last.readings >= 3 and last.end - last.start > cycle.length:
        rate = floor.slope(last.start, last.end)
        return doubtful(per_step=rate, reason=f"it began to rise at step {last.start:,}")
    # The first cycle holds the warm-up, and a later one has no such excuse.
    if is_latest and 1 < cycle.count < MANY_CYCLES / 2 and last.size > 2 * cycle.blur:
        rate = last.size / cycle.length
        earlier = sum(floor.gains(floor.start)) - last.size  # a leak would have raised these too
        if rate > limits.per_step and earlier > last.size / 2:
            return doubtful(per_step=rate, reason="its last cycle ended higher than the one before")
    *others, largest = sorted(rises, key=lambda rise: rise.size)
    span = floor.end - floor.start
    if sum(rise.size for rise in others[:-1]) > limits.per_step * span / 4:
        return doubtful(
            per_step=sum(rise.size for rise in rises) / span,
            reason="it rose in some stretches and not in others",
            lasted=floor.end - floor.start,
            is_uneven=True,
        )
    if others and largest.size <= ALIKE * others[-1].size and largest.is_sudden:
        apart = abs(largest.start - others[-1].start)
        is_overdue = floor.end - max(largest.end, others[-1].end) > 2 * apart
        if largest.size > limits.per_step * apart and not is_overdue:
            reason = "it rose twice by about as much, and a third time would make it a leak"
            return doubtful(per_step=largest.size / apart, reason=reason)
    return None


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
        if min(slopes) >= max(per_step, rate / 3):
            # The first of these readings may be from long before the climb began.
            lasted = min(steps[-1] - points[0][0], round((values[-1] - points[0][1]) / rate))
            return Growth("growing", rate, per_step, lasted=lasted, is_straight=True)
    return None
