"""The verdict, from the traces, the holders and the ending. See docs/verdicts.md."""

import math
from dataclasses import dataclass, replace

from .._base.units import format_bytes
from .._meters.table import METERS, label_of
from .evidence import Cause, Evidence, Garbage
from .growth import Growth
from .limits import (
    LEAK_STEPS,
    MANY_CYCLES,
    NATIVE_SET_UP,
    NATIVE_SURGE_STEPS,
    SHARE_OF_FAILURE,
    STRAIGHT,
    WARNING_PER_STEP,
)
from .verdict import Finding, Verdict

SLOWING = "it still rises, but ever more slowly"


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    finding: Finding
    reason: str = ""  # why it is inconclusive, or why growth that would end is a leak all the same
    provisional: bool = False  # inconclusive, but worth a warning now
    is_excused: bool = False  # it rises, and its holders have an end or are exempt
    took_the_memory: bool = False  # if that ran out, it was by growth and not by one step's peak


def decide(finding: Finding, evidence: Evidence) -> Decision:
    if garbage := evidence.garbage:
        if garbage.may_not_fit:
            return _awaiting_collector(finding, evidence, garbage)
        finding = garbage.beneath(finding)
    if not finding.rising:
        return _without_growth(finding, evidence, finding.doubt)
    if evidence.ending == "out_of_memory" and _took_the_memory(finding, evidence):
        return Decision(Verdict.LEAK, finding, took_the_memory=True)
    if evidence.cause and _excuses(evidence.cause, finding):
        if evidence.cause.steps_to_fill > evidence.steps_left:
            return Decision(Verdict.LEAK, finding, "it has a limit, but memory runs out first")
        return _without_growth(finding, evidence, "", is_excused=True)
    if finding.growing:
        return _with_growth(finding, evidence)
    growth, cause = finding.growth, evidence.cause
    if growth.is_uneven and cause and cause.is_named:  # what keeps each burst has been seen
        growing = replace(growth, trend="growing", reason="")
        return _with_growth(finding.with_growth(finding.meter, growing), evidence)
    # Beneath a long cycle the search may have had no two troughs, so its silence says nothing.
    has_searched = cause and growth.cycle.length < growth.lasted / MANY_CYCLES
    if growth.is_uneven and has_searched and (growth.per_step or 0) * growth.lasted < NATIVE_SET_UP:
        flat = replace(growth, trend="flat", smallest=growth.per_step, reason="")
        finding = finding.with_growth(finding.meter, flat)
        return _without_growth(finding, evidence, finding.doubt)
    return Decision(Verdict.INCONCLUSIVE, finding, finding.doubt)


def _took_the_memory(finding: Finding, evidence: Evidence) -> bool:
    return bool(evidence.surge_steps) or any(
        rate * finding.growths[name].lasted > SHARE_OF_FAILURE * evidence.in_use.get(name, math.inf)
        for name, rate in finding.shares.items()
    )


def _awaiting_collector(finding: Finding, evidence: Evidence, garbage: Garbage) -> Decision:
    waited = evidence.steps - garbage.after_collections[-1][0]
    is_sure = garbage.is_young or evidence.ending == "out_of_memory" or _is_urgent(evidence, waited)
    if is_sure and finding.growing:
        reason = "it is garbage, but memory runs out before the collector comes by"
        return Decision(Verdict.LEAK, finding, reason, took_the_memory=True)
    reason = "it is garbage, and memory may run out before the collector comes by"
    return Decision(Verdict.INCONCLUSIVE, finding, reason, provisional=bool(finding.growing))


def _is_urgent(evidence: Evidence, lasted: int) -> bool:
    """Whether this growth has taken a quarter of the memory that was free."""
    return evidence.steps_left < 3 * lasted


def _without_growth(
    finding: Finding, evidence: Evidence, doubt: str, *, is_excused: bool = False
) -> Decision:
    if finding.unattributed:
        doubt = (
            f"GPU memory that torch does not count rises {format_bytes(finding.unattributed)} a "
            "step, and without NVML there is no telling whether this process or another takes it"
        )
    if not doubt and evidence.steps < evidence.clean_steps:
        doubt = f"no leak shows so far, but `clean` takes {evidence.clean_steps:,} steps"
    reason = doubt or " ".join(evidence.blind)
    verdict = Verdict.INCONCLUSIVE if reason else Verdict.CLEAN
    return Decision(verdict, finding, reason, is_excused=is_excused)


def _excuses(cause: Cause, finding: Finding) -> bool:
    """Whether holders that have an end, or are exempt, leave no leak unaccounted for."""
    # No holder here explains another process.
    if not cause.excuses or any(METERS[name].in_workers for name in finding.rising):
        return False
    if any(METERS[name].is_count for name in set(finding.rising) - set(cause.excused_counts)):
        return False
    total, allowed = finding.bytes_per_step, finding.limits[finding.meter].per_step
    # A rate that is read through noise can be out by this much.
    return max(cause.open_ended, total / STRAIGHT**2 - cause.excused_at_most) <= allowed


def _with_growth(finding: Finding, evidence: Evidence) -> Decision:
    is_named = bool(evidence.cause and evidence.cause.is_named)
    doubts = {
        name: _may_be_set_up(name, finding.growths[name], evidence, is_named=is_named)
        for name in finding.growing
    }
    if all(doubts.values()):
        name = finding.meter if finding.meter in doubts else next(iter(doubts))
        return Decision(Verdict.INCONCLUSIVE, finding, f"{label_of(name)}: {doubts[name]}")
    lasted = max(finding.growths[name].lasted for name, doubt in doubts.items() if not doubt)
    # With memory this short, there is no waiting for an epoch to end.
    is_urgent = _is_urgent(evidence, lasted)
    needed = min(evidence.leak_steps, LEAK_STEPS) if is_urgent else evidence.leak_steps
    if evidence.steps >= needed and lasted >= 0.75 * needed:  # less its warm-up
        return Decision(Verdict.LEAK, finding)
    is_large = lasted >= LEAK_STEPS and finding.bytes_per_step >= WARNING_PER_STEP
    is_surge = evidence.surge_steps >= (1 if is_named else NATIVE_SURGE_STEPS)
    is_deadly = evidence.steps_left < LEAK_STEPS
    reason = (
        f"it has risen for {lasted:,} steps and given nothing back, but so does a queue that "
        f"fills, or an epoch; `leak` takes {needed:,}"
    )
    # A warning waits for its holder, where there can be one.
    has_searched = evidence.cause is not None or METERS[finding.meter].in_workers
    provisional = has_searched and (is_large or is_surge or is_deadly)
    return Decision(Verdict.INCONCLUSIVE, finding, reason, provisional)


def _may_be_set_up(name: str, growth: Growth, evidence: Evidence, *, is_named: bool) -> str:
    """Why growth may be a native cache that fills. With a holder there is no such doubt."""
    if is_named and not METERS[name].in_workers:
        return ""
    if growth.is_slowing:
        return SLOWING
    if evidence.cause is None or not evidence.leak_steps or METERS[name].is_count:
        return ""
    owed = max(evidence.set_up_bytes, 0 if growth.is_straight else NATIVE_SET_UP)
    if (growth.per_step or 0) * growth.lasted < owed:
        return "it rises, but no more yet than libraries take to set themselves up"
    return ""
