"""The trends of all of a loop's traces, and which meter to give its growth on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum

from .._meters.table import METERS, Resource, label_of, total_within
from .._meters.trace import Trace
from .growth import Growth, judge_growth
from .limits import DEVICE_WEIGHT, OWN_SHARE, Limits, limits_of

Traces = Mapping[str, Trace]


class Verdict(str, Enum):
    LEAK = "leak"
    CLEAN = "clean"
    INCONCLUSIVE = "inconclusive"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Trends:
    growths: Mapping[str, Growth]  # of every judged meter, the main one first
    limits: Mapping[str, Limits]
    other_gpu: Growth | None = None  # of memory that may be this process's or another's
    maps_more: bool = False  # the address space grows along with what is unexplained

    @property
    def unattributed(self) -> float:
        """What that memory may gain a step."""
        growth = self.other_gpu
        return max(growth.per_step or 0, 0) if growth and growth.trend != "flat" else 0

    @property
    def growing(self) -> dict[str, float]:
        """The gain a step of each meter that grows."""
        return self._rates("growing")

    @property
    def rising(self) -> dict[str, float]:
        """The same or, where none grows for certain, of those that may."""
        return self.growing or self._rates("unclear")

    @property
    def creeps(self) -> bool:
        """Whether a trace that counts as flat has of late gained more a step than is allowed."""
        return any(
            growth.late_rate > self.limits[name].per_step
            for name, growth in self.growths.items()
            if growth.trend == "flat" and METERS[name].is_in_use
        )

    @property
    def shares(self) -> dict[str, float]:
        """The rising bytes, each counted under the innermost meter that sees it."""
        rates = {name: rate for name, rate in self.rising.items() if not METERS[name].is_count}
        own = {name: rate - total_within(name, rates) for name, rate in rates.items()}
        return {name: rate for name, rate in own.items() if rate > OWN_SHARE * rates[name]}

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
    def doubt(self) -> str:
        """Why a meter can be called neither flat nor growing, if one cannot."""
        unclear = [name for name, growth in self.growths.items() if growth.trend == "unclear"]
        name = self.meter if self.meter in unclear else next(iter(unclear), None)
        return f"{label_of(name)}: {self.growths[name].reason}" if name else ""

    def with_growth(self, meter: str, growth: Growth) -> "Trends":
        return replace(self, growths={**self.growths, meter: growth})

    def _rates(self, trend: str) -> dict[str, float]:
        return {
            name: growth.per_step
            for name, growth in self.growths.items()
            if growth.trend == trend and growth.per_step and growth.per_step > 0
        }


def limits_for(
    meters: Collection[str], heap: Limits, *, resident: bool = False, allow: float = 0
) -> dict[str, Limits]:
    """The limits of those `meters` that are judged, the main one first.

    Resident memory is judged when asked for, or where it stands in for a blind heap meter.
    """
    judged = [name for name, meter in METERS.items() if meter.is_judged and name in meters]
    if "resident" in meters and (resident or "heap" not in meters):
        judged.insert(sum(METERS[name].is_device for name in judged), "resident")
    return {name: limits_of(name, heap, allow) for name in judged}


def judge_trace(trace: Trace, limits: Limits, epoch: int = 0) -> Growth:
    return judge_growth(trace["steps"], trace["values"], limits, epoch)


def judge_traces(
    traces: Traces, limits: Mapping[str, Limits], allow: float, epoch: int = 0
) -> Trends:
    growths = {name: judge_trace(traces[name], limit, epoch) for name, limit in limits.items()}
    if "cuda_other" not in traces:
        return Trends(growths, limits)
    other = limits_of("cuda_other", allow=allow)
    return Trends(growths, limits, judge_trace(traces["cuda_other"], other, epoch))
