"""Comparing two sets of records, each given as a file, a folder or a commit."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from .._base.errors import UsageError
from .._base.git import find_commit, repository_of
from .._records.changes import Pair
from .._records.index import Entry, RecordReader
from .._records.record import Record
from .._report.comparison import bullets, comparison_blocks, series_name
from .._scenario.catalogue import CHECKOUT
from .pairing import latest_records, pair_up, partner


def compare(
    before: str, after: str, stores: Sequence[Path], reader: RecordReader
) -> tuple[str, bool]:
    """Markdown, and whether anything got worse. A commit's records are looked for in `stores`."""
    stored = functools.cache(lambda: reader.scan(stores))
    old, new = (_side(name, stores, stored, reader) for name in (before, after))
    pairs = pair_up(old, new)
    if not pairs:
        raise UsageError(f"{before} and {after} have no scenario and backend in common")
    alone = [
        f"Only in {name}: {', '.join(names)}"
        for name, records, others in ((before, old, new), (after, new, old))
        if (names := [series_name(it) for it in records if not partner(it, others)])
    ]
    text = "\n\n".join(filter(None, [*comparison_blocks(pairs), bullets(alone)]))
    return text, any(map(_is_worse, pairs))


def _is_worse(pair: Pair) -> bool:
    """Unlike a night, this takes a leak that has gone for good news."""
    old, new = (
        {name for name, it in record["variants"].items() if it["verdict"] == "leak"}
        for record in (pair.before, pair.after)
    )
    findings = {change.finding for change in pair.changes}
    has_new_leak = "changed verdict" in findings and bool(new - old)
    return has_new_leak or bool(findings & {"regression", "no longer runs"})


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
    found = [(entry, it) for entry in entries for it in entry.commits if it.hash.startswith(start)]
    if len({commit.hash for _, commit in found}) > 1:
        raise UsageError(f"{start} is the start of more than one commit: give more of it")
    unedited = {entry.series.without_device for entry, it in found if not it.is_edited}
    return [
        entry
        for entry, it in found
        if not it.is_edited or entry.series.without_device not in unedited
    ]


def _full_hash(name: str) -> str:
    """A hash needs no repository: another machine's records may be of commits unknown here."""
    repository = repository_of(Path.cwd()) or CHECKOUT
    if commit := repository and find_commit(repository, name):
        return commit
    if re.fullmatch(r"[0-9a-fA-F]{4,64}", name):
        return name.lower()
    raise UsageError(f"{name}: no such file, folder or commit")
