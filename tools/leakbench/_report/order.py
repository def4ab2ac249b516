"""Undoing what another program may change in a record without changing its meaning."""

from collections.abc import Mapping, Sequence
from datetime import timezone
from typing import Any

from .._base.errors import UsageError
from .._records.record import Record
from .._tracking.index import parse_time

_ORIGINS = ("run", "check", "watch")
_ENVIRONMENT = (
    *("python", "torch", "torch_xla", "cuda", "device", "gpu", "libc", "allocator"),
    *("system", "cpu", "cores", "memory_bytes", "leakbench", "commit"),
)


def in_usual_form(record: Record) -> Record:
    """With its time in UTC and its keys in order."""
    problem = f"the record of {record['scenario']} is damaged"
    if record["origin"] not in _ORIGINS:
        raise UsageError(f"{problem}: its origin is {record['origin']!r}, not run, check or watch")
    try:
        created = parse_time(record["created"]).astimezone(timezone.utc)
    except ValueError:
        raise UsageError(f"{problem}: {record['created']!r} is no time") from None
    settings = record["settings"].copy()
    settings["given"], settings["values"] = _sorted(settings["given"]), _sorted(settings["values"])
    variants = _sorted(record["variants"], ("leaky",))
    return {
        **record,
        "created": created.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "environment": _sorted(record["environment"], _ENVIRONMENT),
        "settings": settings,
        "variants": {key: it | {"growing": _sorted(it["growing"])} for key, it in variants.items()},
    }


def _sorted(mapping: Mapping[str, Any], first: Sequence[str] = ()) -> dict[str, Any]:
    return {key: mapping[key] for key in (*first, *sorted(mapping)) if key in mapping}
