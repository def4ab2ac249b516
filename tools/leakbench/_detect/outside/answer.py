"""One answer for a whole job, from the entries of its processes: a report, a table and records."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._base.text import format_table
from ..._base.units import BATCH, TICK
from ..._judge.decision import Verdict
from ..._judge.limits import HELD_BYTES, QUARTER, RUNNING_LEAK_STEPS
from ..._records.privacy import scrub_records, scrubber, without_arguments
from ..._records.record import GROWTH, Record, get_figure
from ..._report.remarks import Topic
from ..report import Report, Row, format_report, headline
from .entry import Entry

_MOST_ROWS = 20
_TableRow = tuple[str, str, str, str, str]


@dataclass(frozen=True)
class Answer:
    """The worst entry that counts, among those of a job or of one of its ranks."""

    worst: Entry
    main: Entry  # the process that runs the job's loop
    counted: Sequence[Entry]
    listed: Sequence[Entry]  # those that are worth a row

    @property
    def most_gained(self) -> int:
        return max(entry.summary["most_gained"] for entry in (self.worst, *self.counted))

    @property
    def process(self) -> str:
        """The name of the process that the report is about, where there is any doubt."""
        is_plain = len(self.listed) == 1 and self.worst is self.main
        return "" if self.worst.is_root or is_plain else self.worst.name

    def report(self) -> Report:
        report = copy.deepcopy(self.worst.summary["report"])
        report["verdict"] = self.worst.verdict.value  # and not a warning's word for it
        report["rows"] += [row for rows in self._others_harmless().values() for row in rows]
        tables = [entry.summary["report"]["lines"] for entry in (self.worst, *self.listed)]
        report["lines"] = next(filter(None, tables), "")
        return report

    def _others_harmless(self) -> dict[str, list[Row]]:
        named = {*self.worst.summary["harmless"], self.worst.holder}
        return {
            path: rows
            for entry in self.listed
            for path, rows in entry.summary["harmless"].items()
            if path not in named
        }

    def table(self) -> list[_TableRow]:
        """Return a row for each kind of process, or none if there is only one."""
        rows = [self._row(entry) for entry in self.listed[:_MOST_ROWS]]
        return rows if len(rows) > 1 else []

    def _row(self, entry: Entry) -> _TableRow:
        name = "main" if entry.is_root and entry.rank is None and "(" not in entry.name else ""
        name = name or entry.name
        name += f" of rank {entry.rank}" * (entry.rank is not None and not name.startswith("rank"))
        name += f" and {entry.count - 1:,} more" * (entry.count > 1)
        name += "" if entry.is_explained else ", from outside"
        unit = entry.unit
        if unit is None or not (entry.has_steps_enough or entry.has_growth):
            return name, "", "too few steps", "", ""
        rate = get_figure(entry.variant, GROWTH)
        smallest = entry.variant["smallest_leak_bytes_per_step"]
        growth = unit.rate(rate, signed=True) if rate is not None and entry.has_growth else ""
        if entry.verdict is Verdict.CLEAN and smallest:
            growth = f"no leak above {unit.rate(smallest)}"
        is_left_out = entry.has_growth and not any(entry is each for each in self.counted)
        verdict = "not counted" if is_left_out else entry.verdict.value
        return name, verdict, unit.span(entry.variant["steps"]), growth, entry.holder

    def text(self, saved_at: str, more: Sequence[Row] = (), process: str = "") -> str:
        report = self.report()
        report["rows"] = [*more, *report["rows"]]
        text = format_report(report, _private(process or self.process), saved_at)
        if rows := self.table():
            table = format_table([("process", "verdict", "after", "growth", "holder"), *rows])
            text += f"\n\n{_private(table)}"
        return text

    def record(self, environment: dict[str, Any], name: str, file: str | None) -> Record:
        """Return the worst entry's record, with what is known of the other processes."""
        record = copy.deepcopy(self.worst.record)
        record["scenario"] = name
        record["file"] = file
        record["summary"] = headline(self.report(), self.process)
        known = {key: value for key, value in record["environment"].items() if value is not None}
        record["environment"] = environment | self.main.record["environment"] | known
        variant = record["variants"]["observed"]
        others = self._others_harmless()
        holders = {
            holder["path"]: holder
            for entry in self.listed
            for holder in entry.variant.get("harmless", ())
            if holder["path"] in others
        }
        if holders:
            variant["harmless"] = [*variant.get("harmless", ()), *holders.values()]
        variant["lines"] = next(filter(None, (e.variant["lines"] for e in self.listed)), [])
        rows = [row for rows in others.values() for row in rows]
        record["notes"] += [text for topic, text in rows if topic == Topic.NOTE.name]
        record["notes"] += [f"{row[0]}: {', '.join(filter(None, row[1:]))}" for row in self.table()]
        record["notes"] = list(map(without_arguments, record["notes"]))
        return scrub_records([record])[0]


def answer_for(entries: Sequence[Entry], started: float, now: float) -> Answer:
    """Return the answer for a job that has run from `started` until `now`."""
    main = max(entries, key=_prominence)
    counted = [
        entry for entry in entries if entry is main or _counts(entry, main, now - started, now)
    ]
    worst = max([main, *(entry for entry in counted if entry.has_growth)], key=_severity)
    listed = [entry for entry in entries if entry in (main, worst) or _is_worth_a_row(entry)]
    if worst.verdict is Verdict.CLEAN:  # then the limit that is given must hold for them all
        alike = [each for each in listed if each.unit == worst.unit and each.is_explained]
        clean = [each for each in alike if each.verdict is Verdict.CLEAN]
        worst = max([worst, *clean], key=lambda e: e.variant["smallest_leak_bytes_per_step"] or 0)
    listed.sort(key=lambda entry: (not entry.is_root, entry.rank or 0, entry.started))
    if len(listed) > _MOST_ROWS:
        listed.sort(key=lambda entry: _severity(entry)[:3], reverse=True)
    return Answer(worst, main, [e for e in counted if e.is_explained or e.has_growth], listed)


def _prominence(entry: Entry) -> tuple[float, ...]:
    """Of a server's workers that show no growth, the main one is one that had steps enough."""
    return (
        entry.is_explained,
        entry.runs_a_model,
        entry.has_steps_enough,
        entry.is_root,
        entry.runs_a_model and entry.verdict is Verdict.CLEAN,
        entry.variant["steps"],
    )


def _counts(entry: Entry, main: Entry, seconds: float, now: float) -> bool:
    """What ended before the loop began is set-up, such as unpacking data or installing packages."""
    is_leak = entry.verdict is Verdict.LEAK
    is_timed = entry.unit == TICK and not entry.is_certain
    # What a brief task had gathered is gone with its process.
    least_share = max(entry.least_share, QUARTER if is_timed and not is_leak else 0)
    if min(entry.ended, now) - entry.started < least_share * seconds:
        return False
    if not main.runs_a_model or entry.is_certain:
        return True
    if entry.started >= main.ended and not entry.is_explained:  # such as packing the results
        return is_leak
    is_loading = is_timed and entry.variant["steps"] < RUNNING_LEAK_STEPS
    return entry.ended >= main.began or (is_leak and not is_loading)


def _severity(entry: Entry) -> tuple[float, ...]:
    return (
        entry.verdict is Verdict.LEAK,
        bool(entry.holder),
        entry.has_growth,
        entry.summary["standing"]["is_provisional"],
        entry.summary["most_gained"] * entry.has_growth,
    )


def _is_worth_a_row(entry: Entry) -> bool:
    """A short process, as a worker may be, has too few steps to be clean, and can do no harm."""
    if entry.has_growth:
        is_large = entry.summary["most_gained"] >= HELD_BYTES
        return is_large or bool(entry.holder) or entry.summary["standing"]["is_blind"]
    if entry.runs_a_model or entry.summary["harmless"] or (entry.is_root and entry.is_explained):
        return True
    is_clean = entry.verdict is Verdict.CLEAN
    return is_clean and (entry.unit == BATCH or not (entry.is_explained or entry.is_root))


def _private(text: str) -> str:
    return scrubber()(without_arguments(text), True)
