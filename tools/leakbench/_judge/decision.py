"""The verdict: one pure function of the ledger, the traces and the ending.

The first rule that applies decides. docs/verdicts.md has a row for each.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum

from .._base.units import format_bytes
from .._meters.table import METERS, label_of
from .findings import Findings, find
from .growth import Growth
from .holders import HolderFinding
from .ledger import Ending, Ledger
from .limits import (
    ALIKE,
    EXACT_MARGIN,
    FEWEST_STEPS,
    HELD_BYTES,
    LEAK_STEPS,
    NATIVE_STEEP_STEPS,
    QUARTER,
    RATIO,
    RESIDENT_MARGIN,
    RISES,
    STEEP_PER_STEP,
    TENTH,
    WARNING_PER_STEP,
)
from .remainder import RUN_LONGER
from .trends import Traces

_NAMED_STEEP_STEPS = ALIKE * RISES  # before steep growth with a holder draws a warning


class Verdict(str, Enum):
    LEAK = "leak"
    CLEAN = "clean"
    INCONCLUSIVE = "inconclusive"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    reason: str = ""  # why it is inconclusive, or why growth that would end is a leak all the same
    next: str = ""  # what the user can do to get a verdict
    steps_needed: int = 0  # for that, where the number is known
    has_growth: bool = False  # it is inconclusive about growth, or memory that nobody can see
    provisional: bool = False  # that growth is worth a warning now
    took_the_memory: bool = False  # if memory ran out, it was by growth and not by one step's peak
    rule: str = ""  # the name of the rule, for the record


@dataclass(frozen=True, kw_only=True)
class Decision(Ruling):
    findings: Findings


def judge(ledger: Ledger, traces: Traces, ending: Ending) -> Decision:
    """Give the verdict on a loop."""
    findings = find(ledger, traces, ending)
    for rule in RULES:
        if ruling := rule(findings):
            return Decision(**vars(replace(ruling, rule=rule.__name__)), findings=findings)
    raise AssertionError("the last rule always applies")


def against_fixed(seen: Findings) -> Ruling | None:
    """Hold the leaky variant's figure against the fixed one's, outside the growth kind."""
    if not seen.ledger["compared"]:
        return None
    (more, meter), (less, fixed_meter) = seen.ledger["compared"]
    if "heap_at_steps" in (meter, fixed_meter):
        return Ruling(Verdict.INCONCLUSIVE, "the peak inside a step could not be read")
    both_resident = {meter, fixed_meter} <= {"resident", "tree"}
    if meter != fixed_meter and not both_resident:
        reason = f"the variants were read on two meters, {meter} and {fixed_meter}"
        return Ruling(Verdict.INCONCLUSIVE, reason)
    margin = RESIDENT_MARGIN if both_resident else EXACT_MARGIN
    if more >= RATIO * less and more - max(less, 0) > margin:
        return Ruling(Verdict.LEAK)
    reason = (
        f"{format_bytes(more)} against the fixed variant's {format_bytes(less)} is not "
        f"{RATIO} times as much and {format_bytes(margin)} more"
    )
    return Ruling(Verdict.CLEAN, reason)


def growth_took_the_memory(seen: Findings) -> Ruling | None:
    """Find a leak where memory ran out, and growth over steps had taken a tenth of it."""
    if seen.ending != "out_of_memory":
        return None
    for meter in seen.totals.shares:
        growth = seen.totals.growths[meter]
        goes_on = growth.trend != "unsure" or growth.last_rise >= seen.ledger["steps"]
        if goes_on and growth.gained > TENTH * seen.in_use[meter]:
            return Ruling(Verdict.LEAK, took_the_memory=True)
    return None


def it_will_not_fit(seen: Findings) -> Ruling | None:
    """Find a leak where growth has an end, but memory runs out before it."""
    ledger = seen.ledger
    if ledger["garbage_at_most"]:
        is_urgent = bool(seen.totals.growing) and seen.is_urgent(seen.totals.growth.lasted)
        if ledger["garbage_is_young"] or is_urgent or seen.ending == "out_of_memory":
            reason = "it is garbage, but memory runs out before the collector runs"
            return Ruling(Verdict.LEAK, reason, took_the_memory=True)
        reason = "it is garbage, and memory may run out before the collector runs"
        return _open(reason, "Break the reference cycle, or call gc.collect().", provisional=True)
    for holder in seen.holders:
        end = max(holder.account["full_at"], holder.account["trimmed_at"])
        has_an_end = holder.state in ("bounded", "tested") and not holder.fell_at
        is_too_far = has_an_end and end - ledger["steps"] > seen.steps_left_for(holder)
        if is_too_far and ledger["steps"] >= FEWEST_STEPS:
            return Ruling(Verdict.LEAK, "it has a limit, but memory runs out first")
    return None


def loop_was_not_seen(seen: Findings) -> Ruling | None:
    """Leave open the growth that a timer saw end, since the loop itself may have ended there."""
    if seen.unit.per_step == 1:
        return None
    has_ended = any(
        holder.state == "stopped" and holder.peak >= HELD_BYTES for holder in seen.holders
    )
    harmless = sum(holder.peak for holder in seen.holders if holder.is_harmless)
    for meter, total in seen.totals.growths.items():
        is_one_cycle = total.cycle_length > seen.ledger["steps"] / ALIKE
        gained = max(total.gained * total.has_stopped, total.cycle_height * is_one_cycle)
        row = METERS[meter]
        is_kept = row.is_in_use or row.from_outside or row.is_machine_wide
        has_ended |= is_kept and gained - ALIKE * harmless >= HELD_BYTES
    if not (has_ended and not seen.has_growth) and not (
        seen.ledger["is_interlude"] and seen.has_growth
    ):
        return None
    if not seen.totals.can_be_held:
        return _open(
            "memory grew and then stopped: data was loaded, or a loop that leaks ended", ""
        )
    return _open(
        "memory grew while no optimizer or module was called, and then stopped: data was loaded, "
        "or the loop of that time leaks",
        "If the holder is your data, name it in --ignore. Otherwise put leakbench.watch() around "
        "that loop, so that its steps are counted.",
    )


def holder_keeps_gaining(seen: Findings) -> Ruling | None:
    """Find a leak where a holder with no stated capacity keeps gaining, and never falls."""
    gaining = [holder for holder in seen.holders if holder.state == "gaining"]
    if any(_keeps_enough(seen, holder) for holder in gaining):
        return Ruling(Verdict.LEAK)
    return None


def _keeps_enough(seen: Findings, holder: HolderFinding) -> bool:
    """Return True if it gained for long or, once the loop is over, gained graphs or a few MiB."""
    ledger = seen.ledger
    growth = holder.growth
    last_seen = ledger["snapshots"][holder.account["last_seen"]]
    later = ledger["snapshots"][holder.account["last_seen"] + 1 :]
    is_there = all(snapshot["is_late"] for snapshot in later)  # until the loop's last one
    if seen.has_lasted(growth) and (is_there or last_seen["step"] > ledger["steps"] / ALIKE):
        return True
    # A timer cannot tell a loop's variables from those of one long call, which loads something.
    is_held = seen.unit.per_step == 1 or is_there
    is_over = seen.ending != "running" and ledger["steps"] >= ledger["least_steps"]
    has_graphs = holder.has_graphs and growth.lasted >= FEWEST_STEPS and seen.unit.per_step == 1
    return is_over and is_held and (has_graphs or growth.gained >= HELD_BYTES)


def remainder_keeps_rising(seen: Findings) -> Ruling | None:
    """Find a leak where the remainder's lowest readings keep rising, for long, without slowing."""
    for remainder in seen.remainders.values():
        growth = remainder.growth
        if not growth.is_flat and not remainder.doubt and seen.has_lasted(growth):
            return Ruling(Verdict.LEAK)
    return None


def buffer_may_be_trimmed(seen: Findings) -> Ruling | None:
    """Leave open a holder whose length the code tests. Only its stop shows that this works."""
    tested = [holder for holder in seen.holders if holder.state == "tested"]
    if not tested:
        return None
    ends = [holder.account["trimmed_at"] for holder in tested]
    needed = round(max(*ends, seen.ledger["steps"]) * (1 + ALIKE * QUARTER))
    return _open(
        "the code tests the holder's length, so it may stop growing; it has not yet",
        f"Run for about {seen.unit.about(needed)} to see it stop or, if you trust the trimming, "
        "pass its name to `ignore`.",
        steps_needed=needed,
        provisional=_too_brief(seen, tested[0].growth, _NAMED_STEEP_STEPS).provisional,
    )


def holder_gained_too_little(seen: Findings) -> Ruling | None:
    """Leave open a holder that gains, but less or more briefly than a leak is known by."""
    rising = [holder for holder in seen.holders if holder.state in ("gaining", "unsure")]
    if not rising:
        return None
    holder = max(rising, key=lambda each: (each.state == "gaining", each.growth.gained))
    if holder.state == "unsure":
        reason = "a holder has gained too few times, or has only just stopped, so it may be a cache"
        return _open(reason, RUN_LONGER)
    if holder.account["last_seen"] < len(seen.ledger["snapshots"]) - 1:
        return _open(
            f"a holder gained {format_bytes(holder.growth.gained)}, and was never seen to be "
            "emptied before its function returned",
            "If the function is meant to gather that much, pass the holder's name to `ignore`.",
        )
    return _too_brief(seen, holder.growth, _NAMED_STEEP_STEPS)


def remainder_is_unclear(seen: Findings) -> Ruling | None:
    """Leave open a remainder that rises, but briefly, unevenly, or in a way that a cache does."""
    rising = {name: each for name, each in seen.remainders.items() if not each.growth.is_flat}
    if not rising:
        return None
    meter = seen.shown.meter if seen.shown.meter in rising else next(iter(rising))
    remainder = rising[meter]
    brief = _too_brief(seen, remainder.growth, steep_steps=NATIVE_STEEP_STEPS)
    if not remainder.doubt:
        return brief
    is_large = brief.provisional and remainder.growth.trend == "growing"
    return _open(
        f"{label_of(meter)}: {remainder.doubt.reason}",
        remainder.doubt.next,
        provisional=is_large and not remainder.growth.is_slowing,
    )


def _too_brief(seen: Findings, growth: Growth, steep_steps: int) -> Ruling:
    lasted = growth.lasted
    unit = seen.unit
    needed = seen.leak_steps(lasted)
    rate = seen.shown.bytes_per_step
    return _open(
        f"memory grew for {unit.span(lasted)}, and it takes {unit.span(needed)} to tell a leak "
        "from an epoch or a buffer that is filling",
        f"Run for {unit.span(needed + seen.ledger['steps'] - lasted)} or more."
        if seen.ending != "running"
        else "Let it run: a leak goes on, and an epoch's memory is given back.",
        steps_needed=needed,
        provisional=(growth.last_rise - growth.since >= steep_steps and rate >= STEEP_PER_STEP)
        or (lasted >= LEAK_STEPS and rate >= WARNING_PER_STEP)
        or (lasted >= _NAMED_STEEP_STEPS and seen.steps_left < LEAK_STEPS),
    )


def memory_is_unseen(seen: Findings) -> Ruling | None:
    """Leave open a loop with memory that no meter can see, or whose owner is unknown."""
    if rate := seen.totals.unattributed:
        return _open(
            f"GPU memory that torch does not count rises {seen.unit.rate(rate)}, and without NVML "
            "there is no telling whether this process or another takes it",
            "Install nvidia-ml-py, or run on a GPU that no other process uses.",
        )
    if blind := seen.ledger["blind"]:
        return _open(
            " ".join(blind), "Run it where that memory can be read: see docs/measuring.md."
        )
    return None


def too_few_steps(seen: Findings) -> Ruling | None:
    """Leave open a loop that is too short for a leak to have shown."""
    needed = max(seen.ledger["clean_steps"], seen.ledger["least_steps"], FEWEST_STEPS)
    if seen.ledger["steps"] >= needed and seen.totals.growth.per_step is not None:
        return None
    span = seen.unit.span(needed)
    reason = f"no leak shows so far, but ruling one out takes {span}"
    return Ruling(Verdict.INCONCLUSIVE, reason, f"Run for {span} or more.", needed)


def no_leak_shows(seen: Findings) -> Ruling:
    """Call a loop clean where nothing grows, or only holders that are harmless."""
    return Ruling(Verdict.CLEAN)


def _open(reason: str, next: str, *, steps_needed: int = 0, provisional: bool = False) -> Ruling:
    return Ruling(
        Verdict.INCONCLUSIVE, reason, next, steps_needed, has_growth=True, provisional=provisional
    )


RULES: list[Callable[[Findings], Ruling | None]] = [
    against_fixed,
    growth_took_the_memory,
    it_will_not_fit,
    loop_was_not_seen,
    holder_keeps_gaining,
    remainder_keeps_rising,
    buffer_may_be_trimmed,
    holder_gained_too_little,
    remainder_is_unclear,
    memory_is_unseen,
    too_few_steps,
    no_leak_shows,
]
