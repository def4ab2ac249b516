"""Choosing among many records without parsing their traces.

A year of nights is a gigabyte. What says whose a record is comes first in its file, so only that
is read, and a record is opened in full once it has been chosen.
"""

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .._base.errors import UsageError
from .._records.record import FORMAT, Record
from .._records.store import file_prefix, read_records
from .._records.validation import NewerFormatError, NotARecordError

_HEAD_BYTES = 8192
_IDLE = ("skipped", "failed")
_SAVED_NAME = re.compile(r"[\w-]+\.\w+\.\d{8}T\d+Z-[0-9a-f]+\.json")
# The start of a file that this release wrote. Inside a JSON string, no quote is bare.
_SAVED_START = re.compile(
    rb'{"format":%d,"origin":"\w+","created":"([\w:.-]+)","scenario":"([\w.-]+)",'
    rb'.{0,400}?,"backend":"(\w+)","status":"(\w+)"' % FORMAT
)

_Origin = tuple[str, tuple[str, ...], tuple[str, ...]]  # an entry's commit, machine and runtime


@dataclass(slots=True)
class Entry:
    """Where a record is, and what it is chosen by."""

    path: str
    position: int  # in the file, which may hold an array
    time: datetime
    scenario: str
    backend: str
    measured: bool
    commit: str
    machine: tuple[str, ...]  # the system and the CPU
    runtime: tuple[str, ...]  # the device, the GPU and torch, which only a worker can tell


@dataclass
class Index:
    """Finds and opens records. A file that does not open is noted in `problems` and left out."""

    problems: dict[Path, UsageError] = field(default_factory=dict)
    check_ends: bool = False  # also notice a file that is cut short when it is not chosen

    def scan(self, paths: Iterable[Path], scenario: str | None = None) -> list[Entry]:
        """Oldest first. Copies of one record, as merging leaves them, count once."""
        found = {}
        prefix = file_prefix(scenario) if scenario else ""
        for file, name in _files(paths):
            if name.startswith(prefix) or not _SAVED_NAME.fullmatch(name):
                for entry in self._entries(file):
                    if scenario in (None, entry.scenario):
                        where = (entry.backend, entry.machine, entry.runtime, entry.commit)
                        found[entry.time, entry.scenario, where] = entry
        return sorted(found.values(), key=lambda entry: entry.time)

    def open(self, entries: Iterable[Entry]) -> list[Record]:
        records = []
        files: dict[str, list[Record]] = {}
        for entry in entries:
            if entry.path not in files:
                files[entry.path] = self._read(entry.path)
            records += files[entry.path][entry.position : entry.position + 1]
        return records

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
            return [_entry_from_head(file, _head(file, self.check_ends))]
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            records = self._read(file)  # an array, an unusual layout, or damage
        try:
            return [_entry(file, position, record) for position, record in enumerate(records)]
        except ValueError:
            problem = f"{file}: not a leakbench record: created is no time"
            self.problems[Path(file)] = NotARecordError(problem)
            return []


def _files(paths: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """The paths and names of `record_files`, as text: a year's Path objects take a second."""
    for path in paths:
        if not path.is_dir():
            yield str(path), path.name
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = sorted(it for it in subfolders if it != "asv" and it[0] != ".")
            for name in sorted(names):
                if name.endswith(".json") and name[0] != ".":
                    yield f"{folder}/{name}", name


def _head(file: str, check_end: bool) -> bytes:
    descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    try:
        start = os.read(descriptor, _HEAD_BYTES)
        if check_end:
            os.lseek(descriptor, -4, os.SEEK_END)
            if not os.read(descriptor, 4).rstrip().endswith(b"}"):
                raise ValueError
        return start
    finally:
        os.close(descriptor)


def _entry_from_head(file: str, head: bytes) -> Entry:
    if match := _SAVED_START.match(head):
        created, scenario, backend, status = map(bytes.decode, match.groups())
        start = head.index(b',"environment":', match.end())
        origin = _saved_origin(head[start : head.index(b',"baseline":', start)])
        return Entry(file, 0, parse_time(created), scenario, backend, status not in _IDLE, *origin)
    facts = json.loads(head[: head.index(b'"variants":')].rstrip(b", \r\n").decode() + "}")
    if facts["format"] != FORMAT:
        raise ValueError
    return _entry(file, 0, facts)


@functools.lru_cache(maxsize=64)  # the records of a night share their environment
def _saved_origin(field_text: bytes) -> _Origin:
    return _origin(json.loads(field_text.partition(b":")[2]))


def _origin(environment: dict[str, Any]) -> _Origin:
    fact = environment.get
    machine = str(fact("system")), str(fact("cpu"))
    runtime = str(fact("device")), str(fact("gpu")), str(fact("torch"))
    return str(fact("commit") or ""), machine, runtime


def _entry(file: str, position: int, facts: Any) -> Entry:
    scenario, backend = str(facts["scenario"]), str(facts["backend"])
    time, measured = parse_time(facts["created"]), facts["status"] not in _IDLE
    origin = _origin(facts["environment"])
    return Entry(file, position, time, scenario, backend, measured, *origin)


def parse_time(text: str) -> datetime:
    time = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return time if time.tzinfo else time.replace(tzinfo=timezone.utc)
