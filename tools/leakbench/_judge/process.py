"""Which meters judge a user's process, which was not started for measuring."""

from bisect import bisect_left
from dataclasses import replace

from .._meters.table import METERS, Noise
from .._meters.trace import Trace
from . import limits as lim
from .growth import Growth, final_climb
from .limits import DEFAULT_HEAP, RECORDER_ENTRY, RESIDENT, TOPPED_UP_HEAP, XLA_HEAP
from .verdict import Finding, Traces, judge_trace, judge_traces, limits_for


def judge_process(traces: Traces, allow: float, epoch: int = 0) -> Finding:
    heap = DEFAULT_HEAP if allow >= DEFAULT_HEAP.per_step else TOPPED_UP_HEAP
    if "xla_tensors" in traces:
        heap = XLA_HEAP
    # A helper process that came and went is not one of the loop's workers.
    last = max(trace["steps"][-1] for trace in traces.values())
    live = [name for name, trace in traces.items() if trace["steps"][-1] >= lim.STILL_READ * last]
    limits = limits_for(live, heap, allow=allow)
    if "heap" in limits:
        allowed = limits["heap"].per_step + recorder_allowance(traces)
        limits["heap"] = replace(limits["heap"], per_step=allowed)
    finding = judge_traces(traces, limits, allow, epoch)
    # Workers, and a device that has only just started, must not hold up the other meters' verdict.
    judged = {name: it for name, it in finding.growths.items() if it.per_step is not None}
    finding = replace(finding, growths=judged or finding.growths)
    return finding if "resident" in limits else _with_resident(finding, traces, allow, epoch)


def recorder_allowance(traces: Traces) -> float:
    """What torch.distributed's flight recorder may have gained a step, in the last half."""
    if "collectives" not in traces:
        return 0
    steps, entries = traces["collectives"]["steps"], traces["collectives"]["values"]
    half = bisect_left(steps, steps[-1] // 2)
    # Over the steps in which it filled, since a shorter stretch is judged too.
    full = entries.index(max(entries))
    if full <= half:
        return 0
    return RECORDER_ENTRY * (entries[full] - entries[half]) / (steps[full] - steps[half])


def _with_resident(finding: Finding, traces: Traces, allow: float, epoch: int) -> Finding:
    """Touching a buffer's pages ends with the buffer. Mapping more and more has no such end."""
    limits = replace(RESIDENT, per_step=max(RESIDENT.per_step, allow))
    if "mapped" not in traces or judge_trace(traces["mapped"], limits, epoch).trend != "growing":
        return finding
    resident = judge_trace(traces["resident"], limits, epoch)
    least = lim.RESIDENT_OVER_IN_USE * finding.bytes_per_step
    if resident.trend != "growing" or (resident.per_step or 0) <= least:
        return finding
    # Pages stay at the heap's high-water mark, which rises while garbage waits ever longer.
    if judge_trace(_beyond_heap(traces), limits, epoch).trend == "flat":
        return finding
    finding = finding.with_growth("resident", resident)
    return replace(finding, limits={**finding.limits, "resident": limits})


def _beyond_heap(traces: Traces) -> Trace:
    pages, heap = (
        dict(zip(traces[name]["steps"], traces[name]["values"], strict=True))
        for name in ("resident", "heap")
    )
    steps = [step for step in pages if step in heap]
    return Trace(steps=steps, values=[pages[step] - heap[step] for step in steps])


def steep_climbs(recent: Traces, *, has_failed: bool = False) -> dict[str, Growth]:
    """The meters that climb steeply in their last few readings."""
    # A cache of segments climbs at every start, and pages as they are first touched.
    meters = [name for name in recent if METERS[name].noise in (Noise.HEAP, Noise.EXACT)]
    found = {name: _climb(recent[name], has_failed) for name in meters if METERS[name].is_judged}
    return {name: growth for name, growth in found.items() if growth}


def _climb(trace: Trace, has_failed: bool) -> Growth | None:
    steps, values, steep = trace["steps"], trace["values"], lim.STEEP_PER_STEP
    if has_failed and (climb := final_climb(steps, values, 1, lim.RISES - 1, lim.FAILURE_STRIDES)):
        gain = min(values[-1] - min(values), climb.gained / lim.SHARE_OF_LAST_CLIMB)
        if gain > lim.SHARE_OF_FAILURE * values[-1]:
            return climb
    # A jump every few steps falls unevenly into the stretches.
    climb = final_climb(steps, values, lim.SLOWEST_THIRD * steep, lim.RISES, lim.STEEP_STRIDES)
    is_new_high = values[-1] >= max(values) - steep
    return climb if climb and is_new_high and (climb.per_step or 0) >= steep else None
