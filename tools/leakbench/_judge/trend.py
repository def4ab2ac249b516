"""The one test of a trace, for a meter's readings and for a holder's sizes.

An exported script has a copy of these functions, with the constants written in. So they use
nothing else but `accumulate` and `pairwise`, and their lines are at most 96 characters long.
"""

from itertools import accumulate, pairwise

from .limits import ALIKE, RISES, STOP_PARTS, UNEVEN_NOISES, WARM_UP_PARTS

Rises = list[tuple[int, int, float]]  # the step before each, the step after it, and its size
Series = list[int]


def lasting_rises(
    steps: Series, values: Series, per_step: float, noise: float
) -> tuple[Rises, int, int, int]:
    """Return the rises that stayed, the last low step, and the cycles' length and height."""
    floor = list(accumulate(values[::-1], min))[::-1]
    lows = [n for n, value in enumerate(values) if value <= floor[n] + noise]
    cycle = max([0, *(steps[b] - steps[a] for a, b in pairwise([0, *lows]) if b > a + 1)])
    height = max(value - low for value, low in zip(values, floor, strict=True))
    rises: Rises = []
    base = last = lows[0]
    for n in lows[1:]:
        if steps[last] > steps[-1] - cycle and floor[n] > values[-1] - ALIKE * height:
            continue  # this may be one more cycle, which has not fallen yet
        gain = floor[n] - floor[base]
        allowed = per_step * (steps[n] - steps[base])
        if gain > max(allowed, noise):
            rises.append((steps[base], steps[n], gain))
        base = base if allowed < gain <= noise else n
        last = n
    return rises, steps[last], cycle, height


def trend(steps: Series, values: Series, per_step: float, noise: float) -> tuple[str, int]:
    """Return "flat", "unsure", "uneven" or "growing", and the step at which that began."""
    rises, end, cycle, height = lasting_rises(steps, values, per_step, noise)
    length = steps[-1] - steps[0]
    rises = [rise for rise in rises if rise[1] > steps[0] + length / WARM_UP_PARTS]
    if len(rises) < 2:
        return "flat", steps[0]
    since = rises[0][0]
    quiet = end - rises[-1][1]
    pauses = [later[0] - earlier[1] for earlier, later in pairwise(rises)]
    pause = max(cycle, sorted(stop - start for start, stop, _ in rises)[(len(rises) - 1) // 2])
    wait = RISES * max(pause, *pauses)
    if len(rises) < STOP_PARTS:  # so few do not show how long a pause can be
        wait = STOP_PARTS * (rises[-1][1] - since)
    if quiet > max(min(wait, length / 2), ALIKE * cycle, (end - since) / STOP_PARTS):
        return "flat", since
    has_paused = quiet > RISES * max(pause, *pauses[len(pauses) // 2 :])
    # A creep counts here too, since it adds to the jumps of a table that doubles.
    climbs = lasting_rises(steps, values, per_step / ALIKE, noise)[0]
    climbs = [rise for rise in climbs if rise[1] > steps[0] + length / WARM_UP_PARTS]
    usual = ALIKE * sorted(size for _, _, size in climbs or rises)[-RISES:][0]
    for first, (start, _, _) in enumerate([] if has_paused else climbs[:-2]):
        thirds = [0.0, 0.0, 0.0]
        for _, stop, size in climbs[first:]:
            thirds[(stop - start - 1) * 3 // (end - start)] += min(size, usual)
        allowed = per_step * (end - start) / 3
        # A few troughs can be in rising order by chance.
        is_sure = sum(thirds) > height or end - start > ALIKE * RISES * cycle
        if is_sure and min(thirds) > allowed / ALIKE and sorted(thirds)[1] > allowed:
            return "growing", start
    sizes = sorted(size for _, _, size in rises)
    enough = max(per_step * (end - since) / ALIKE, UNEVEN_NOISES * noise)
    if len(sizes) >= RISES and sum(min(size, usual) for size in sizes) > enough:
        return "unsure" if has_paused else "uneven", since
    is_repeat = max(sizes[-1], enough) < ALIKE * sizes[-2]
    return ("unsure", since) if is_repeat else ("flat", steps[0])
