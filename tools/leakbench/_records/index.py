"""Choosing among many records without parsing their traces.

A year of nights is a gigabyte. What says whose a record is comes first in its file, so only that
is read, and a record is opened in full once it has been chosen.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._base.errors import UsageError
from .record import FORMAT, Record
from .series import Commit, Series, commits_of, releases_of, series_of
from .store import file_prefix, read_records, record_files
from .validation import NewerFormatError, utc_time

_HEAD_BYTES = 8192
_SAVED_NAME = re.compile(r"[\w-]+\.\w+\.\d{8}T\d+Z-[0-9a-f]+\.json")


@dataclass(frozen=True, slots=True)
class Entry:
    """Where a record is, and what it is chosen by."""

    path: str
    position: int  # in the file, which may hold an array
    created: str
    series: Series
    releases: str
    commits: tuple[Commit, ...]
    is_measured: bool


@dataclass
class RecordIndex:
    """Finds and opens records. A file that does not open is noted in `problems` and left out."""

    problems: dict[Path, UsageError] = field(default_factory=dict)
    check_ends: bool = False  # also notice a file that is cut short when it is not chosen

    def scan(self, paths: Iterable[Path], scenario: str | None = None) -> list[Entry]:
        """Oldest first. Copies of one record, as merging leaves them, count once."""
        found = {}
        prefix = file_prefix(scenario) if scenario else ""
        for file in (file for path in paths for file in record_files(path)):
            name = file.rpartition("/")[2]
            if name.startswith(prefix) or not _SAVED_NAME.fullmatch(name):
                for entry in self._entries(file):
                    if scenario in (None, entry.series.scenario):
                        found[entry.created, entry.series, entry.releases, entry.commits] = entry
        return sorted(found.values(), key=lambda entry: entry.created)

    def open(self, entries: Iterable[Entry]) -> Iterator[Record]:
        """One at a time, so that a long history need not be in memory at once."""
        arrays: dict[str, list[Record]] = {}
        for entry in entries:
            records = arrays.get(entry.path) or self._read(entry.path)
            if len(records) > 1:
                arrays[entry.path] = records
            yield from records[entry.position : entry.position + 1]

    def refuse_newer_formats(self) -> None:
        """Leaving such a record out would pass off an older one as the latest."""
        for problem in self.problems.values():
            if isinstance(problem, NewerFormatError):
                raise problem

    def _read(self, file: str) -> list[Record]:
        try:
            return read_records(Path(file))
        except UsageError as error:
            self.problems[Path(file)] = error
            return []

    def _entries(self, file: str) -> list[Entry]:
        try:
            return [_entry(file, 0, _head(file, self.check_ends))]
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            records = self._read(file)  # an array, an unusual layout, or damage
        return [_entry(file, position, record) for position, record in enumerate(records)]


def _head(file: str, check_end: bool) -> Any:
    """The fields that come before the variants."""
    descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    try:
        start = os.read(descriptor, _HEAD_BYTES)
        if check_end:
            os.lseek(descriptor, -4, os.SEEK_END)
            if not os.read(descriptor, 4).rstrip().endswith(b"}"):
                raise ValueError("it is cut short")
    finally:
        os.close(descriptor)
    fields = json.loads(start[: start.index(b'"variants":')].rstrip(b", \r\n").decode() + "}")
    if fields["format"] != FORMAT:
        raise ValueError("it has another format")
    return fields


def _entry(file: str, position: int, record: Mapping[str, Any]) -> Entry:
    return Entry(
        file,
        position,
        utc_time(record["created"]),
        series_of(record),
        releases_of(record),
        tuple(commits_of(record)),
        record["status"] not in ("skipped", "failed"),
    )
