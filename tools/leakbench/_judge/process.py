"""Which meters judge a user's process, which was not started for measuring, and by which limits."""

from bisect import bisect_left
from dataclasses import dataclass

from .._meters.table import METERS, Noise
from .._meters.trace import Trace
from .findings import Findings
from .ledger import Ending, Terms, plain_terms
from .limits import (
    ALIKE,
    CLEAN_STEPS,
    LEAK_STEPS,
    OUTSIDE_HEAP,
    QUARTER,
    RECORDER_ENTRY,
    RECORDER_SET_UP,
    RISES,
    RUNNING_LEAK_STEPS,
    Limits,
    heap_limits,
    limits_of,
)
from .trends import Traces, judge_trace, limits_for


def process_terms(steps: int, traces: Traces, allow: float) -> Terms:
    """Return the terms of a user's loop, as far as they follow from its meters."""
    heap = heap_limits(on_xla="xla_tensors" in traces, allow=allow)
    # A helper process that came and went is not one of the loop's workers.
    last = max(trace["steps"][-1] for trace in traces.values())
    live = [name for name, trace in traces.items() if trace["steps"][-1] >= (1 - QUARTER) * last]
    limits = limits_for(live, heap, allow=allow)
    if "heap" in limits:
        per_step, noise = limits["heap"]
        limits["heap"] = Limits(per_step + recorder_allowance(traces), noise)
    terms = plain_terms(steps, limits)
    terms["holder_limits"] = limits_of("heap", heap_limits(on_xla=False, allow=allow), allow)
    terms["set_up_bytes"] = RECORDER_SET_UP if "collectives" in traces else 0
    return terms


def leak_steps(ending: Ending) -> int:
    """Return the steps that a watched job's leak must last. A running one may yet end an epoch."""
    return RUNNING_LEAK_STEPS if ending == "running" else LEAK_STEPS


def clean_steps(ending: Ending) -> int:
    """Return the steps that a watched job needs to be clean. A finished one has shown them all."""
    return 0 if ending == "finished" else CLEAN_STEPS


def before_exit(trace: Trace) -> Trace:
    """Cut off the last readings of a child that frees everything as it ends, which is no cycle."""
    values = trace["values"]
    end = max(range(len(values))[-RISES:], key=lambda index: (values[index], index)) + 1
    return Trace(steps=trace["steps"][:end], values=values[:end])


def recorder_allowance(traces: Traces) -> float:
    """Return what torch.distributed's flight recorder may have gained a step, while it filled."""
    if "collectives" not in traces:
        return 0
    steps = traces["collectives"]["steps"]
    entries = traces["collectives"]["values"]
    full = entries.index(max(entries))
    if full <= bisect_left(steps, steps[-1] // 2):
        return 0
    return RECORDER_ENTRY * (entries[full] - entries[0]) / (steps[full] - steps[0])


@dataclass(frozen=True)
class ResidentRise:
    per_step: float
    outside_heap: float | None  # gained there; None if that is flat


def resident_rise(seen: Findings, traces: Traces) -> ResidentRise | None:
    """Return resident growth that is far more than what is in use, and that no verdict is about."""
    shown = seen.shown
    resident = judge_trace(traces["resident"], OUTSIDE_HEAP)
    rate = resident.per_step or 0
    of_pages = [
        name for name in shown.shares if METERS[name].noise in (Noise.PAGES, Noise.OUTSIDE_HEAP)
    ]
    if resident.trend != "growing" or QUARTER * rate <= shown.bytes_per_step or of_pages:
        return None
    # malloc keeps the pages that a cycle has freed.
    if resident.gained <= ALIKE * seen.totals.growth.cycle_height:
        return None
    outside = judge_trace(traces.get("unexplained", traces["resident"]), OUTSIDE_HEAP)
    return ResidentRise(rate, None if outside.is_flat else outside.gained)
