"""Which record is compared with which."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path

from .._records.changes import Pair
from .._records.index import Entry, RecordReader
from .._records.record import Record, is_measured
from .._records.series import Series, releases_of, same_series, same_work, series_of
from .._records.store import parse_time

# Records this close to the newest of their series count as one run, as of two torch releases.
ONE_RUN = timedelta(hours=6)


def latest_records(entries: Iterable[Entry], reader: RecordReader) -> list[Record]:
    """The newest run of each scenario and backend on each kind of machine."""
    machines = defaultdict(list)
    for entry in entries:
        machines[entry.series.without_device].append(entry)
    return [record for _, it in sorted(machines.items()) for record in _newest_run(it, reader)]


def _newest_run(entries: Sequence[Entry], reader: RecordReader) -> list[Record]:
    found: dict[tuple[Series, str], Record] = {}
    newest: Entry | None = None
    for entry in reversed(entries):
        if newest and (
            parse_time(newest.created) - parse_time(entry.created) > ONE_RUN
            or not newest.is_measured
        ):
            break
        if (entry.series, entry.releases) in found or (newest and not entry.is_measured):
            continue
        for record in reader.open([entry]):  # if it is damaged, the one before takes its place
            found[entry.series, entry.releases], newest = record, newest or entry
    return list(reversed(found.values()))


def partner(record: Record, candidates: Iterable[Record]) -> Record | None:
    """The record of its scenario and backend that is most like it, and of those the newest."""

    def is_comparable(other: Record) -> bool:
        """Other hardware is, but XLA on the CPU and on a TPU are not."""
        if (other["scenario"], other["backend"]) != (record["scenario"], record["backend"]):
            return False
        return len({series_of(it).device for it in (record, other)} - {""}) < 2

    def likeness(other: Record) -> tuple[bool, bool, bool, str]:
        same_code = releases_of(other) == releases_of(record)
        return same_work(record, other), same_series(record, other), same_code, other["created"]

    return max(filter(is_comparable, candidates), key=likeness, default=None)


def pair_up(before: Sequence[Record], after: Sequence[Record]) -> list[Pair]:
    return [Pair(other, record) for record in after if (other := partner(record, before))]


def pair_with_earlier(
    records: Sequence[Record], nights: Sequence[Path], reader: RecordReader
) -> list[Pair]:
    """Each record with the newest one of the same work on the same hardware, under any torch.

    A measured record looks past nights that measured nothing, so that none hides a regression.
    A skipped one looks past failures only: a backend that has gone is reported once.
    """
    waiting = [record for record in records if record["status"] != "failed"]
    pairs = []
    for night in nights:
        if not waiting:
            break
        wanted = {(record["scenario"], record["backend"]) for record in waiting}
        entries = [
            it for it in reader.scan([night]) if (it.series.scenario, it.series.backend) in wanted
        ]
        earlier = latest_records(entries, reader)
        for record in list(waiting):
            if found := partner(record, [it for it in earlier if _is_baseline(it, record)]):
                pairs.append(Pair(found, record))
                waiting.remove(record)
    return sorted(pairs, key=lambda pair: (pair.after["backend"], pair.after["scenario"]))


def _is_baseline(earlier: Record, record: Record) -> bool:
    if is_measured(record):
        return is_measured(earlier) and same_work(earlier, record) and same_series(earlier, record)
    return earlier["status"] != "failed"
