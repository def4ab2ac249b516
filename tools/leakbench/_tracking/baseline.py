"""The last comparable night of each record."""

from collections.abc import Sequence
from pathlib import Path

from .._records.changes import Pair, is_measured
from .._records.index import RecordIndex
from .._records.record import Record
from .._records.series import same_series, same_work
from .pairing import latest_records, partner


def pair_with_earlier(
    records: Sequence[Record], nights: Sequence[Path], index: RecordIndex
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
            it for it in index.scan([night]) if (it.series.scenario, it.series.backend) in wanted
        ]
        earlier = latest_records(entries, index)
        for record in list(waiting):
            if found := partner(record, [it for it in earlier if _comparable(it, record)]):
                pairs.append(Pair(found, record))
                waiting.remove(record)
    return sorted(pairs, key=lambda pair: (pair.after["backend"], pair.after["scenario"]))


def _comparable(earlier: Record, record: Record) -> bool:
    if is_measured(record):
        return is_measured(earlier) and same_work(earlier, record) and same_series(earlier, record)
    return earlier["status"] != "failed"
