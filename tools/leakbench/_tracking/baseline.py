"""Holding a night against its baseline: the first night, or the last that a person accepted.

Against the night before, a peak could creep up for ever, and an alarm would be raised only once.
"""

import functools
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .._base.errors import UsageError, unknown
from .._base.files import write_atomically
from .._records.privacy import scrub_records
from .._records.reader import Entry, RecordReader
from .._records.record import Record, is_as_expected, is_measured, same_series, same_work
from .._report.history import Timeline, make_timelines
from .._report.morning import Standing, can_be_accepted
from .nights import finished_nights

NIGHTS_DRAWN = 120


class Nights:
    """A machine's nights up to `tonight`, of which each record is opened only when it is needed."""

    def __init__(self, tonight: Path, entries: Sequence[Entry], reader: RecordReader) -> None:
        """`entries` are those of the machine's folder, from `reader`."""
        self._tonight = tonight
        self._reader = reader
        self._earlier = sorted(
            night for night in finished_nights(tonight.parent) if night.name < tonight.name
        )
        self._entries: dict[tuple[str, str, str], list[Entry]] = defaultdict(list)
        for entry in entries:
            night = Path(entry.path).relative_to(tonight.parent).parts[0]
            self._entries[night, entry.series.scenario, entry.series.backend].append(entry)
        self._accepted = functools.cache(_accepted_scenarios)

    def standing(self, record: Record) -> Standing:
        """Return one of tonight's records with its baseline, and since when it has alarmed."""
        tonight = self._beside_baseline(record, [*self._earlier, self._tonight])
        open_since = None
        for night in reversed(self._earlier) if tonight.alarms else ():
            earlier = self._record(night, record)
            # A night that did not measure the scenario does not close its alarm.
            if earlier is None or (_has_figures(record) and not _has_figures(earlier)):
                continue
            alarms_then = Standing(earlier, tonight.baseline, tonight.is_baseline_accepted).alarms
            if set(alarms_then).isdisjoint(tonight.alarms):
                break
            open_since = earlier
        baseline = tonight.baseline and scrub_records([tonight.baseline])[0]
        return replace(tonight, baseline=baseline, open_since=open_since)

    def _beside_baseline(self, record: Record, nights: Sequence[Path]) -> Standing:
        """Find the baseline of a record that is from the last of these nights."""
        accepted = [night for night in nights if record["scenario"] in self._accepted(night)]
        first_to_count = 0
        for night in reversed(accepted):
            other = self._record(night, record)
            if other and _is_comparable(other, record):
                return Standing(record, other, is_baseline_accepted=True)
            if other and other["status"] == record["status"] == "skipped":
                # A person has accepted that this does not run, unless it has run since.
                first_to_count = nights.index(night)
                break
        for number in range(first_to_count, len(nights) - 1):
            other = self._record(nights[number], record, if_measured=True)
            # A first night that alarmed by its status would make the mend an alarm.
            if other and _is_comparable(other, record) and is_as_expected(other):
                is_lost = self._had_open_alarm(record, nights[:number])
                return Standing(record, other, has_lost_baseline=is_lost)
        return Standing(record, has_lost_baseline=self._had_open_alarm(record, nights[:-1]))

    def _had_open_alarm(self, record: Record, nights: Sequence[Path]) -> bool:
        """Return True if the scenario's figures last alarmed under other settings."""
        for count in range(len(nights), 0, -1) if is_measured(record) else ():
            other = self._record(nights[count - 1], record, if_measured=True)
            if other and _has_figures(other) and not same_work(other, record):
                alarms = self._beside_baseline(other, nights[:count]).alarms
                return bool({"regression", "baseline lost"} & set(alarms))
        return False

    def left_out(self, records: Sequence[Record]) -> list[str]:
        """Return the scenarios that the night before had, and tonight lacks."""
        last = self._earlier[-1].name if self._earlier else None
        before = {scenario for night, scenario, _ in self._entries if night == last}
        return sorted(before - {record["scenario"] for record in records})

    def _record(self, night: Path, like: Record, *, if_measured: bool = False) -> Record | None:
        """Return that night's newest record of the same series."""
        entries = self._entries.get((night.name, like["scenario"], like["backend"]), [])
        if if_measured:  # which saves opening a year of an absent backend's records
            entries = [entry for entry in entries if entry.is_measured]
        found = (other for other in self._reader.open(entries[::-1]) if same_series(other, like))
        return next(found, None)

    def timelines(self, records: Sequence[Record]) -> list[Timeline]:
        """Return the histories of tonight's records, over the newest nights."""

        def recent() -> Iterator[Record]:
            for night in self._earlier[-NIGHTS_DRAWN:]:
                for record in records:
                    key = (night.name, record["scenario"], record["backend"])
                    if record["status"] != "skipped":
                        yield from self._reader.open(self._entries.get(key, []))
            yield from records

        return make_timelines(recent(), [self._tonight])


def _has_figures(record: Record) -> bool:
    """Return True if the record measured its night's code."""
    return is_measured(record) and can_be_accepted(record)


def _is_comparable(earlier: Record, record: Record) -> bool:
    """Return True if the earlier record can be this one's baseline, under whichever torch."""
    return _has_figures(earlier) and (same_work(earlier, record) or not is_measured(record))


def _accepted_scenarios(night: Path) -> set[str]:
    files = night.glob("accepted-*.txt")
    return {name for file in files for name in file.read_text("utf-8", "replace").splitlines()}


def accept(machine: Path, names: Sequence[str]) -> dict[Path, list[str]]:
    """Make the newest night the baseline: of all that it has, or of each named scenario.

    Return the scenarios that were accepted, by night. One that failed, or ran other code, is not.
    """
    nights = finished_nights(machine)
    reader = RecordReader()

    @functools.cache
    def records_of(night: Path) -> list[Record]:
        return reader.load([night])

    chosen: dict[Path, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names or [record["scenario"] for record in records_of(nights[0])]):
        for night in nights:
            if own := [record for record in records_of(night) if record["scenario"] == name]:
                break
        else:
            raise unknown("scenario", name, {it["scenario"] for it in records_of(nights[0])})
        if any(map(can_be_accepted, own)):
            chosen[night].append(name)
        elif names:
            raise UsageError(f"{name} failed or ran other code, so it has no figures to accept")
    reader.refuse_newer_formats()
    if not chosen:
        raise UsageError("the last night failed or ran other code, so it has no figures to accept")
    for night, scenarios in chosen.items():
        # Under a new name each time, so that folders still merge by copying.
        file = night / f"accepted-{secrets.token_hex(4)}.txt"
        write_atomically(file, "".join(f"{name}\n" for name in scenarios))
    return chosen
