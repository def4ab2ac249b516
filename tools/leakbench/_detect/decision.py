"""When the judge's finding may be believed, for a loop whose length nobody chose.

The judge says what the end of a trace does. A queue that is still filling does what a leak
does, and a leak that comes once in a while hides in a short trace, so each verdict has to wait.
"""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace

from .._base.units import KIB, MIB
from .._judge.growth import JUDGED, WINDOWS, Growth, Limits, judge_growth
from .._judge.verdict import (
    DEFAULT_HEAP,
    RESIDENT,
    XLA_HEAP,
    Finding,
    Verdict,
    judge_traces,
    limits_for,
)
from .._meters.trace import Trace
from .collectives import ENTRY_BYTES

CYCLE = 100  # the longest cycle, and
QUEUE = 400  # the slowest queue, that are never mistaken
LEAK_STEPS = QUEUE + 2 * CYCLE  # the last two windows then lie beyond such a queue
LEVEL_STEPS = 32 + 2 * CYCLE  # a warm-up, then two cycles in which nothing moves
NOISY_STEPS = 2400  # a noisy trace gets this long to show a small leak
DEFAULT_ALLOW = DEFAULT_HEAP.per_step

_READINGS_A_WINDOW = 5
_EXACT_HEAP = Limits(per_step=16, noise=4 * KIB)
_RESIDENT_WORTH_A_WORD = Limits(per_step=4 * KIB, noise=2 * MIB)

Traces = Mapping[str, Trace]


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    finding: Finding
    limits: Mapping[str, Limits]
    reason: str = ""
    settled: bool = False  # more steps would add nothing
    resident: Growth | None = None  # where resident memory rises
    maps_more: bool = False  # and the address space with it
    recorder_allowance: float = 0

    @property
    def rises(self) -> bool:
        """Whether there is anything to look for."""
        return self.verdict is not Verdict.CLEAN and any(
            growth.trend != "flat" and (growth.per_step or 0) > 0
            for growth in self.finding.growths.values()
        )


def decide(traces: Traces, steps: int, allow: float, *, has_ended: bool = False) -> Decision:
    """`has_ended` says that the loop ran to its own end, so there is no later step to miss."""
    # Workers are read less often, and a leak in this process need not wait for them.
    own = {name: trace for name, trace in traces.items() if name != "workers"}
    decision = _decide(own, steps, allow, has_ended)
    if "workers" not in traces or not _is_live(traces["workers"], steps):
        return decision
    if decision.verdict is Verdict.LEAK:
        return decision
    with_workers = _decide(traces, steps, allow, has_ended)
    is_preferred = decision.rises and with_workers.finding.meter != "workers"
    return decision if is_preferred else with_workers


def _decide(traces: Traces, steps: int, allow: float, has_ended: bool) -> Decision:
    cycle = max(CYCLE, _READINGS_A_WINDOW * _widest_gap(traces, steps))
    is_short = steps < JUDGED * cycle
    if is_short:
        cycle = steps // (JUDGED + 1)
    recorder = _recorder_allowance(traces, steps, cycle)
    limits = _limits(traces, cycle, allow + recorder)
    finding = judge_traces(traces, limits, cycle)
    if finding.verdict is Verdict.INCONCLUSIVE and steps >= 2 * QUEUE and not is_short:
        # The widest windows show a leak that comes with each epoch's validation.
        wide = judge_traces(traces, limits, (steps - 1) // JUDGED)
        finding = wide if wide.verdict is Verdict.LEAK else finding
    resident = _judge(traces["resident"], _RESIDENT_WORTH_A_WORD, cycle)
    undecided = Decision(
        Verdict.INCONCLUSIVE,
        finding,
        limits,
        finding.reason,
        resident=resident if resident.trend == "growing" else None,
        maps_more=_judge(traces["mapped"], _RESIDENT_WORTH_A_WORD, cycle).trend != "flat",
        recorder_allowance=recorder,
    )
    if finding.verdict is Verdict.LEAK:
        if steps >= LEAK_STEPS and not is_short:
            return replace(undecided, verdict=Verdict.LEAK, settled=True)
        reason = f"it grows, but so does a queue that fills; telling them apart takes {LEAK_STEPS}"
        if steps >= LEAK_STEPS:
            return replace(
                undecided, reason="it grows, but readings are too slow and few to be sure"
            )
        return replace(undecided, reason=f"{reason} steps")
    if finding.growth.per_step is None:
        return replace(undecided, reason="there are too few readings to judge")
    if finding.verdict is Verdict.INCONCLUSIVE:
        return undecided
    clean = replace(undecided, verdict=Verdict.CLEAN)
    if not is_short:
        return replace(clean, settled=_floors_agree(finding, limits) or steps >= NOISY_STEPS)
    if steps >= LEVEL_STEPS and _is_level(traces, limits, steps):
        return replace(clean, settled=True)
    if has_ended and _floors_agree(finding, limits):
        return clean
    reason = f"it is flat so far, but too short to rule out a leak that comes every {CYCLE} steps"
    return replace(undecided, reason=reason)


def _judge(trace: Trace, limits: Limits, cycle: int) -> Growth:
    return judge_growth(trace["steps"], trace["values"], limits, cycle)


def _since(trace: Trace, step: int) -> list[int]:
    return trace["values"][bisect_left(trace["steps"], step) :]


def _is_live(workers: Trace, steps: int) -> bool:
    """A helper process that came and went is not one of the loop's workers."""
    return workers["steps"][0] <= steps * 0.75 <= workers["steps"][-1]


def _widest_gap(traces: Traces, steps: int) -> int:
    """The mean steps between recent readings, on the meter that is read least."""
    counts = [
        len(_since(traces[name], steps // 2)) for name in ("resident", "workers") if name in traces
    ]
    return steps // 2 // max(min(counts), 1)


def _recorder_allowance(traces: Traces, steps: int, cycle: int) -> float:
    """What the flight recorder may have gained a step, over the windows that are judged."""
    if "collectives" not in traces:
        return 0
    width = max(cycle, steps // WINDOWS, 2)
    entries = _since(traces["collectives"], steps - JUDGED * width) or [0]
    return ENTRY_BYTES * (max(entries) - entries[0]) / ((JUDGED - 1) * width)


def _limits(traces: Traces, cycle: int, allow: float) -> dict[str, Limits]:
    heap = DEFAULT_HEAP if allow >= DEFAULT_ALLOW else _EXACT_HEAP
    if "xla_tensors" in traces:
        heap = XLA_HEAP
    limits = limits_for(traces, heap, allow=allow)
    resident = replace(RESIDENT, per_step=max(RESIDENT.per_step, allow))
    if "workers" in traces:
        limits["workers"] = resident
    # Touching the pages of a buffer ends with the buffer. Mapping more and more has no such end.
    watched = ("resident", "mapped")
    if all(_judge(traces[name], resident, cycle).trend == "growing" for name in watched):
        explained = sum(
            _judge(traces[name], DEFAULT_HEAP, cycle).per_step or 0
            for name in ("heap", "shared")
            if name in traces
        )
        if (_judge(traces["resident"], resident, cycle).per_step or 0) > 4 * explained:
            limits["resident"] = resident
    return limits


def _floors_agree(finding: Finding, limits: Mapping[str, Limits]) -> bool:
    """Floors that differ by chance could hide a leak of that size."""
    return all(
        abs(finding.growths[name].per_step or 0) <= max(it.per_step, it.noise / (3 * CYCLE))
        for name, it in limits.items()
    )


def _is_level(traces: Traces, limits: Mapping[str, Limits], steps: int) -> bool:
    """Whether no reading of two whole cycles stands out. Only a quiet meter can tell so soon."""
    for name, it in limits.items():
        values = _since(traces[name], steps - 2 * CYCLE)
        if it.noise > DEFAULT_HEAP.noise or not values or max(values) - min(values) > it.noise:
            return False
    return True
