"""One result for a job that has several kinds of steps, or several processes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..._base.units import BATCH
from ..._judge.decision import Verdict
from ..._judge.limits import FEWEST_STEPS, HELD_BYTES
from ..result import Result
from ..result_data import Outside

_LONG = 0.25  # of the job's time: a shorter last phase counts only if it shows a leak
_MOST_ROWS = 20


@dataclass(frozen=True)
class Phase:
    result: Result
    first: float  # the times of its first and its last step
    last: float


def of_phases(phases: Sequence[Phase]) -> Result:
    """The worst result that counts. They come in order: steps, forward calls, the timer's."""
    main = next((phase for phase in phases if phase.result.steps >= FEWEST_STEPS), None)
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
    return replace(result, outside=sorted(rows.values(), key=lambda each: -each.bytes))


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


def kind_of(child: Result) -> tuple[object, ...]:
    """Children that differ only by their number share a row."""
    name = re.sub(r"[-_][\d:]+$", "", child.process)  # such as ForkPoolWorker-1:2
    return name, child.verdict, *(holder.path for holder in child.holders[:1])


def is_worth_a_row(child: Result) -> bool:
    """A short child, as a worker may be, has too few steps to be clean, and can do no harm."""
    if child.verdict is Verdict.INCONCLUSIVE:
        is_large = child.most_gained >= HELD_BYTES or bool(child.holders) or _is_blind(child)
        return is_large if _rises(child) else _runs_a_model(child)
    return child.verdict is Verdict.LEAK or not _is_timed(child) or bool(child.harmless)


def of_processes(own: Result, children: Sequence[tuple[Result, int]]) -> Result:
    """The worst of them, with a table. Each child comes with the number that are like it."""
    if not children:
        return own
    children = sorted(children, key=lambda entry: _severity(entry[0])[:3], reverse=True)
    results = [own, *(child for child, _ in children)]
    main = max(results, key=lambda result: (_runs_a_model(result), result.steps >= FEWEST_STEPS))
    worst = max([main, *filter(_rises, results)], key=_severity)
    rows = [("process", "verdict", "after", "growth", "holder")]
    rows += [_row(result, count) for result, count in [(own, 1), *children[:_MOST_ROWS]]]
    worst = _joined(worst, [result for result in results if result is not worst])
    return replace(worst, processes=rows, lines=own.lines, smallest_leak=_weakest(worst, results))


def _weakest(shown: Result, results: Sequence[Result]) -> float | None:
    """The smallest leak that would have shown in each process with the same unit as `shown`."""
    if shown.verdict is not Verdict.CLEAN:
        return shown.smallest_leak
    unit = shown.measured and shown.measured.unit
    alike = [result for result in results if result.measured and result.measured.unit == unit]
    limits = [result.smallest_leak for result in alike if result.verdict is Verdict.CLEAN]
    return max(filter(None, limits), default=None)


def _row(result: Result, count: int) -> tuple[str, str, str, str, str]:
    name = (result.process or "main") + (f" and {count - 1:,} more" if count > 1 else "")
    if not result.measured or (result.steps < FEWEST_STEPS and not _rises(result)):
        return name, "", "too few steps", "", ""
    unit, rate = result.measured.unit, result.bytes_per_step
    growth = unit.rate(rate, signed=True) if rate is not None and _rises(result) else ""
    if result.verdict is Verdict.CLEAN and result.smallest_leak:
        growth = f"no leak above {unit.rate(result.smallest_leak)}"
    holders = [holder.path for holder in result.holders if not holder.is_expected]
    return name, str(result.verdict), unit.span(result.steps), growth, "".join(holders[:1])


def _severity(result: Result) -> tuple[bool, ...]:
    """Of results without growth, `clean` is the one that had steps enough."""
    rises = _rises(result)
    is_leak, is_clean = result.verdict is Verdict.LEAK, result.verdict is Verdict.CLEAN
    return is_leak, _is_provisional(result), rises, rises and bool(result.holders), is_clean


def _rises(result: Result) -> bool:
    """Or may, where no meter can tell."""
    is_open = result.measured is not None and result.measured.decision.has_growth
    return result.verdict is Verdict.LEAK or is_open


def _is_blind(result: Result) -> bool:
    seen = result.measured and result.measured.decision.findings
    return bool(seen and (seen.ledger["blind"] or seen.totals.unattributed))


def _is_provisional(result: Result) -> bool:
    return bool(result.measured and result.measured.decision.provisional)


def _is_timed(result: Result) -> bool:
    return not result.measured or result.measured.unit.per_step != 1


def _runs_a_model(result: Result) -> bool:
    is_batches = result.measured is not None and result.measured.unit == BATCH
    return not (_is_timed(result) or is_batches)
