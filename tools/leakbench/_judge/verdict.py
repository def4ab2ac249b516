"""What all the traces of a loop show, and which meter to give it on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum

from .._meters.table import METERS, Noise, Resource, label_of
from .._meters.trace import Trace
from .growth import Growth, judge_growth
from .limits import DEVICE_WEIGHT, LIMITS, OWN_SHARE, WORKERS, Limits

Traces = Mapping[str, Trace]

# Whatever the meter on the right reads, the one on the left reads too.
_INCLUDES = {
    "cuda_reserved": "cuda_allocated",
    "cuda_driver": "cuda_reserved",
    "shared": "cuda_pinned",
    "resident": "heap",
    "tree": "worker_pages",
    "worker_pages": "workers",
}


class Verdict(str, Enum):
    LEAK = "leak"
    CLEAN = "clean"
    INCONCLUSIVE = "inconclusive"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Finding:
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
    def shares(self) -> dict[str, float]:
        """The rising bytes, each counted under the innermost meter that sees it."""
        rates = {name: rate for name, rate in self.rising.items() if not METERS[name].is_count}
        own = {name: rate - _inner_rate(name, rates) for name, rate in rates.items()}
        return {name: rate for name, rate in own.items() if rate > OWN_SHARE * rates[name]}

    @property
    def bytes_per_step(self) -> float:
        """Over all meters, with none counted twice."""
        return sum(self.shares.values())

    @property
    def meter(self) -> str:
        """The meter in bytes that rises most steadily and most, or else the main one."""
        weighed = {
            name: (
                not self.growths[name].is_slowing,
                rate * (1 if METERS[name].uses_up is Resource.MEMORY else DEVICE_WEIGHT),
            )
            for name, rate in self.shares.items()
        }
        return max(weighed, key=weighed.__getitem__, default=next(iter(self.growths)))

    @property
    def growth(self) -> Growth:
        return self.growths[self.meter]

    @property
    def doubt(self) -> str:
        """Why a meter can be called neither flat nor growing, if one cannot."""
        unclear = [name for name, it in self.growths.items() if it.trend == "unclear"]
        name = self.meter if self.meter in unclear else next(iter(unclear), None)
        return f"{label_of(name)}: {self.growths[name].reason}" if name else ""

    def with_growth(self, meter: str, growth: Growth) -> "Finding":
        return replace(self, growths={**self.growths, meter: growth})

    def _rates(self, trend: str) -> dict[str, float]:
        return {
            name: growth.per_step
            for name, growth in self.growths.items()
            if growth.trend == trend and growth.per_step and growth.per_step > 0
        }


def _inner_rate(name: str, rates: Mapping[str, float]) -> float:
    inner = _INCLUDES.get(name)
    return rates.get(inner) or _inner_rate(inner, rates) if inner else 0


def limits_for(
    meters: Collection[str], heap: Limits, *, resident: bool = False, allow: float = 0
) -> dict[str, Limits]:
    """The limits of those `meters` that are judged, the main one first.

    Resident memory is judged when asked for, or where it stands in for a blind heap meter.
    `allow` is growth in bytes a step that is intended.
    """
    judged = [name for name, meter in METERS.items() if meter.is_judged and name in meters]
    if "resident" in meters and (resident or "heap" not in meters):
        judged.insert(sum(METERS[name].is_device for name in judged), "resident")
    limits = {}
    for name in judged:
        # Shared memory has a heap's small change, whatever was done to quieten malloc.
        is_heap = METERS[name].noise is Noise.HEAP and name != "shared"
        other = WORKERS if METERS[name].in_workers else LIMITS[METERS[name].noise]
        usual = heap if is_heap else other
        limits[name] = _allowing(usual, 0 if METERS[name].is_count else allow)
    return limits


def _allowing(limits: Limits, allow: float) -> Limits:
    return replace(limits, per_step=max(limits.per_step, allow))


def judge_trace(trace: Trace, limits: Limits, epoch: int = 0) -> Growth:
    return judge_growth(trace["steps"], trace["values"], limits, epoch)


def judge_traces(
    traces: Traces, limits: Mapping[str, Limits], allow: float, epoch: int = 0
) -> Finding:
    growths = {name: judge_trace(traces[name], it, epoch) for name, it in limits.items()}
    if "cuda_other" not in traces:
        return Finding(growths, limits)
    other = _allowing(LIMITS[Noise.SEGMENTS], allow)
    return Finding(growths, limits, judge_trace(traces["cuda_other"], other, epoch))
