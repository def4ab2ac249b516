"""The verdict, from the traces, the holders and the ending. docs/verdicts.md lists the rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from .._base.units import Unit, format_bytes
from .._meters.table import METERS, Noise, label_of
from . import limits
from .evidence import Evidence, HolderEvidence
from .growth import Growth
from .trends import Trends, Verdict

SLOWING = "it still rises, but ever more slowly"


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    trends: Trends
    reason: str = ""  # why it is inconclusive, or why growth that would end is a leak all the same
    provisional: bool = False  # inconclusive, but worth a warning now
    took_the_memory: bool = False  # if that ran out, it was by growth and not by one step's peak
    is_expected: bool = False  # it rises, and its holders have an end or are ignored
    rule: str = ""  # the one that decided


# A rule decides, or amends the trends for the rules after it, or does not apply.
Rule = Callable[[Trends, Evidence], Decision | Trends | None]


def decide(trends: Trends, evidence: Evidence) -> Decision:
    for rule in RULES:
        outcome = rule(trends, evidence)
        if isinstance(outcome, Decision):
            is_expected = outcome.verdict is not Verdict.LEAK and _is_expected(trends, evidence)
            return replace(outcome, rule=rule.__name__, is_expected=is_expected)
        trends = outcome or trends
    raise AssertionError("the last rule always decides")


def garbage_does_not_fit(trends: Trends, evidence: Evidence) -> Decision | None:
    """Memory would run out before the collector comes by."""
    garbage = evidence.garbage
    if not (garbage and garbage.may_not_fit):
        return None
    waited = evidence.steps - garbage.after_collections[-1][0]
    is_sure = garbage.is_young or evidence.ending == "out_of_memory" or _is_urgent(evidence, waited)
    if is_sure and trends.growing:
        reason = "it is garbage, but memory runs out before the collector runs"
        return Decision(Verdict.LEAK, trends, reason, took_the_memory=True)
    reason = "it is garbage, and memory may run out before the collector runs"
    return Decision(Verdict.INCONCLUSIVE, trends, reason, provisional=bool(trends.growing))


def garbage_is_left_out(trends: Trends, evidence: Evidence) -> Trends | None:
    """The later rules see only what collections leave."""
    return evidence.garbage.beneath(trends) if evidence.garbage else None


def growth_took_the_memory(trends: Trends, evidence: Evidence) -> Decision | None:
    """Memory ran out, and growth took a good part of it."""
    if not (trends.rising and evidence.ending == "out_of_memory"):
        return None
    shares = [
        rate * trends.growths[name].lasted / max(evidence.in_use.get(name, math.inf), 1)
        for name, rate in trends.shares.items()
    ]
    if evidence.steep_steps or max(shares, default=0) > limits.SHARE_OF_FAILURE:
        return Decision(Verdict.LEAK, trends, took_the_memory=True)
    return None


def capacity_does_not_fit(trends: Trends, evidence: Evidence) -> Decision | None:
    cause = evidence.cause
    if cause and _is_expected(trends, evidence) and cause.steps_to_fill > evidence.steps_left:
        return Decision(Verdict.LEAK, trends, "it has a limit, but memory runs out first")
    return None


def graphs_pile_up(trends: Trends, evidence: Evidence) -> Decision | None:
    """Whatever the trace shows. Its swings, and the gaps that graphs leave, can hide their size."""
    meter = next((name for name in trends.growing if METERS[name].noise is not Noise.PAGES), "heap")
    cause = evidence.cause
    if not (evidence.is_over and cause and meter in trends.limits):
        return None
    if cause.graphs_at_most <= trends.limits[meter].per_step or cause.length_tested:
        return None
    if meter not in trends.growing:
        if not cause.graphs_are_sure:  # it may be one of those swings
            return None
        rate = max(evidence.earlier_rates.get(meter, 0), cause.graphs)
        by_size = Growth("growing", rate, lasted=evidence.steps, rule="by_holder_size")
        if rate <= trends.limits[meter].per_step:
            by_size = replace(by_size, per_step=None, reason="the trace's swings hide the rate")
        trends = replace(trends, growths={meter: by_size})
    return Decision(Verdict.LEAK, trends)


def holder_grows_beneath_a_cycle(trends: Trends, evidence: Evidence) -> Trends | None:
    """A few troughs cannot show a rise that is small beside their cycle. The holder's size can."""
    meter, rate, is_steady = (evidence.cause and evidence.cause.measured) or ("", 0, False)
    meter = "heap" if meter == "resident" else meter  # which is judged only now and then
    if trends.growing or meter not in trends.growths:
        return None
    growth, gained = trends.growths[meter], rate * evidence.steps
    is_hidden = growth.cycle.height > limits.SAME_CYCLE * gained or rate < (growth.smallest or 0)
    # A short trace can also miss a few bursts, and the end is the last chance to doubt it.
    is_missed = evidence.is_over and growth.rule == "is_level"
    if not (is_hidden or is_missed) or rate <= trends.limits[meter].per_step:
        return None
    by_size = Growth("growing", rate, growth.smallest, lasted=evidence.steps, rule="by_holder_size")
    if not (is_steady and is_hidden):
        by_size = replace(
            by_size,
            trend="unclear",
            reason="a holder has grown, though the readings do not show a trend",
        )
    return trends.with_growth(meter, by_size)


def bursts_have_a_holder(trends: Trends, evidence: Evidence) -> Trends | None:
    if _is_uneven(trends, evidence) and _is_named(evidence):
        growing = replace(trends.growth, trend="growing", reason="")
        return trends.with_growth(trends.meter, growing)
    return None


def bursts_are_set_up(trends: Trends, evidence: Evidence) -> Trends | None:
    """Small, uneven growth without a holder is a library's one-time set-up."""
    growth = trends.growth
    # Beneath a long cycle the search may have had no two troughs, so its silence says nothing.
    has_searched = evidence.cause and growth.cycle.length < growth.lasted / limits.MANY_CYCLES
    if evidence.cause and evidence.cause.unexpected > trends.limits[trends.meter].per_step:
        return None
    if _is_uneven(trends, evidence) and has_searched and growth.gained < limits.NATIVE_SET_UP:
        flat = replace(growth, trend="flat", smallest=growth.per_step, reason="")
        return trends.with_growth(trends.meter, flat)
    return None


def native_cache_may_be_filling(trends: Trends, evidence: Evidence) -> Decision | None:
    doubts = {name: _may_be_set_up(name, trends, evidence) for name in trends.growing}
    if not (_grows(trends, evidence) and all(doubts.values())):
        return None
    name = trends.meter if trends.meter in doubts else next(iter(doubts))
    return Decision(Verdict.INCONCLUSIVE, trends, f"{label_of(name)}: {doubts[name]}")


def growth_is_unexplained(trends: Trends, evidence: Evidence) -> Decision | None:
    """A native library may be filling a buffer that it has reserved, as well as leaking."""
    if list(trends.growing) != ["unexplained"] or _is_named(evidence) or trends.maps_more:
        return None
    gained = format_bytes(trends.growth.gained)
    reason = f"the process has gained {gained} that neither its heap nor a holder explains"
    return Decision(Verdict.INCONCLUSIVE, trends, reason, _is_large(trends, evidence))


def growth_is_recent(trends: Trends, evidence: Evidence) -> Decision | None:
    """So far it may as well be the first epoch, or a buffer that is filling."""
    if not _grows(trends, evidence) or _is_held_to_the_end(trends, evidence):
        return None
    sure = [name for name in trends.growing if not _may_be_set_up(name, trends, evidence)]
    lasted, needed = max(trends.growths[name].lasted for name in sure), evidence.leak_steps
    if _is_urgent(evidence, lasted):  # there is no waiting for an epoch to end
        needed = min(needed, limits.LEAK_STEPS)
    if evidence.steps >= needed and lasted >= limits.SHARE_AFTER_WARM_UP * needed:
        return None
    reason = (
        f"memory grew for {evidence.unit.span(lasted)}, and it takes {evidence.unit.span(needed)} "
        "to tell a leak from an epoch or a buffer that is filling"
    )
    return Decision(Verdict.INCONCLUSIVE, trends, reason, _is_large(trends, evidence))


def length_is_tested(trends: Trends, evidence: Evidence) -> Decision | None:
    """The code may trim a buffer by hand. Only seeing it stop would show that this works."""
    cause = evidence.cause
    if not (cause and cause.length_tested and _grows(trends, evidence)):
        return None
    is_ahead = -limits.PAST_A_LIMIT * evidence.steps < cause.steps_to_limit < evidence.steps_left
    if is_ahead and _is_covered(trends, evidence, cause.length_tested):
        reason = "the code tests the holder's length, so it may stop growing; it has not yet"
        return Decision(Verdict.INCONCLUSIVE, trends, reason)
    return None


def holder_keeps_it(trends: Trends, evidence: Evidence) -> Decision | None:
    is_leak = _grows(trends, evidence) and _is_held_to_the_end(trends, evidence)
    return Decision(Verdict.LEAK, trends) if is_leak else None


def growth_has_lasted(trends: Trends, evidence: Evidence) -> Decision | None:
    return Decision(Verdict.LEAK, trends) if _grows(trends, evidence) else None


def gpu_memory_of_unknown_owner(trends: Trends, evidence: Evidence) -> Decision | None:
    if not trends.unattributed:
        return None
    reason = (
        f"GPU memory that torch does not count rises {evidence.unit.rate(trends.unattributed)}, "
        "and without NVML there is no telling whether this process or another takes it"
    )
    return Decision(Verdict.INCONCLUSIVE, trends, reason)


def trace_is_unclear(trends: Trends, evidence: Evidence) -> Decision | None:
    is_unclear = trends.doubt and not _is_expected(trends, evidence)
    return Decision(Verdict.INCONCLUSIVE, trends, trends.doubt) if is_unclear else None


def growth_outlasts_its_holder(trends: Trends, evidence: Evidence) -> Decision | None:
    """A leak that is small beside a holder's growth shows only once that is emptied."""
    cause, steps = evidence.cause, evidence.steps
    if not cause:
        return None
    # What the job took after its last step is not the loop's.
    at_most = unexplained_rate(trends, cause, evidence.unit) * steps
    for meter in trends.shares:
        stayed = min(cause.left_over.get(meter, 0), at_most)
        if stayed > limits.allowed_to_stay(steps, trends.limits[meter]):
            reason = f"what piled up was freed by the end, but up to {format_bytes(stayed)} stayed"
            return Decision(Verdict.INCONCLUSIVE, trends, f"{label_of(meter)}: {reason}")
    return None


def growth_exceeds_its_holders(trends: Trends, evidence: Evidence) -> Decision | None:
    """A leak beside an expected holder can be less than the error that a rate is allowed."""
    cause = evidence.cause
    if not cause or cause.left_over or not _is_expected(trends, evidence):
        return None
    beyond = trends.bytes_per_step - cause.expected_at_most
    overhead = limits.OVERHEAD_SHARE * trends.bytes_per_step
    for meter, rate in trends.shares.items():
        excess = cause.excess if meter == trends.meter else min(rate, beyond)
        if excess > overhead + trends.limits[meter].per_step:
            reason = f"{label_of(meter)}: it grows by more than the holders account for"
            return Decision(Verdict.INCONCLUSIVE, trends, reason)
    return None


def too_few_steps(trends: Trends, evidence: Evidence) -> Decision | None:
    needed = evidence.unit.span(evidence.clean_steps)
    reason = f"no leak shows so far, but ruling one out takes {needed}"
    is_short = evidence.steps < evidence.clean_steps
    return Decision(Verdict.INCONCLUSIVE, trends, reason) if is_short else None


def memory_is_unseen(trends: Trends, evidence: Evidence) -> Decision | None:
    reason = " ".join(evidence.blind)
    return Decision(Verdict.INCONCLUSIVE, trends, reason) if reason else None


def no_leak_shows(trends: Trends, evidence: Evidence) -> Decision:
    """Nothing grows, or only holders that have an end or are ignored."""
    return Decision(Verdict.CLEAN, trends)


RULES: list[Rule] = [
    garbage_does_not_fit,
    garbage_is_left_out,
    growth_took_the_memory,
    capacity_does_not_fit,
    graphs_pile_up,
    holder_grows_beneath_a_cycle,
    bursts_have_a_holder,
    bursts_are_set_up,
    growth_is_unexplained,
    native_cache_may_be_filling,
    growth_is_recent,
    length_is_tested,
    holder_keeps_it,
    growth_has_lasted,
    gpu_memory_of_unknown_owner,
    trace_is_unclear,
    growth_outlasts_its_holder,
    growth_exceeds_its_holders,
    too_few_steps,
    memory_is_unseen,
    no_leak_shows,
]


def unexplained_rate(trends: Trends, cause: HolderEvidence, unit: Unit) -> float:
    """The most that a leak can gain beside the expected holders, in bytes a step."""
    rough = 0 if unit.per_step == 1 else limits.HIDDEN_SHARE * trends.bytes_per_step
    return max(trends.bytes_per_step - cause.expected, cause.unmeasured, rough)


def _is_named(evidence: Evidence) -> bool:
    return bool(evidence.cause and evidence.cause.is_named)


def _is_expected(trends: Trends, evidence: Evidence) -> bool:
    return bool(evidence.cause and evidence.cause.notes) and _is_covered(trends, evidence)


def _is_covered(trends: Trends, evidence: Evidence, also: float = 0) -> bool:
    """Whether the expected holders, and `also` so many bytes a step, leave no leak unexplained."""
    cause, rising = evidence.cause, trends.rising
    # No holder here explains another process.
    if not (cause and rising) or any(METERS[name].in_workers for name in rising):
        return False
    if any(METERS[name].is_count for name in set(rising) - set(cause.expected_counts)):
        return False
    allowed = limits.allowed_to_stay(evidence.steps, trends.limits[trends.meter])
    if cause.left_over.get(trends.meter, math.inf) <= allowed and not cause.unexpected:
        return True
    unseen = trends.bytes_per_step / limits.RATE_ERROR - cause.expected_at_most
    return max(cause.unexpected, unseen) - also <= trends.limits[trends.meter].per_step


def _grows(trends: Trends, evidence: Evidence) -> bool:
    return bool(trends.growing) and not _is_expected(trends, evidence)


def _is_held_to_the_end(trends: Trends, evidence: Evidence) -> bool:
    """Then the number of steps does not matter."""
    cause, growth = evidence.cause, trends.growth
    if not (evidence.is_over and cause and cause.unexpected):
        return False
    # Native memory may go with the objects that a holder gains at each step.
    is_part = cause.steady >= limits.RARE_HOLDER_SHARE * trends.bytes_per_step
    if not (cause.is_named or is_part):
        return False
    quiet = evidence.steps - growth.last_rise.end if growth.last_rise and not growth.rhythm else 0
    has_paused = quiet > max(limits.SHARE_TO_STOP * evidence.steps, 2 * growth.cycle.length)
    is_unsteady = growth.is_slowing or growth.rule == "is_uneven" or cause.has_slowed or has_paused
    is_unsteady &= evidence.unit.per_step == 1  # by the second, a job's pace says nothing
    if is_unsteady or METERS[trends.meter].in_workers or trends.meter == "resident":
        return False
    share = min(cause.unexpected / max(trends.bytes_per_step, 1), 1) if cause.notes else 1
    return share * growth.gained >= limits.HELD_BYTES and not cause.gave_a_result


def _is_large(trends: Trends, evidence: Evidence) -> bool:
    """Enough for a warning before the verdict. That waits for a holder, where there can be one."""
    lasted = max(trends.growths[name].lasted for name in trends.growing)
    steep_steps = limits.STEEP_STEPS if _is_named(evidence) else limits.NATIVE_STEEP_STEPS
    return (evidence.cause is not None or METERS[trends.meter].in_workers) and (
        (lasted >= limits.LEAK_STEPS and trends.bytes_per_step >= limits.WARNING_PER_STEP)
        or evidence.steep_steps >= steep_steps
        or evidence.steps_left < limits.LEAK_STEPS
    )


def _is_uneven(trends: Trends, evidence: Evidence) -> bool:
    is_uneven = bool(trends.rising) and not trends.growing and trends.growth.rule == "is_uneven"
    return is_uneven and not _is_expected(trends, evidence)


def _is_urgent(evidence: Evidence, lasted: int) -> bool:
    return lasted > limits.URGENT_SHARE * (lasted + evidence.steps_left)


def _may_be_set_up(name: str, trends: Trends, evidence: Evidence) -> str:
    """Why growth may be a native cache that fills. With a holder there is no such doubt."""
    growth = trends.growths[name]
    if _is_named(evidence) and not METERS[name].in_workers:
        return ""
    if growth.is_slowing:
        return SLOWING
    if evidence.cause is None or not evidence.leak_steps or METERS[name].is_count:
        return ""
    is_straight = growth.is_straight or evidence.was_straight
    if growth.gained < max(evidence.set_up_bytes, 0 if is_straight else limits.NATIVE_SET_UP):
        return "it rises, but no more yet than libraries take to set themselves up"
    return ""
