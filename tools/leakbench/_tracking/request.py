"""What a nightly asks of the benchmarks, and they of the commit that asv installed.

The two ends may be different commits, so fields are only ever added, and unknown ones ignored.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields

from .._records.record import Record

VARIABLE = "LEAKBENCH_ASV_REQUEST"


@dataclass(frozen=True)
class AsvRequest:
    backends: Sequence[str] = ()  # none under a bare asv, where the environment decides
    optional: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)  # the user's own scenarios, by name
    records: str | None = None  # the folder to keep records in
    settings: Mapping[str, str] = field(default_factory=dict)  # from --set
    resident: bool = False
    jobs: int | None = None
    timeout: float | None = None
    memory_cap: int | None = None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "AsvRequest":
        known = {it.name for it in fields(cls)}
        return cls(**{name: value for name, value in json.loads(text).items() if name in known})

    @classmethod
    def from_environ(cls) -> "AsvRequest":
        return cls.from_json(os.environ.get(VARIABLE, "{}"))


def backends_of_environment(*, has_xla: bool) -> list[str]:
    """The XLA environment has an older torch, so it leaves the other backends alone."""
    return ["xla"] if has_xla else ["cpu", "cuda"]


def class_name(scenario: str) -> str:
    """asv splits a benchmark's name at dots and dashes, and hides one with a leading underscore."""
    name = re.sub(r"\W", lambda match: f"_{ord(match[0]):x}_", scenario, flags=re.ASCII)
    return f"file{name}" if name.startswith("_") else name


def never_started(record: Record) -> bool:
    """Whether the backend itself was absent or broken, as it then is for every scenario."""
    return record["environment"].get("python") is None
