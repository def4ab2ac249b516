"""Which meter decides what for each kind of scenario, and the status that follows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from .._base.units import format_bytes
from .._meters.table import DEVICE_METERS, METERS
from .limits import EXACT_MARGIN, RATIO, RESIDENT_MARGIN, heap_limits
from .trends import Traces, Trends, Verdict, judge_traces, limits_for

Figure = tuple[int, str]  # bytes, and their meter


@dataclass(frozen=True)
class Method:
    kind: str
    backend: str
    resident: bool  # resident memory decides, as the heap cannot show the pattern
    exact_heap: bool  # malloc was tuned so that a freed block counts as free at once
    intended_growth: float
    processes: int = 1  # whose heaps are summed
    is_compared: bool = True  # False for a lone variant, which has no fixed one to be held against


def resident_meter(meters: Collection[str]) -> str:
    return "tree" if "tree" in meters else "resident"


def device_meter(meters: Collection[str]) -> str | None:
    return next((name for name in meters if name in DEVICE_METERS), None)


def judge_variant(method: Method, traces: Traces) -> Trends:
    heap = heap_limits(
        on_xla=method.backend == "xla", is_tuned=method.exact_heap, processes=method.processes
    )
    judged = list(traces)
    if method.kind != "growth" and "resident" not in traces and "heap" in traces:
        # Ranks. Each one's heap is read, and their PSS creeps up as they write to forked pages.
        judged = [name for name in traces if name != "tree"]
    elif method.kind in ("retention", "duplication"):
        # These run a few long steps, in which libraries still set up scratch space for each
        # thread. It is on the heap but untouched, so only resident growth counts.
        judged = [resident_meter(traces), *(name for name in traces if METERS[name].is_count)]
    limits = limits_for(judged, heap, resident=method.resident, allow=method.intended_growth)
    return judge_traces(traces, limits, method.intended_growth)


def tracked_peak(method: Method, peaks: Mapping[str, int], heap_peak: int | None) -> Figure:
    """Of the meters that see the pattern, the one that repeats best."""
    device = device_meter(peaks)
    if device and not method.resident:
        return peaks[device], device
    if heap_peak is not None:
        return max(heap_peak, peaks["heap"] if method.processes == 1 else 0), "heap"
    # XLA and Jittor compile inside a step, which moves the resident peak by a third.
    is_alone_on_xla = method.backend == "xla" and not method.is_compared
    needs_real_peak = method.kind != "growth" and not is_alone_on_xla
    heap_will_do = not needs_real_peak and not method.resident and "tree" not in peaks
    if method.exact_heap or (heap_will_do and "heap" in peaks):
        return peaks["heap"], "heap_at_steps"
    return peaks[resident_meter(peaks)], resident_meter(peaks)


def kept_meter(method: Method, trends: Trends, meters: Collection[str]) -> str:
    return resident_meter(meters) if method.resident else trends.meter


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
    margin = RESIDENT_MARGIN if both_resident else EXACT_MARGIN
    if more >= RATIO * less and more - max(less, 0) > margin:
        return Verdict.LEAK, ""
    return Verdict.CLEAN, (
        f"{format_bytes(more)} against the fixed variant's {format_bytes(less)} is not "
        f"{RATIO} times as much and {format_bytes(margin)} more"
    )


Status = Literal["reproduced", "clean", "unexpected_leak", "inconclusive", "skipped", "failed"]


def judge_status(verdicts: Mapping[str, Verdict]) -> Status:
    if any(verdict is Verdict.LEAK for name, verdict in verdicts.items() if name != "leaky"):
        return "unexpected_leak"
    if Verdict.INCONCLUSIVE in verdicts.values():
        return "inconclusive"
    return "reproduced" if verdicts.get("leaky") is Verdict.LEAK else "clean"
