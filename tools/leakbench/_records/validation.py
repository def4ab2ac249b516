"""Whether a file holds records that this release can read."""

import json
import sys
from datetime import datetime, timezone
from typing import Any, cast

from .._base.errors import UsageError
from .record import FIGURES, FORMAT, Record, RecordHead, VariantRecord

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
    if record["origin"] not in ("run", "check", "watch"):
        raise ValueError(f"its origin is {record['origin'][:40]!r}, not run, check or watch")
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
    if any(len(it["steps"]) != len(it["values"]) for it in variant["traces"].values()):
        raise ValueError(f"a trace of {name} has readings without steps")
