"""Whether parsed JSON is a record that this release can read."""

import functools
import math
import types
import typing
from typing import Any, Literal, cast

from .._base.errors import UsageError
from .record import FORMAT, Record


class NotARecordError(UsageError):
    """The file is damaged, or never was a record."""


class NewerFormatError(UsageError):
    """The record is sound, and needs a later release. It must not be set aside as damaged."""


def check_record(data: object) -> Record:
    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise NotARecordError("not a leakbench record: it has no whole number for its format")
    if version > FORMAT:
        raise NewerFormatError(
            f"its format is {version}, and this release reads up to {FORMAT}: upgrade leakbench"
        )
    _check(data, Record, "")
    record = cast(Record, data)
    for variant in record["variants"].values():
        if any(len(it["steps"]) != len(it["values"]) for it in variant["traces"].values()):
            raise NotARecordError("not a leakbench record: a trace has readings without steps")
    return record


_fields = functools.cache(typing.get_type_hints)


def _check(value: Any, shape: Any, where: str) -> None:
    """Hold `value` against a type of record.py, so that the format is stated only there."""
    origin, arguments = typing.get_origin(shape), typing.get_args(shape)
    if shape is Any:
        return
    if origin in (typing.Union, types.UnionType):  # always `X | None`
        return None if value is None else _check(value, arguments[0], where)
    if origin is Literal:
        fits = value in arguments
    elif shape is float:
        fits = type(value) in (int, float) and abs(value) < math.inf
    else:
        fits = type(value) is (dict if typing.is_typeddict(shape) else origin or shape)
    if not fits:
        raise NotARecordError(f"not a leakbench record: {where[1:]} is missing or malformed")
    if typing.is_typeddict(shape):
        for name, field in _fields(shape).items():
            if name in value or name in shape.__required_keys__:
                _check(value.get(name, ...), field, f"{where}.{name}")
    elif origin is dict:
        for name, item in value.items():
            _check(item, arguments[1], f"{where}.{name}")
    elif origin is list and set(map(type, value)) != {arguments[0]}:  # traces pass at once
        for item in value:
            _check(item, arguments[0], where)
