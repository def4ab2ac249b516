"""One verdict from all the traces of a loop."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum

from .._base.units import KIB, MIB
from .._meters.trace import Trace
from .growth import Growth, Limits, judge_growth

# A list of floats gains 40 B a step, and is no leak; 64 B a step must be found.
EXACT_HEAP = Limits(per_step=48, noise=1 * KIB)
# malloc's per-thread caches count as in use, and fill at about 100 B a step.
DEFAULT_HEAP = Limits(per_step=256, noise=32 * KIB)
# XLA's runtime frees its buffers from other threads, a little later.
XLA_HEAP = Limits(per_step=256, noise=2 * MIB)
# Healthy loops gain up to 50 KB a step of resident memory for a while.
RESIDENT = Limits(per_step=64 * KIB, noise=4 * MIB)
DEVICE = Limits(per_step=48, noise=1 * KIB)
COUNT = Limits(per_step=0, noise=0)

COUNT_METERS = ("threads", "descriptors", "xla_tensors", "xla_graphs", "jittor_vars")


class Verdict(str, Enum):
    LEAK = "leak"
    CLEAN = "clean"
    INCONCLUSIVE = "inconclusive"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    meter: str  # the meter in bytes that grows most, or else the main one
    growths: Mapping[str, Growth]  # of every judged meter
    reason: str = ""

    @property
    def growth(self) -> Growth:
        return self.growths[self.meter]

    @property
    def growing(self) -> dict[str, float]:
        """Gain a step, of each meter that grows."""
        return {
            name: growth.per_step
            for name, growth in self.growths.items()
            if growth.trend == "growing" and growth.per_step
        }


def limits_for(
    meters: Mapping[str, object], heap: Limits, *, resident: bool = False, allow: float = 0
) -> dict[str, Limits]:
    """The limits of those `meters` that are judged, the main one first.

    Resident memory is judged when asked for, or where it stands in for a blind heap meter.
    `allow` is growth in bytes a step that is intended.
    """
    in_bytes = {"cuda_allocated": DEVICE, "xla_allocated": DEVICE}
    if resident or "heap" not in meters:
        in_bytes["resident"] = RESIDENT
    in_bytes |= {"heap": heap, "python_heap": heap, "shared": DEFAULT_HEAP, "tree": RESIDENT}
    limits = {name: replace(it, per_step=max(it.per_step, allow)) for name, it in in_bytes.items()}
    limits |= dict.fromkeys(COUNT_METERS, COUNT)
    return {name: it for name, it in limits.items() if name in meters}


def judge_traces(
    traces: Mapping[str, Trace], limits: Mapping[str, Limits], cycle: int = 0
) -> Finding:
    """A leak when any meter in `limits` grows, and clean only when every one is flat."""
    growths = {
        name: judge_growth(traces[name]["steps"], traces[name]["values"], it, cycle)
        for name, it in limits.items()
    }
    main = next(iter(limits))
    growing = [name for name, growth in growths.items() if growth.trend == "growing"]
    if growing:
        in_bytes = [name for name in growing if limits[name] != COUNT]
        largest = max(in_bytes, key=lambda name: growths[name].per_step or 0, default=main)
        return Finding(Verdict.LEAK, largest, growths)
    for name, growth in growths.items():
        if growth.trend == "unclear":
            return Finding(Verdict.INCONCLUSIVE, main, growths, f"{name}: {growth.reason}")
    return Finding(Verdict.CLEAN, main, growths)
