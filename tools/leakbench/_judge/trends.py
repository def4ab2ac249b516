"""The trends of all of a loop's traces, and which meter to give its growth on."""

from bisect import bisect_left
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from .._meters.table import METERS, Noise, Resource, total_within
from .._meters.trace import Trace
from .growth import Growth, judge_growth
from .limits import (
    ALIKE,
    CLEAN_STEPS,
    DEVICE_WEIGHT,
    FEWEST_STEPS,
    OUTSIDE_HEAP,
    OWN_SHARE,
    STOP_PARTS,
    Limits,
    limits_of,
)

Traces = Mapping[str, Trace]


@dataclass(frozen=True)
class Trends:
    growths: Mapping[str, Growth]  # of every judged meter, the main one first
    other_gpu: Growth | None = None  # of memory that may be this process's or another's

    @property
    def unattributed(self) -> float:
        """What that memory may gain a step."""
        growth = self.other_gpu
        return max(growth.per_step or 0, 0) if growth and not growth.is_flat else 0

    @property
    def growing(self) -> dict[str, float]:
        """The gain a step of each meter that grows."""
        return self._rates("growing")

    @property
    def rising(self) -> dict[str, float]:
        """The same or, where none grows for certain, of those that may."""
        return self.growing or self._rates("uneven", "unsure")

    @property
    def shares(self) -> dict[str, float]:
        """The rising bytes, each counted under the innermost meter that sees it."""
        return _innermost(self.rising)

    @property
    def own_rates(self) -> dict[str, float]:
        """The same, of every meter that is not flat."""
        return _innermost(self._rates("growing", "uneven", "unsure"))

    @property
    def bytes_per_step(self) -> float:
        """Over all meters, with none counted twice."""
        return sum(self.shares.values())

    @property
    def meter(self) -> str:
        """The meter in bytes that rises most steadily and most, or else the main one."""
        priority = {
            name: (
                not self.growths[name].is_slowing,
                rate * (1 if METERS[name].uses_up is Resource.MEMORY else DEVICE_WEIGHT),
            )
            for name, rate in self.shares.items()
        }
        return max(priority, key=priority.__getitem__, default=next(iter(self.growths)))

    @property
    def growth(self) -> Growth:
        return self.growths[self.meter]

    @property
    def can_be_held(self) -> bool:
        """Whether that meter reads memory which a holder in this process can have."""
        return METERS[self.meter].can_be_held

    def with_growths(self, growths: Mapping[str, Growth]) -> "Trends":
        return replace(self, growths={**self.growths, **growths})

    def _rates(self, *trends: str) -> dict[str, float]:
        return {
            name: growth.per_step
            for name, growth in self.growths.items()
            if growth.trend in trends and growth.per_step and growth.per_step > 0
        }


def _innermost(rising: Mapping[str, float]) -> dict[str, float]:
    rates = {name: rate for name, rate in rising.items() if not METERS[name].is_count}
    own = {name: rate - total_within(name, rates) for name, rate in rates.items()}
    return {name: rate for name, rate in own.items() if rate > OWN_SHARE * rates[name]}


def limits_for(
    meters: Collection[str], heap: Limits, *, resident: bool = False, allow: float = 0
) -> dict[str, tuple[float, float]]:
    """Return the limits of those `meters` that are judged, the main one first.

    Resident memory is judged when asked for, or where it stands in for a blind heap meter.
    """
    judged = [name for name, meter in METERS.items() if meter.is_judged and name in meters]
    if "resident" in meters and (resident or "heap" not in meters):
        judged.insert(sum(METERS[name].is_device for name in judged), "resident")
    judged += ["cuda_other"] if "cuda_other" in meters else []
    return {name: limits_of(name, heap, allow) for name in judged}


def judge_trace(trace: Trace, limits: Limits) -> Growth:
    return judge_growth(trace["steps"], trace["values"], limits)


def judge_traces(traces: Traces, limits: Mapping[str, tuple[float, float]]) -> Trends:
    growths: dict[str, Growth] = {}
    for name, limit in limits.items():
        trace = traces[name]
        # Workers, and a device that has only just started, must not hold up the others' verdict.
        if growths and len(trace["steps"]) < FEWEST_STEPS and not METERS[name].is_in_use:
            continue
        growths[name] = judge_trace(trace, Limits(*limit))
    for name in [name for name in growths if METERS[name].is_outside_heap]:
        if not _gains_pages(growths[name], METERS[name].noise, traces):
            growths[name] = _without_a_trend(name, growths[name], traces)
    other_gpu = growths.pop("cuda_other", None)
    return Trends(growths, other_gpu)


def _without_a_trend(meter: str, growth: Growth, traces: Traces) -> Growth:
    """Call growth beyond the heap flat, unless it has risen twice by climbing all the way.

    Two rises may be two of malloc's jumps, and a leak has only that many until it has its third.
    """
    may_leak = METERS[meter].noise is Noise.OUTSIDE_HEAP and growth.rises >= ALIKE
    if not (may_leak and _climbs(traces[meter]) and _climbs(traces["resident"])):
        return replace(growth, trend="flat", has_stopped=False)
    steps = traces[meter]["steps"]
    values = traces[meter]["values"]
    rate = (values[-1] - values[0]) / (steps[-1] - steps[0])
    return replace(growth, trend="unsure", per_step=rate, is_steady=True, has_stopped=False)


def _climbs(trace: Trace) -> bool:
    """Return True if each of a few equal stretches of a trace has about its share of the gain."""
    steps = trace["steps"]
    ends = [
        steps[0] + (steps[-1] - steps[0]) * part // STOP_PARTS for part in range(STOP_PARTS + 1)
    ]
    levels = [trace["values"][bisect_left(steps, end)] for end in ends[1:]]  # after the warm-up
    share = (levels[-1] - levels[0]) / (STOP_PARTS - 1)
    return all(later - earlier > share / ALIKE > 0 for earlier, later in pairwise(levels))


def _gains_pages(growth: Growth, noise: Noise, traces: Traces) -> bool:
    """Return True if growth beyond the heap is more than malloc's own comings and goings.

    It jumps as freed blocks stay resident, rises as the heap falls, and takes a while to settle.
    """
    is_settling = noise is Noise.PAGES and growth.lasted < CLEAN_STEPS
    if growth.trend != "growing" or is_settling:
        return False
    resident = judge_trace(traces["resident"], OUTSIDE_HEAP)
    # Free space that malloc has handed back may have hidden the rise from the resident set.
    could_hide = growth.is_straight and (resident.smallest or 0) > (growth.per_step or 0)
    return not resident.is_flat or (could_hide and noise is not Noise.PAGES)
