"""Setting damaged files aside, under a name that nothing reads. None is deleted."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from .._records.index import RecordReader
from .._records.validation import NotARecordError

_ASV_KEYS = {"machine.json": ("machine",), "benchmarks.json": ()}
_ASV_RESULT_KEYS = (
    *("params", "requirements", "commit_hash", "date"),
    *("python", "env_name", "results", "result_columns"),
)


def set_aside_records(reader: RecordReader) -> Iterator[str]:
    """Yields a line for each file that the reader could not open."""
    for path, problem in reader.problems.items():
        if isinstance(problem, NotARecordError):
            yield f"Set aside as {_set_aside(path).name}: {problem}"
        else:
            yield f"Left out: {problem}"


def set_aside_asv_files(results: Path) -> Iterator[str]:
    """One such file would fail every later `asv run` of its commit, or `asv publish`."""
    for path in sorted(results.rglob("*.json")):
        if not _is_sound(path):
            yield f"Set aside as {_set_aside(path).name}: {path}: asv cannot read it"


def _is_sound(path: Path) -> bool:
    try:
        data = json.loads(path.read_text(encoding="utf-8"))
    except (ValueError, RecursionError):
        return False
    if not isinstance(data, dict) or not isinstance(data.get("version"), int):
        return False
    if path.name not in _ASV_KEYS and data["version"] != 2:
        return True  # another release's format, which asv names itself
    return all(key in data for key in _ASV_KEYS.get(path.name, _ASV_RESULT_KEYS))


def _set_aside(path: Path) -> Path:
    names = (f"{path.name}.corrupt{number or ''}" for number in itertools.count())
    return path.rename(next(it for it in map(path.with_name, names) if not it.exists()))
