"""Reading records: finding them, checking them, and bringing older ones up to date."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .._base.errors import UsageError
from .._base.units import MIB, format_bytes
from .._meters.table import between_steps, label_of
from .record import Record, is_measured
from .series import Commit, Series, commits_of, releases_of, series_of
from .store import file_prefix, record_files
from .validation import NewerFormatError, NotARecordError, parse_records

_SAVED_NAME = re.compile(r"[\w-]+\.\w+\.\d{8}T\d+Z-[0-9a-f]+\.json")

MAX_FILE_BYTES = 64 * MIB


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
class RecordReader:
    """Finds and opens records. A file that does not open is noted in `problems` and left out."""

    problems: dict[Path, UsageError] = field(default_factory=dict)
    as_stored: bool = False  # and not `migrated`

    def load(self, paths: Iterable[Path]) -> list[Record]:
        """Every record in these files and below these folders, oldest first."""
        files = {os.path.realpath(file): file for path in paths for file in record_files(path)}
        records = [record for file in files.values() for record in self._read(file)]
        return sorted(records, key=lambda record: record["created"])

    def scan(self, paths: Iterable[Path], scenario: str | None = None) -> list[Entry]:
        """For choosing among more records than fit in memory: a year of nights is a gigabyte.

        Oldest first. Copies of one record, as merging leaves them, count once.
        """
        found = {}
        prefix = file_prefix(scenario) if scenario else ""
        for file in (file for path in paths for file in record_files(path)):
            name = file.rpartition("/")[2]
            if name.startswith(prefix) or not _SAVED_NAME.fullmatch(name):
                for position, head in enumerate(self._read(file, head_only=True)):
                    key = head["created"], series_of(head), releases_of(head), (*commits_of(head),)
                    if scenario in (None, head["scenario"]):
                        found[key] = Entry(file, position, *key, is_measured(head))
        return sorted(found.values(), key=lambda entry: entry.created)

    def open(self, entries: Iterable[Entry]) -> Iterator[Record]:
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

    def first_problem(self, otherwise: str) -> UsageError:
        return next(iter(self.problems.values()), UsageError(otherwise))

    def _read(self, file: str, *, head_only: bool = False) -> list[Record]:
        path = Path(file)
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise NotARecordError("not a leakbench record: it is larger than 64 MiB")
            records = parse_records(path.read_bytes(), head_only=head_only)
            return records if head_only or self.as_stored else list(map(migrated, records))
        except OSError as error:
            self.problems[path] = UsageError(f"{path}: {error.strerror}")
        except UsageError as error:
            self.problems[path] = type(error)(f"{path}: {error}")
        return []


def migrated(record: Record) -> Record:
    """All that older records need.

    Release 0.1.0 could read the peak on a meter that did not see the memory that was kept. The
    highest reading of the meter that did see it then takes its place.
    """
    variants, notes = {}, list(record["notes"])
    for name, stored in record["variants"].items():
        variant = variants[name] = stored.copy()
        peak, kept, meters = variant["peak_bytes"], variant["kept_bytes"], variant["meters"]
        if peak is not None and kept is not None and peak < kept:
            meter = meters["kept_bytes"]
            readings = variant["traces"][meter]["values"] if meter in variant["traces"] else []
            variant["peak_bytes"] = max([kept, *readings])
            variant["meters"] = meters | {"peak_bytes": between_steps(meter)}
            notes.append(
                f"The peak of {name} is its highest reading between steps. The recorded one, "
                f"{format_bytes(peak)} ({label_of(meters['peak_bytes'])}), is below what was kept."
            )
    # Another program may have sorted the keys, and views take the variants in order.
    order = sorted(variants, key=lambda name: (name != "leaky", name))
    return {**record, "variants": {name: variants[name] for name in order}, "notes": notes}
