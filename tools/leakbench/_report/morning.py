"""What a night tells a person in the morning: the open alarms, what rose, and what to do."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from .._records.changes import ALARMS, Pair
from .._records.record import (
    Record,
    backend_label,
    is_as_expected,
    is_measured,
    measured_commit,
    other_code_note,
    scenario_path,
)
from .blocks import Bullets, Code, Folded, Heading, Paragraph
from .comparison import MOST_EXPLAINED, changes_table, differences_table, peak_blocks, series_name
from .tables import Table
from .text import clip, status_text

MorningBlock = Heading | Paragraph | Bullets | Code | Table | Folded


def can_be_accepted(record: Record) -> bool:
    """Return False for a record that says nothing about the night's code."""
    return record["status"] != "failed" and not other_code_note(record)


@dataclass(frozen=True)
class Standing:
    """One of tonight's records, beside its baseline."""

    record: Record
    baseline: Record | None = None
    is_baseline_accepted: bool = False
    open_since: Record | None = None  # from the first of an unbroken run of nights that alarmed
    has_lost_baseline: bool = False  # its settings or version changed while an alarm was open

    @property
    def pair(self) -> Pair | None:
        if self.baseline is None or not can_be_accepted(self.record):
            return None
        return Pair(self.baseline, self.record)

    @cached_property
    def alarms(self) -> list[str]:
        record = self.record
        if record["status"] == "failed":
            return ["failure"]
        if other_code_note(record):
            return ["not tonight's code"]
        accepted = self.baseline if self.is_baseline_accepted else None
        changes = self.pair.changes if self.pair else []
        alarms: list[str] = [change.finding for change in changes if change.finding in ALARMS]
        if self.pair and self.pair.loses_tracked_peak:
            alarms.append("peak on another meter")
        if accepted and not is_as_expected(accepted) and is_as_expected(record):  # it was mended
            alarms = [alarm for alarm in alarms if alarm != "changed verdict"]
        if not is_as_expected(record) and not (accepted and accepted["status"] == record["status"]):
            alarms.append("unexpected status")
        if self.has_lost_baseline:
            alarms.append("baseline lost")
        return alarms


@dataclass(frozen=True)
class Morning:
    title: str
    standings: Sequence[Standing]
    failures: Sequence[str] = ()  # of asv itself
    notes: Sequence[str] = ()
    accept_flags: Sequence[str] = ()  # that `leakbench accept` needs to find this night

    @property
    def alarms(self) -> Counter[str]:
        found = [alarm for standing in self.standings for alarm in standing.alarms]
        return Counter([*found, *("failure" for _ in self.failures)])

    def blocks(self) -> list[MorningBlock]:
        """Return the night's summary, which opens with what a person must act on."""
        records = [standing.record for standing in self.standings]
        quiet = [standing for standing in self.standings if not standing.alarms]
        blocks = [*self.alarm_blocks(), *_quiet_blocks(quiet, is_all=not self.alarms)]
        blocks += [
            Heading("What ran"),
            _overview(records),
            Bullets(_reasons([standing.record for standing in quiet])),
        ]
        if self.notes:
            blocks += [Heading("Notes"), Bullets(self.notes)]
        return blocks

    def alarm_blocks(self) -> list[MorningBlock]:
        if not self.alarms:
            return [Paragraph("No alarm.", style="finding")]
        counts = ", ".join(f"{name} ({count})" for name, count in self.alarms.items())
        alarmed = [standing for standing in self.standings if standing.alarms]
        changed = [standing for standing in alarmed if standing.pair and standing.pair.changes]
        records = [standing.record for standing in alarmed]
        blocks: list[MorningBlock] = [Paragraph(f"Alarm: {counts}.", style="must-act")]
        lost = [
            f"{series_name(standing.record)}: its settings or version changed while an alarm was "
            "open, so nothing shows that the alarm was mended."
            for standing in alarmed
            if standing.has_lost_baseline
        ]
        blocks.append(Bullets([*_reasons(records), *lost, *self.failures]))
        for standing in changed[:MOST_EXPLAINED]:
            blocks += _explanation(standing)
        if rest := [standing.pair for standing in changed[MOST_EXPLAINED:] if standing.pair]:
            blocks += [Heading("Further alarms"), changes_table(rest)]
        if any(map(can_be_accepted, records)):
            advice = (
                "An alarm stays open until it is mended or accepted. If all of these changes are "
                "intended, make this night the baseline. Add scenarios' names to accept only those."
            )
            command = shlex.join(["leakbench", "accept", *self.accept_flags])
            blocks += [Paragraph(advice), Code(command, "sh")]
        return blocks


def _explanation(standing: Standing) -> Iterator[MorningBlock]:
    pair = standing.pair
    assert pair
    kind = "accepted" if standing.is_baseline_accepted else "first"
    since = _night_of(standing.open_since) if standing.open_since else "tonight"
    yield Heading(f"{series_name(pair.after)}: {', '.join(dict.fromkeys(standing.alarms))}")
    yield Paragraph(
        f"Open since {since}. The baseline is the {kind} night, {_night_of(pair.before)}."
    )
    yield changes_table([pair])
    yield from peak_blocks(pair)
    yield Folded("What differs from the baseline's night", [differences_table([pair])])
    if command := _bisect_command(pair):
        yield Paragraph("To find the commit:")
        yield Code(command, "sh")


def _night_of(record: Record) -> str:
    commit = measured_commit(record)
    return record["created"][:10] + (f" (commit {commit})" if commit.hash else "")


def _bisect_command(pair: Pair) -> str:
    """Return the command that searches a user's commits, if `bisect` follows what changed."""
    record = pair.after
    before, after = (measured_commit(each).hash[:8] for each in (pair.before, record))
    is_followed = any(change.is_of_peak or change.what == "status" for change in pair.changes)
    if not (record["file"] and before and after and before != after and is_followed):
        return ""
    words = ["leakbench", "bisect", scenario_path(record)]
    words += ["--commits", f"{before}..{after}"]
    words += [] if record["backend"] == "cpu" else ["--backend", record["backend"]]
    for name, value in sorted(record["settings"]["given"].items()):
        words += ["--set", f"{name}={value}"]
    return shlex.join(words)


def _quiet_blocks(standings: Sequence[Standing], *, is_all: bool) -> Iterator[MorningBlock]:
    measured = [standing for standing in standings if is_measured(standing.record)]
    pairs = [standing.pair for standing in measured if standing.pair]
    first = [series_name(standing.record) for standing in measured if not standing.pair]
    if pairs:
        days = ", ".join(sorted({pair.before["created"][:10] for pair in pairs}))
        yield Heading(f"{'Against' if is_all else 'The others, against'} the baseline ({days})")
        yield changes_table(pairs)
        if any(change.finding == "improvement" for pair in pairs for change in pair.changes):
            yield Paragraph("To hold later nights to an improvement, run `leakbench accept`.")
        yield Folded("What differs from the baseline's night", [differences_table(pairs)])
    elif not is_all and first:
        yield Heading("The others")
    if first:
        names = clip(", ".join(first))
        yield Paragraph(f"No earlier night is comparable, so this one is the baseline of {names}.")


def _overview(records: Sequence[Record]) -> Table:
    statuses: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for record in records:
        torch = str(record["environment"].get("torch") or "")
        statuses[backend_label(record), torch][record["status"]] += 1
    rows = [
        [*where, ", ".join(f"{count} {status}" for status, count in counts.items())]
        for where, counts in sorted(statuses.items())
    ]
    return Table(("backend", "torch", "statuses"), rows)


def _reasons(records: Sequence[Record]) -> list[str]:
    """A line for each cause, as one absent backend or broken build stops many scenarios."""
    causes = defaultdict(list)
    for record in records:
        if note := other_code_note(record):
            causes[backend_label(record), note].append(record["scenario"])
        if not (is_measured(record) and is_as_expected(record)):
            cause = ": ".join(filter(None, (status_text(record), record["reason"])))
            causes[backend_label(record), cause].append(record["scenario"])
    return [
        f"{', '.join(names) if len(names) < 4 else f'{len(names)} scenarios'} on {backend}: {cause}"
        for (backend, cause), names in causes.items()
    ]
