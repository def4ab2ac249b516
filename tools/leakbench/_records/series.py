"""Which records belong together."""

import json
from typing import NamedTuple

from .record import Record, RecordHead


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


def series_of(record: RecordHead) -> Series:
    subject = record["scenario"], record["origin"], record["file"], record["backend"]
    hardware = (record["environment"].get(key) for key in Series._fields[4:])
    return Series(*(str(it or "") for it in (*subject, *hardware)))


def same_series(one: Record, other: Record) -> bool:
    """A record whose backend did not start belongs to any series of that backend and machine."""
    first, second = series_of(one), series_of(other)
    return first in (second, second.without_device) or second == first.without_device


def releases_of(record: RecordHead) -> str:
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
        return f"{self.hash[:8]} edited" if self.is_edited else self.hash[:8]


def commits_of(record: RecordHead) -> list[Commit]:
    """That of the repository of a user's file, if there is one, and then leakbench's own."""
    environment = record["environment"]
    return [
        Commit(str(environment.get(f"{whose}commit") or ""), bool(environment.get(f"{whose}dirty")))
        for whose in (("project_", "") if environment.get("project_commit") else ("",))
    ]
