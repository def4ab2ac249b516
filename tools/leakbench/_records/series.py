"""Which records belong together."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from .record import Record


class Series(NamedTuple):
    """One subject on one backend and kind of machine. torch and the commit change along it."""

    scenario: str
    origin: str
    file: str  # empty for the catalogue's scenarios
    backend: str
    system: str
    cpu: str
    device: str  # this and the GPU are empty where the backend did not start
    gpu: str

    @property
    def without_device(self) -> "Series":
        """The series of a record that was skipped, or failed early, on this machine."""
        return self._replace(device="", gpu="")


def series_of(record: Mapping[str, Any]) -> Series:
    """It needs none of the record's variants, so the start of a file is enough."""
    subject = (record[key] for key in Series._fields[:4])
    hardware = (record["environment"].get(key) for key in Series._fields[4:])
    return Series(*(str(it or "") for it in (*subject, *hardware)))


def same_series(one: Record, other: Record) -> bool:
    """A record whose backend did not start belongs to any series of that backend and machine."""
    first, second = series_of(one), series_of(other)
    return first in (second, second.without_device) or second == first.without_device


def releases_of(record: Mapping[str, Any]) -> str:
    """What --torch and --package vary within one run."""
    return " ".join(str(record["environment"].get(it) or "") for it in ("torch", "chosen_package"))


def work_of(record: Record) -> str:
    """Equal for records of a series whose figures can be held against each other."""
    return json.dumps([record["scenario_version"], record["settings"]], sort_keys=True)


def same_work(one: Record, other: Record) -> bool:
    return work_of(one) == work_of(other)


class Commit(NamedTuple):
    hash: str  # empty where none is known
    is_edited: bool

    def __str__(self) -> str:
        return self.hash[:8] + " edited" * self.is_edited


def commits_of(record: Mapping[str, Any]) -> list[Commit]:
    """That of the repository of a user's file, if there is one, and then leakbench's own."""
    environment = record["environment"]
    return [
        Commit(str(environment.get(f"{whose}commit") or ""), bool(environment.get(f"{whose}dirty")))
        for whose in (("project_", "") if environment.get("project_commit") else ("",))
    ]
