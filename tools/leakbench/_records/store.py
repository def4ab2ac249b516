"""Records on disk: one file each, never rewritten, so that folders merge by copying."""

import json
import os
import re
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from .._base.errors import UsageError
from .._base.files import make_ignored_folder, write_atomically
from .record import Record

HOME = Path(".leakbench")
RUNS = HOME / "runs"
NIGHTS = HOME / "nightly"


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(created: str) -> datetime:
    return datetime.fromisoformat(created.removesuffix("Z"))


def _unique_stamp(time: str) -> str:
    return f"{re.sub(r'[-:.]', '', time)}-{os.urandom(3).hex()}"


def new_run_name() -> str:
    return _unique_stamp(now())


def new_run_folder() -> Path:
    """A name for this run's folder, which is made when its first record is saved."""
    make_ignored_folder(HOME)
    return RUNS / new_run_name()


def latest_run_folder() -> Path:
    """Of the runs and nights that have records. Their names begin with the time."""
    folders = [*RUNS.glob("*/"), *NIGHTS.glob("*/*/")]
    for folder in sorted(folders, key=lambda path: path.name, reverse=True):
        if folder.is_dir() and any(record_files(folder)):
            return folder
    raise UsageError(f"no records in {HOME}: name a file or folder, or try `leakbench run`")


def file_prefix(scenario: str) -> str:
    """How the names of a scenario's files begin, so that they can be found without opening any."""
    return re.sub(r"[^\w-]", "_", scenario, flags=re.ASCII)[:100] + "."


def save_record(record: Record, folder: Path) -> Path:
    stamp = _unique_stamp(record["created"])
    path = folder / f"{file_prefix(record['scenario'])}{record['backend']}.{stamp}.json"
    write_atomically(path, json.dumps(record, separators=(",", ":"), allow_nan=False) + "\n")
    return path


def record_files(path: Path) -> Iterator[str]:
    """The file itself, or the JSON files below a folder, hidden ones and asv's own left out.

    As text, because making a year of nights into Path objects takes a second.
    """
    if not path.is_dir():
        yield str(path)
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if name != "asv" and name[0] != ".")
        for name in sorted(names):
            if name.lower().endswith(".json") and name[0] != ".":
                yield f"{folder}/{name}"
