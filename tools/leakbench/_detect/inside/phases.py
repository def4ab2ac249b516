"""One result for a process that takes several kinds of steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..._judge.decision import Verdict
from ..._judge.limits import FEWEST_STEPS, HELD_BYTES
from ..result import Result
from ..result_data import Outside

_LONG = 0.25  # of the job's time: a shorter last phase counts only if it shows a leak


@dataclass(frozen=True)
class Phase:
    result: Result
    first: float  # the times of its first and its last step
    last: float


def of_phases(phases: Sequence[Phase]) -> tuple[Result, float]:
    """Return the worst result that counts, and the time at which the main loop began.

    The phases come in order: steps, forward calls, the timer's.
    """
    main = next((phase for phase in phases if _is_a_loop(phase.result)), None)
    main = main or next((phase for phase in phases if phase.result.holders), phases[0])
    # What ended before the loop began is set-up, such as loading data or computing features.
    others = [phase for phase in phases if phase is not main and phase.last >= main.first]
    counted = [phase for phase in others if _counts(phase, main, phases)]
    worst = max([main, *counted], key=lambda phase: _severity(phase.result))
    outside = [_outside(phase, worst) for phase in phases if phase is not worst]
    result = _joined(worst.result, [each.result for each in (main, *others) if each is not worst])
    named = {holder.path for holder in (*result.holders, *result.harmless)}
    rows = {each.holder and each.holder.path: each for each in reversed(outside) if each}
    rows = {path: each for path, each in rows.items() if path not in named}
    return replace(result, outside=sorted(rows.values(), key=lambda each: -each.bytes)), main.first


def _is_a_loop(result: Result) -> bool:
    """Return True for enough steps, or for a few that have used up the memory."""
    took_the_memory = result.ending == "out_of_memory" and result.verdict is Verdict.LEAK
    return result.steps >= FEWEST_STEPS or took_the_memory


def _outside(phase: Phase, judged: Phase) -> Outside | None:
    """Return the growth of a phase that does not give the verdict, if it is worth a row."""
    result = phase.result
    if result.most_gained < HELD_BYTES:
        return None
    if phase.last < judged.first:  # every job sets itself up, so only a holder is news
        holders = [*result.holders, *(each for each in result.harmless if not each.is_expected)]
        return Outside("before", result.most_gained, holders[0]) if holders else None
    when: Literal["between", "after"] = "between" if phase.first < judged.last else "after"
    holder = next(iter(result.holders), None)
    return Outside(when, result.most_gained, holder) if _rises(result) else None


def _counts(other: Phase, main: Phase, phases: Sequence[Phase]) -> bool:
    if main.last > other.last and _was_given_back(other.result, main.result):
        return False
    if other.result.verdict is Verdict.LEAK or _is_provisional(other.result):
        return True
    seconds = max(phase.last for phase in phases) - main.first
    is_pause = other.first > main.first and other.last < main.last and _is_timed(other.result)
    unseen = other.last - (other.first if is_pause else max(main.last, other.first))
    return unseen > _LONG * seconds


def _was_given_back(earlier: Result, later: Result) -> bool:
    if not (earlier.measured and later.measured and earlier.meter in later.measured.latest):
        return False
    meter, seen = earlier.meter, earlier.measured
    return later.measured.latest[meter] < (seen.baseline[meter] + seen.latest[meter]) / 2


def _joined(result: Result, rest: Sequence[Result]) -> Result:
    """With all that grew in the rest too."""
    harmless = {holder.path: holder for other in (*rest, result) for holder in other.harmless}
    named = {holder.path for holder in result.holders if not holder.is_expected}
    return replace(
        result,
        harmless=[holder for path, holder in harmless.items() if path not in named],
        most_gained=max(other.most_gained for other in (result, *rest)),
    )


def _severity(result: Result) -> tuple[bool, ...]:
    """Of results without growth, `clean` is the one that had steps enough."""
    rises = _rises(result)
    is_leak, is_clean = result.verdict is Verdict.LEAK, result.verdict is Verdict.CLEAN
    return is_leak, _is_provisional(result), rises, rises and bool(result.holders), is_clean


def _rises(result: Result) -> bool:
    """Or may, where no meter can tell."""
    is_open = result.measured is not None and result.measured.decision.has_growth
    return result.verdict is Verdict.LEAK or is_open


def _is_provisional(result: Result) -> bool:
    return bool(result.measured and result.measured.decision.provisional)


def _is_timed(result: Result) -> bool:
    return not result.measured or result.measured.unit.per_step != 1
