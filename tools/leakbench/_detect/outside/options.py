"""The options of `leakbench watch`."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class WatchOptions:
    """Each is named as its flag is."""

    allow: int | None
    ignore: list[str]
    fail_on_leak: bool
    max_growth: int | None
    output: Path | None
    tensorboard: str | None
    count: list[str]
    lines: str | None

    def for_processes(self, folder: str) -> str:
        """Return the settings for the job's processes, as `statement.Settings` describes them."""
        names = ("allow", "ignore", "tensorboard", "count", "lines")
        return json.dumps({"folder": folder} | {name: getattr(self, name) for name in names})
