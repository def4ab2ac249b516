"""Which meter decides what, for each kind of scenario. The runner and exported scripts share it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from .._base.units import format_bytes
from .._meters.trace import Trace
from .status import EXACT_NOISE, RATIO, RESIDENT_NOISE, exceeds
from .verdict import (
    COUNT_METERS,
    DEFAULT_HEAP,
    EXACT_HEAP,
    XLA_HEAP,
    Finding,
    Verdict,
    judge_traces,
    limits_for,
)

DEVICE_METERS = ("cuda_allocated", "xla_allocated")
BLIND = "the heap meter is blind, and a small leak would not show"

Figure = tuple[int, str]  # bytes, and their meter


@dataclass(frozen=True)
class Method:
    kind: str
    backend: str
    resident: bool  # resident memory decides, as the heap cannot show the pattern
    exact_heap: bool  # malloc was tuned so that a freed block counts as free at once
    intended_growth: float


def resident_meter(meters: Collection[str]) -> str:
    return "tree" if "tree" in meters else "resident"


def judge_variant(method: Method, traces: Mapping[str, Trace]) -> Finding:
    if method.backend == "xla":
        heap = XLA_HEAP
    else:
        heap = EXACT_HEAP if method.exact_heap else DEFAULT_HEAP
    if method.kind != "growth" and "resident" not in traces and "heap" in traces:
        # Ranks. Each one's heap is read, and their PSS creeps up as they write to forked pages.
        traces = {name: trace for name, trace in traces.items() if name != "tree"}
    elif method.kind in ("retention", "duplication"):
        # These run a few long steps, in which libraries still set up scratch space for each
        # thread. It is on the heap but untouched, so only resident growth counts.
        judged = (resident_meter(traces), *COUNT_METERS)
        traces = {name: trace for name, trace in traces.items() if name in judged}
    limits = limits_for(traces, heap, resident=method.resident, allow=method.intended_growth)
    return judge_traces(traces, limits)


def tracked_peak(method: Method, peaks: Mapping[str, int], heap_peak: int | None) -> Figure:
    """Of the meters that see the pattern, the one that repeats best."""
    device = next((name for name in DEVICE_METERS if name in peaks), None)
    if device and not method.resident:
        return peaks[device], device
    if heap_peak is not None:
        return max(heap_peak, peaks["heap"]), "heap"
    # XLA and Jittor compile inside a step, which moves the resident peak by a third.
    heap_will_do = method.kind == "growth" and not method.resident and "tree" not in peaks
    if method.exact_heap or (heap_will_do and "heap" in peaks):
        return peaks["heap"], "heap_at_steps"
    return peaks[resident_meter(peaks)], resident_meter(peaks)


def kept_figure(method: Method, finding: Finding, kept: Mapping[str, int]) -> Figure:
    meter = resident_meter(kept) if method.resident else finding.meter
    return kept[meter], meter


def collectable(meter: str, kept: Mapping[str, int], collected: Mapping[str, int]) -> Figure:
    # What a collection frees leaves the heap at once, and the resident set only by luck.
    if meter in ("resident", "tree") and "heap" in kept:
        meter = "heap"
    return max(kept[meter] - collected[meter], 0), meter


def judge_against_fixed(leaky: Figure, fixed: Figure) -> tuple[Verdict, str]:
    """The leaky variant's verdict outside the growth kind, and the reason unless it is a leak."""
    (more, meter), (less, fixed_meter) = leaky, fixed
    if "heap_at_steps" in (meter, fixed_meter):
        return Verdict.INCONCLUSIVE, "the peak inside a step could not be read"
    both_resident = {meter, fixed_meter} <= {"resident", "tree"}
    if meter != fixed_meter and not both_resident:
        return (
            Verdict.INCONCLUSIVE,
            f"the variants were read on two meters, {meter} and {fixed_meter}",
        )
    noise = RESIDENT_NOISE if both_resident else EXACT_NOISE
    if exceeds(more, less, noise):
        return Verdict.LEAK, ""
    return Verdict.CLEAN, (
        f"{format_bytes(more)} against the fixed variant's {format_bytes(less)} is not "
        f"{RATIO} times as much and {format_bytes(noise)} more"
    )
