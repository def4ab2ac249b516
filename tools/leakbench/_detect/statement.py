"""What passes between the command and each Python process of its job.

The command's settings go in by the environment. A process answers with an ordinary record, whose
extra field `process` holds a statement. It replaces that file as it learns more, so the command
has an answer however the process ends.
"""

from typing import TypedDict

from .._judge.decision import Decision, Verdict
from .._records.record import Record
from .report import Report, Row
from .result import Result
from .wording import harmless_rows, report_of


class Settings(TypedDict):
    folder: str  # for the records. Once it is gone, the watch ends
    allow: int | None
    ignore: list[str]
    tensorboard: str | None
    count: list[str]
    lines: str | None


class Message(TypedDict):
    """A warning, or other news that is printed while the job runs."""

    text: str
    report: Report | None


class Standing(TypedDict):
    """What a verdict means for the job as a whole."""

    has_growth: bool  # it is a leak, or memory grew or was out of sight
    is_provisional: bool
    is_blind: bool


class Summary(TypedDict):
    """What the command needs of a result, besides its record."""

    standing: Standing
    report: Report
    harmless: dict[str, list[Row]]  # by holder, for the report on another process
    most_gained: int


class Statement(Summary):
    pid: int
    identity: str  # as `pages_of` gives it
    name: str
    rank: int | None
    began: float  # the time of the first step that was judged
    made: float
    peak_bytes: int  # of its own pages, until then
    is_final: bool
    messages: list[Message]


class StatedRecord(Record):
    process: Statement


def standing_of(decision: Decision | None) -> Standing:
    if decision is None:
        return Standing(has_growth=False, is_provisional=False, is_blind=False)
    seen = decision.findings
    return Standing(
        has_growth=decision.verdict is Verdict.LEAK or decision.has_growth,
        is_provisional=decision.provisional,
        is_blind=bool(seen.ledger["blind"] or seen.totals.unattributed),
    )


def summary_of(result: Result) -> Summary:
    return Summary(
        standing=standing_of(result.decision),
        report=report_of(result),
        harmless=harmless_rows(result),
        most_gained=result.most_gained,
    )
