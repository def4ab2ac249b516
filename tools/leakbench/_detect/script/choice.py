"""Which clock's result speaks for a job that has several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._judge.verdict import Verdict
from ..result import Result
from ..wording import headline

_A_LOOP = 12  # fewer steps are a smoke test of the model, or a warm-up
_LONG = 0.25  # of the job's time: a shorter last stretch counts only if it shows a leak


@dataclass(frozen=True)
class Stretch:
    result: Result
    first: float  # the times of its first and its last step
    last: float


def choose(stretches: Sequence[Stretch]) -> Result:
    """The worst result that counts. The stretches come in order: steps, forward calls, ticks."""
    loops = [it for it in stretches if it.result.steps >= _A_LOOP]
    main = loops[0] if loops else stretches[0]
    others = [it for it in stretches if it is not main and _counts(it, main, stretches)]
    worst = max([main, *others], key=lambda it: _gravity(it.result))
    # What is left out must not pass for clean.
    besides = [it for it in loops if it is not worst and (it is main or _rises(it.result))]
    notes = [f"Counted another way: {headline(it.result)}." for it in besides]
    return replace(worst.result, notes=[*worst.result.notes, *notes])


def _counts(other: Stretch, main: Stretch, stretches: Sequence[Stretch]) -> bool:
    if other.last < main.first:  # set-up, such as computing features
        return False
    if main.last > other.last and _was_given_back(other.result, main.result):
        return False
    if other.result.verdict is Verdict.LEAK or _is_provisional(other.result):
        return True
    seconds = max(it.last for it in stretches) - main.first
    is_pause = other.first > main.first and other.last < main.last and _unit(other) == "tick"
    unseen = other.last - (other.first if is_pause else max(main.last, other.first))
    return unseen > _LONG * seconds


def _was_given_back(earlier: Result, later: Result) -> bool:
    if not (earlier.measured and later.measured and earlier.meter in later.measured.latest):
        return False
    meter, seen = earlier.meter, earlier.measured
    return later.measured.latest[meter] < (seen.baseline[meter] + seen.latest[meter]) / 2


def _gravity(result: Result) -> tuple[bool, ...]:
    """Of results without growth, `clean` is the one that had steps enough."""
    rises = _rises(result)
    is_leak, is_clean = result.verdict is Verdict.LEAK, result.verdict is Verdict.CLEAN
    return is_leak, _is_provisional(result), rises, rises and bool(result.holders), is_clean


def _rises(result: Result) -> bool:
    if result.verdict is Verdict.CLEAN or not result.measured:
        return False
    return result.verdict is Verdict.LEAK or bool(result.measured.decision.finding.rising)


def _is_provisional(result: Result) -> bool:
    return bool(result.measured and result.measured.decision.provisional)


def _unit(stretch: Stretch) -> str:
    return stretch.result.measured.unit if stretch.result.measured else ""
