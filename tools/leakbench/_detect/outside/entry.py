"""One entry in the job's accounts: a verdict on a process, or on a stretch of its life."""

import copy
import math
import re
from dataclasses import dataclass, replace

from ..._base.units import FORWARD_CALL, STEP, Unit
from ..._judge.decision import Decision, Verdict
from ..._judge.ledger import Ending
from ..._judge.limits import FEWEST_STEPS
from ..._judge.process import clean_steps, leak_steps
from ..._judge.scenario import judge_status
from ..._records.build import replayed
from ..._records.record import Record, VariantRecord
from ..._report.remarks import Topic
from ..report import Row, headline
from ..statement import Summary, standing_of
from ..wording import gains_text, out_of_memory_text


@dataclass(frozen=True, eq=False)
class Entry:
    record: Record
    summary: Summary
    name: str
    rank: int | None
    started: float
    began: float  # its loop
    ended: float = math.inf
    is_root: bool = False  # the command started it, or was given its pid
    is_explained: bool = True  # the process itself has said this
    is_certain: bool = False  # it counts even if it ended before the job's loop began
    least_share: float = 0  # of the job's time, that it must have lasted to count
    count: int = 1  # of the processes that are like it

    @property
    def variant(self) -> VariantRecord:
        return self.record["variants"]["observed"]

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.variant["verdict"])

    @property
    def has_growth(self) -> bool:
        return self.summary["standing"]["has_growth"]

    @property
    def has_steps_enough(self) -> bool:
        return self.variant["steps"] >= FEWEST_STEPS

    @property
    def unit(self) -> Unit | None:
        return Unit(*self.variant["ledger"]["unit"]) if "ledger" in self.variant else None

    @property
    def runs_a_model(self) -> bool:
        return self.unit in (STEP, FORWARD_CALL)

    @property
    def holder(self) -> str:
        holders = self.variant["holders"] if self.has_growth else None
        return holders[0]["path"] if holders else ""

    @property
    def kind(self) -> tuple[object, ...]:
        """Processes that differ only by their number share a row."""
        name = without_number(self.name)
        state = (
            self.verdict,
            self.has_growth,
            self.holder,
            self.unit,
            bool(self.summary["harmless"]),
        )
        return name, self.rank, self.is_root, self.is_explained, *state


def without_number(name: str) -> str:
    return re.sub(r"[-_ ][\d:]+$", "", name)  # as of ForkPoolWorker-1:2


def with_ending(entry: Entry, ending: Ending) -> Entry:
    """Judge an entry again, now that the command knows how its process ended, or that it has not.

    The process has judged itself for the case that it is killed at that moment.
    """
    record = copy.deepcopy(entry.record)
    summary = copy.deepcopy(entry.summary)
    record["ending"] = ending
    variant = record["variants"]["observed"]
    decision = None
    if ledger := variant.get("ledger"):
        # Only ever more steps are asked for, so the verdict cannot become `clean` here.
        ledger["leak_steps"] = max(ledger["leak_steps"], leak_steps(ending))
        ledger["clean_steps"] = max(ledger["clean_steps"], clean_steps(ending))
        decision = replayed(record, "observed")
        if (decision.verdict, decision.rule) != (variant["verdict"], variant["rule"]):
            _enter(decision, record, summary)
    if ending == "out_of_memory":
        ended = (Topic.ENDED.name, f"killed by the kernel: {out_of_memory_text(decision)}")
        summary["report"]["rows"] = [ended, *_without(summary["report"]["rows"], Topic.LASTS)]
    return replace(entry, record=record, summary=summary)


def with_doubt(entry: Entry, unseen: str) -> Entry:
    """Judge an entry again, with a sentence on memory that may have been out of sight."""
    if entry.has_growth or "ledger" not in entry.variant:
        return entry
    record = copy.deepcopy(entry.record)
    record["variants"]["observed"]["ledger"]["blind"].append(unseen)
    return with_ending(replace(entry, record=record), record["ending"])


def _enter(decision: Decision, record: Record, summary: Summary) -> None:
    """Put another decision on the same findings into a record, and into its report."""
    report = summary["report"]
    variant = record["variants"]["observed"]
    summary["standing"] = standing_of(decision)
    report["verdict"] = variant["verdict"] = decision.verdict.value
    report["growth"] = gains_text(decision.findings) if report["growth"] else ""
    said = [(Topic.REASON.name, decision.reason), (Topic.NEXT.name, decision.next)]
    rest = _without(report["rows"], Topic.REASON, Topic.NEXT, Topic.LIMITS)
    report["rows"] = [*(row for row in said if row[1]), *rest]
    variant["rule"] = decision.rule
    variant["reason"] = decision.reason
    variant.pop("next", None)
    if decision.next:
        variant["next"] = decision.next
    record["status"] = judge_status({"observed": decision.verdict})
    record["reason"] = decision.reason or None
    record["summary"] = headline(report)


def _without(rows: list[Row], *topics: Topic) -> list[Row]:
    return [row for row in rows if Topic[row[0]] not in topics]
