"""Which meter decides what for each kind of scenario, and the status that follows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from .._meters.table import DEVICE_METERS, METERS
from .decision import Verdict
from .ledger import Terms, plain_terms
from .limits import Limits, heap_limits, limits_of
from .trends import Traces, Trends, limits_for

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


def variant_terms(method: Method, steps: int, traces: Traces) -> Terms:
    """Return the terms of a scenario's variant, as far as they follow from its meters."""
    one = heap_limits(on_xla=method.backend == "xla", is_tuned=method.exact_heap)
    # Each rank has caches of its own.
    heap = one if method.backend == "xla" else Limits(one.per_step, one.noise * method.processes)
    judged = list(traces)
    if method.kind != "growth" and "resident" not in traces and "heap" in traces:
        # Ranks. Each one's heap is read, and their PSS creeps up as they write to forked pages.
        judged = [name for name in traces if name != "tree"]
    elif method.kind in ("retention", "duplication"):
        # These run a few long steps, in which libraries still set up scratch space for each
        # thread. It is on the heap but untouched, so only resident growth counts.
        judged = [resident_meter(traces), *(name for name in traces if METERS[name].is_count)]
    limits = limits_for(judged, heap, resident=method.resident, allow=method.intended_growth)
    terms = plain_terms(steps, limits)
    terms["holder_limits"] = limits_of("heap", heap, method.intended_growth)
    return terms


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


Status = Literal["reproduced", "clean", "unexpected_leak", "inconclusive", "skipped", "failed"]


def judge_status(verdicts: Mapping[str, Verdict]) -> Status:
    if any(verdict is Verdict.LEAK for name, verdict in verdicts.items() if name != "leaky"):
        return "unexpected_leak"
    if Verdict.INCONCLUSIVE in verdicts.values():
        return "inconclusive"
    return "reproduced" if verdicts.get("leaky") is Verdict.LEAK else "clean"
