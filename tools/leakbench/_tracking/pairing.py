"""Which record is compared with which."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from .._records.changes import Pair
from .._records.index import Entry, RecordIndex
from .._records.record import Record
from .._records.series import Series, same_series, same_work, series_of

# Records this close to the newest of their series count as one run, as of two torch releases.
ONE_RUN = timedelta(hours=6)


def latest_records(entries: Iterable[Entry], index: RecordIndex) -> list[Record]:
    """The newest run of each scenario and backend on each kind of machine."""
    machines = defaultdict(list)
    for entry in entries:
        machines[entry.series.without_device].append(entry)
    return [record for _, it in sorted(machines.items()) for record in _newest_run(it, index)]


def _newest_run(entries: Sequence[Entry], index: RecordIndex) -> list[Record]:
    found: dict[tuple[Series, str], Record] = {}
    newest: Entry | None = None
    for entry in reversed(entries):
        if newest and (_time(newest) - _time(entry) > ONE_RUN or not newest.is_measured):
            break
        if (entry.series, entry.torch) in found or (newest and not entry.is_measured):
            continue
        for record in index.open([entry]):  # if it is damaged, the one before takes its place
            found[entry.series, entry.torch], newest = record, newest or entry
    return list(reversed(found.values()))


def _time(entry: Entry) -> datetime:
    return datetime.fromisoformat(entry.created.removesuffix("Z"))


def partner(record: Record, candidates: Iterable[Record]) -> Record | None:
    """The record of its scenario and backend that is most like it, and of those the newest."""

    def is_comparable(other: Record) -> bool:
        """Other hardware is, but XLA on the CPU and on a TPU are not."""
        if (other["scenario"], other["backend"]) != (record["scenario"], record["backend"]):
            return False
        return len({series_of(it).device for it in (record, other)} - {""}) < 2

    def likeness(other: Record) -> tuple[bool, bool, bool, str]:
        same_torch = other["environment"].get("torch") == record["environment"].get("torch")
        return same_work(record, other), same_series(record, other), same_torch, other["created"]

    return max(filter(is_comparable, candidates), key=likeness, default=None)


def pair_up(before: Sequence[Record], after: Sequence[Record]) -> list[Pair]:
    return [Pair(other, record) for record in after if (other := partner(record, before))]
