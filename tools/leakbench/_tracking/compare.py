"""Which record is compared with which: of two files, folders or commits."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from pathlib import Path

from .._base.errors import UsageError
from .._base.git import find_commit, repository_of
from .._records.changes import Pair
from .._records.privacy import scrub_records
from .._records.reader import Entry, RecordReader
from .._records.record import (
    Record,
    Series,
    is_as_expected,
    is_measured,
    releases_of,
    same_series,
    same_work,
    series_of,
)
from .._records.store import parse_time
from .._report.blocks import Bullets
from .._report.comparison import comparison_blocks, series_name
from .._report.markdown import to_markdown
from .._scenario.catalogue import CHECKOUT


def compare(
    before: str, after: str, stores: Sequence[Path], reader: RecordReader
) -> tuple[str, bool]:
    """Markdown, and whether anything got worse. A commit's records are looked for in `stores`."""
    stored = functools.cache(lambda: reader.scan(stores))
    old, new = (_side(name, stores, stored, reader) for name in (before, after))
    return compare_records(before, old, after, new)


def compare_records(
    before: str, old: Sequence[Record], after: str, new: Sequence[Record]
) -> tuple[str, bool]:
    """Compare two named sets of records. Return Markdown, and whether anything got worse."""
    pairs = pair_up(scrub_records(old), scrub_records(new))
    if not pairs:
        raise UsageError(f"{before} and {after} have no scenario and backend in common")
    alone = [
        f"Only in {name}: {', '.join(names)}"
        for name, records, others in ((before, old, new), (after, new, old))
        if (names := [series_name(record) for record in records if not partner(record, others)])
    ]
    return to_markdown([*comparison_blocks(pairs), Bullets(alone)]), any(map(_is_worse, pairs))


def _is_worse(pair: Pair) -> bool:
    """Unlike a night, this takes a leak that has gone for good news."""
    old, new = (
        {name for name, variant in record["variants"].items() if variant["verdict"] == "leak"}
        for record in (pair.before, pair.after)
    )
    findings = {change.finding for change in pair.changes}
    has_new_leak = "changed verdict" in findings and bool(new - old)
    # Without an earlier figure, a failure or a leak cannot be put down to what was there before.
    has_failed = not is_measured(pair.before) and not is_as_expected(pair.after)
    if pair.loses_tracked_peak:
        return True
    return has_new_leak or has_failed or bool(findings & {"regression", "no longer runs"})


def _side(
    name: str, stores: Sequence[Path], stored: Callable[[], list[Entry]], reader: RecordReader
) -> list[Record]:
    known_problems = len(reader.problems)
    if os.path.lexists(name):
        entries = reader.scan([Path(name)])
    elif not (entries := _of_commit(commit := _full_hash(name), stored())):
        reader.refuse_newer_formats()
        where = ", ".join(map(str, stores)) or ".leakbench"
        named = commit[:8] if commit.startswith(name.lower()) else f"{commit[:8]} ({name})"
        raise UsageError(f"no records of commit {named} in {where} (see --records)")
    records = latest_records(entries, reader)
    reader.refuse_newer_formats()
    if not records:
        problems = list(reader.problems.values())[known_problems:]
        raise problems[0] if problems else UsageError(f"{name}: no records")
    return records


def _of_commit(start: str, entries: Sequence[Entry]) -> list[Entry]:
    """Runs with uncommitted edits are often the next commit's, so they count only if alone."""
    found = [
        (entry, commit)
        for entry in entries
        for commit in entry.commits
        if commit.hash.startswith(start)
    ]
    if len({commit.hash for _, commit in found}) > 1:
        raise UsageError(f"{start} is the start of more than one commit: give more of it")
    unedited = {entry.series.without_device for entry, commit in found if not commit.is_edited}
    return [
        entry
        for entry, commit in found
        if not commit.is_edited or entry.series.without_device not in unedited
    ]


def _full_hash(name: str) -> str:
    """A hash needs no repository: another machine's records may be of commits unknown here."""
    repository = repository_of(Path.cwd()) or CHECKOUT
    if commit := repository and find_commit(repository, name):
        return commit
    if re.fullmatch(r"[0-9a-fA-F]{4,64}", name):
        return name.lower()
    raise UsageError(f"{name}: no such file, folder or commit")


# Records this close to the newest of their series count as one run, as of two torch releases.
ONE_RUN = timedelta(hours=6)


def latest_records(entries: Iterable[Entry], reader: RecordReader) -> list[Record]:
    """The newest run of each scenario and backend on each kind of machine."""
    machines = defaultdict(list)
    for entry in entries:
        machines[entry.series.without_device].append(entry)
    return [record for _, own in sorted(machines.items()) for record in _newest_run(own, reader)]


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
        return len({series_of(each).device for each in (record, other)} - {""}) < 2

    def likeness(other: Record) -> tuple[bool, bool, bool, str]:
        same_code = releases_of(other) == releases_of(record)
        return same_work(record, other), same_series(record, other), same_code, other["created"]

    return max(filter(is_comparable, candidates), key=likeness, default=None)


def pair_up(before: Sequence[Record], after: Sequence[Record]) -> list[Pair]:
    return [Pair(other, record) for record in after if (other := partner(record, before))]
