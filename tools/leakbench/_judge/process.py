"""Which meters judge a user's process, which was not started for measuring."""

from bisect import bisect_left
from dataclasses import dataclass, replace

from .._meters.table import METERS, Noise
from .._meters.trace import Trace
from . import limits as lim
from .growth import Growth, final_climb
from .limits import (
    DEFAULT_HEAP,
    RECORDER_ENTRY,
    RESIDENT,
    RESIDENT_NOTE,
    heap_limits,
)
from .trends import Traces, Trends, judge_trace, judge_traces, limits_for


def judge_process(traces: Traces, allow: float, epoch: int = 0) -> Trends:
    heap = heap_limits(on_xla="xla_tensors" in traces, allow=allow)
    traces = {
        name: _before_exit(trace) if METERS[name].in_workers else trace
        for name, trace in traces.items()
    }
    # A helper process that came and went is not one of the loop's workers.
    last = max(trace["steps"][-1] for trace in traces.values())
    live = [name for name, trace in traces.items() if trace["steps"][-1] >= lim.STILL_READ * last]
    limits = limits_for(live, heap, allow=allow)
    if "heap" in limits:
        allowed = limits["heap"].per_step + recorder_allowance(traces)
        limits["heap"] = replace(limits["heap"], per_step=allowed)
    trends = judge_traces(traces, limits, allow, epoch)
    # Workers, and a device that has only just started, must not hold up the other meters' verdict.
    judged = {
        name: growth for name, growth in trends.growths.items() if growth.per_step is not None
    }
    trends = replace(trends, growths=judged or trends.growths)
    return trends if "resident" in limits else _with_pages(trends, traces, allow, epoch)


def _before_exit(trace: Trace) -> Trace:
    """A child frees everything as it ends, which is no cycle. That takes a reading or two."""
    values = trace["values"]
    end = max(range(len(values))[-lim.RISES :], key=lambda index: (values[index], index)) + 1
    return Trace(steps=trace["steps"][:end], values=values[:end])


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


def _with_pages(trends: Trends, traces: Traces, allow: float, epoch: int) -> Trends:
    """What the process gains beyond its heap: another allocator's memory, an `mmap`, or gaps."""
    if "mapped" not in traces:
        return trends
    limits = replace(RESIDENT_NOTE, per_step=max(RESIDENT_NOTE.per_step, allow))
    resident = judge_trace(traces["resident"], limits, epoch)
    if resident.trend == "flat" or resident.gained < lim.UNEXPLAINED_BYTES:
        return trends
    rate, mapped = resident.per_step or 0, judge_trace(traces["mapped"], limits, epoch)
    maps_more = mapped.trend == "growing" and (mapped.per_step or 0) > lim.OWN_SHARE * rate
    outside = judge_trace(traces["unexplained"], limits, epoch) if "unexplained" in traces else None
    if outside and outside.trend == "growing" and outside.gained >= lim.UNEXPLAINED_BYTES:
        meter, growth = "unexplained", outside
    elif maps_more and _is_fragmenting(trends, traces, resident):
        meter, growth = "resident", resident
    else:
        return trends
    trends = trends.with_growth(meter, growth)
    return replace(trends, limits={**trends.limits, meter: limits}, maps_more=maps_more)


def _is_fragmenting(trends: Trends, traces: Traces, resident: Growth) -> bool:
    """malloc takes a few hundred steps to settle, by a path that differs from run to run."""
    least = max(RESIDENT.per_step, lim.RESIDENT_OVER_IN_USE * trends.bytes_per_step)
    has_lasted = resident.trend == "growing" and resident.lasted >= lim.CLEAN_STEPS
    if trends.growing or not has_lasted or (resident.per_step or 0) <= least:
        return False
    # Pages stay at the heap's high-water mark, which rises while garbage waits ever longer.
    pages, heap = (
        dict(zip(traces[name]["steps"], traces[name]["values"], strict=True))
        for name in ("resident", "heap")
    )
    steps = [step for step in pages if step in heap]
    beyond = Trace(steps=steps, values=[pages[step] - heap[step] for step in steps])
    return judge_trace(beyond, RESIDENT).trend != "flat"


@dataclass(frozen=True)
class ResidentRise:
    per_step: float
    outside_heap: float | None  # gained there; None if that is flat


def resident_rise(trends: Trends, traces: Traces) -> ResidentRise | None:
    """Resident growth that is far more than what is in use, and has not been judged a leak."""
    resident = judge_trace(traces["resident"], RESIDENT_NOTE)
    in_use = sum(
        rate for name, rate in trends.shares.items() if METERS[name].noise is not Noise.PAGES
    )
    rate, is_judged = resident.per_step or 0, trends.growing.keys() & {"unexplained", "resident"}
    if resident.trend != "growing" or rate <= lim.RESIDENT_OVER_IN_USE * in_use or is_judged:
        return None
    outside = judge_trace(traces.get("unexplained", traces["resident"]), RESIDENT_NOTE)
    return ResidentRise(rate, None if outside.trend == "flat" else outside.gained)


def climbs(recent: Traces, *, has_failed: bool = False) -> dict[str, Growth]:
    """The meters that have gained a few MiB steadily in their last few readings."""
    # A cache of segments climbs at every start, and pages as they are first touched.
    meters = [name for name in recent if METERS[name].is_in_use]
    found = {name: _climb(recent[name], has_failed) for name in meters if METERS[name].is_judged}
    return {name: growth for name, growth in found.items() if growth}


def _climb(trace: Trace, has_failed: bool) -> Growth | None:
    steps, values, steep = trace["steps"], trace["values"], lim.STEEP_PER_STEP
    if has_failed and (climb := final_climb(steps, values, 1, lim.RISES - 1, lim.FAILURE_STRIDES)):
        gain = min(values[-1] - min(values), climb.gained / lim.SHARE_OF_LAST_CLIMB)
        if gain > lim.SHARE_OF_FAILURE * values[-1]:
            return replace(climb, rule="is_steep")
    if values[-1] - min(values) < lim.CLIMB_BYTES or values[-1] < max(values) - steep:
        return None
    # A jump every few steps falls unevenly into the stretches.
    for stride in lim.STEEP_STRIDES if len(steps) > 2 * lim.RISES else (1,):
        climb = final_climb(steps, values, DEFAULT_HEAP.per_step, lim.RISES, [stride])
        if climb and climb.gained >= lim.CLIMB_BYTES:
            return replace(climb, rule="is_steep") if (climb.per_step or 0) >= steep else climb
    return None
