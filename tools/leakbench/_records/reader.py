"""The one reader of records: it finds them, checks them, and brings older ones up to date."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, cast

from .._base.errors import UsageError
from .._base.units import MIB, format_bytes
from .._meters.table import between_steps, label_of
from .record import (
    FIGURES,
    FORMAT,
    Commit,
    Record,
    RecordHead,
    Series,
    VariantRecord,
    commits_of,
    is_measured,
    releases_of,
    series_of,
)
from .store import file_prefix, record_files

# Parsed, `[[],[],…]` takes 24 times its size. Real records stay under both of these limits:
# 64 MiB of the smallest have 600,000 brackets, and the longest traces have 200,000 numbers.
MOST_BRACKETS = 1_000_000
MOST_VALUES_A_RECORD = 1_000_000
DEEPEST_NESTING = 16
LARGEST_READING = 2**64


class NotARecordError(UsageError):
    """The file is damaged, or never was a record."""


class NewerFormatError(UsageError):
    """The record is sound, and needs a later release. It must not be set aside as damaged."""


def parse_records(data: bytes, *, head_only: bool = False) -> list[Record]:
    """A record or an array of them, in UTF-8 or UTF-16. Checking only the head is quicker."""
    try:
        text = data.decode(json.detect_encoding(data))
        most_values = MOST_VALUES_A_RECORD * max(text.count('"format"'), 1)
        if text.count("[") + text.count("{") > MOST_BRACKETS or text.count(",") > most_values:
            raise ValueError("it has far more parts than records have")
        parsed = json.loads(text)
        entries = parsed if isinstance(parsed, list) and parsed else [parsed]
        return [_checked(entry, head_only) for entry in entries]
    except NewerFormatError:
        raise
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise NotARecordError(f"not a leakbench record: it is not JSON ({error})") from None
    except ValueError as error:
        raise NotARecordError(f"not a leakbench record: {error}") from None


def utc_time(text: str) -> str:
    """Any ISO time as a record writes it, so that times sort as text."""
    try:
        time = datetime.fromisoformat(text.replace("Z", "+00:00"))
        time = time.astimezone(timezone.utc) if time.tzinfo else time
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:40]!r} is no time") from None
    return time.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"


def _checked(data: object, head_only: bool) -> Record:
    import msgspec  # here, since workers and watched jobs only write records

    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it has no whole number for its format")
    if version > FORMAT:
        raise NewerFormatError(
            f"its format is {version}, and this release reads up to {FORMAT}: upgrade leakbench"
        )
    # Only as a check: the converted copy would lose the fields that a later release has added.
    msgspec.convert(data, RecordHead if head_only else Record)
    record = cast(Record, data)
    if record["origin"] not in ("run", "check", "watch", "test"):
        raise ValueError(f"its origin is {record['origin'][:40]!r}, not run, check, watch or test")
    record["created"] = utc_time(record["created"])
    if head_only:
        return record
    _check_size(record, "the record", 0)
    for name, variant in record["variants"].items():
        _check_variant(variant, name[:40])
    return record


def _check_size(value: Any, field: str, depth: int, largest: float = LARGEST_READING) -> None:
    if field in ("settings", "results"):  # the user's own numbers, such as a loss that diverges
        largest = sys.float_info.max
    if depth > DEEPEST_NESTING:
        raise ValueError(f"{field[:40]} is nested too deeply")
    if isinstance(value, dict):
        for name, item in value.items():
            if not isinstance(item, str):
                _check_size(item, name, depth + 1, largest)
    elif isinstance(value, list):
        is_trace = set(map(type, value)) == {int}
        for item in (min(value), max(value)) if is_trace else value:
            _check_size(item, field, depth + 1, largest)
    elif isinstance(value, int | float) and not abs(value) <= largest:
        raise ValueError(f"{field[:40]} holds a number that cannot be a reading")


def _check_variant(variant: VariantRecord, name: str) -> None:
    if variant["verdict"] not in (None, "leak", "clean", "inconclusive"):
        raise ValueError(f"the verdict of {name} is not leak, clean or inconclusive")
    for figure in FIGURES:
        if variant.get(figure) is not None:
            if figure not in variant["meters"]:
                raise ValueError(f"{name}.{figure} names no meter")
        elif figure in variant and figure not in variant["skipped"]:
            raise ValueError(f"{name}.{figure} is null, with no reason why it was skipped")
    if any(len(trace["steps"]) != len(trace["values"]) for trace in variant["traces"].values()):
        raise ValueError(f"a trace of {name} has readings without steps")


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
