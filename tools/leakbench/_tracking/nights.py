"""Nights on disk: NIGHTS/MACHINE/TIME-COMMIT-TOKEN/ENVIRONMENT/record.json.

No name is used twice and no record is rewritten, so machines' folders merge by copying. A damaged
file is set aside under a name that nothing reads, and never deleted.
"""

import contextlib
import itertools
import json
import os
import platform
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path

from .._base.errors import UsageError, unknown
from .._base.files import try_lock, write_atomically
from .._base.git import repository_of
from .._base.units import GIB
from .._records.environment import machine_environment
from .._records.reader import NotARecordError, RecordReader
from .._records.store import HOME, NIGHTS
from .._scenario.catalogue import CHECKOUT

SUMMARY = "summary.md"  # written last: a night without one is unfinished
PAGE = "index.html"  # in a machine's folder, about its last night
_PURPOSE = ".purpose"
_STAMP = "%Y%m%dT%H%M%SZ"
_RESUMABLE = timedelta(hours=18)  # so that tomorrow's run does not take up tonight's figures
_LOCK_PATIENCE = 5  # seconds, in which the processes of a nightly that was just killed are gone


def record_stores(given: Sequence[Path]) -> list[Path]:
    """The folders given, or else this folder's records, its repository's nights, and ours."""
    for path in given:
        if not path.exists():
            raise UsageError(f"{path}: no such file or folder")
    if given:
        return list(given)
    roots = dict.fromkeys(filter(None, (repository_of(Path.cwd()), CHECKOUT)))
    elsewhere = [root / NIGHTS for root in roots if root != Path.cwd()]
    return [path for path in (HOME, *elsewhere) if path.is_dir()]


def finished_nights(machine: Path) -> list[Path]:
    """Newest first. An unfinished night is no baseline: what changed in it was never reported."""
    summaries = machine.glob(f"*/{SUMMARY}")
    return sorted((summary.parent for summary in summaries), reverse=True)


def is_finished_night(folder: Path) -> bool:
    """Return True for a night's folder, and not for any other that has a summary."""
    return bool(re.match(r"\d{8}T\d{6}Z-", folder.name)) and (folder / SUMMARY).is_file()


def machines_in(store: Path) -> list[str]:
    """Return the names of the machines that have a finished night in this folder."""
    return sorted({summary.parents[1].name for summary in store.glob(f"*/*/{SUMMARY}")})


def find_machine(store: Path | None, name: str | None) -> Path:
    """Return the folder of that machine's nights; without a name, the only one or this CPU's."""
    store = store or (repository_of(Path.cwd()) or CHECKOUT or Path()) / NIGHTS
    known = machines_in(store)
    if not known:
        raise UsageError(f"no finished night in {store}: run `leakbench nightly` first")
    chosen = known[0] if name is None and len(known) == 1 else machine_name(name, {})
    if chosen in known:
        return store / chosen
    if name is None:
        raise UsageError(f"give --machine: there are nights of {', '.join(known)}")
    raise unknown("machine", name, known)


def open_night(machine: Path, commit: str, purpose: str) -> tuple[Path, bool]:
    """Tonight's folder, and whether it is that of an interrupted run with the same purpose."""
    now = datetime.now(timezone.utc)
    oldest = (now - _RESUMABLE).strftime(_STAMP)
    for marker in sorted(machine.glob(f"*/{_PURPOSE}"), reverse=True):
        if marker.parent.name >= oldest and marker.read_bytes() == purpose.encode():
            if (marker.parent / SUMMARY).exists():
                break
            return marker.parent, True
    night = machine / f"{now.strftime(_STAMP)}-{commit[:8]}-{secrets.token_hex(2)}"
    write_atomically(night / _PURPOSE, purpose)
    return night, False


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[int]:
    """Yields the lock's descriptor. The system drops it with its last holder: none goes stale."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as file:
        deadline = time.monotonic() + _LOCK_PATIENCE
        while not try_lock(file.fileno(), alone=True):
            if time.monotonic() > deadline:
                raise OSError(f"another nightly is running: it holds {file.name}")
            time.sleep(0.1)
        yield file.fileno()


def machine_name(given: str | None, settings: Mapping[str, str]) -> str:
    """By default its CPU. A host name is private, and in a container it is new every night."""
    if given is not None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,79}", given, re.ASCII) or given == "asv":
            raise UsageError(f"--machine {given!r}: use up to 80 letters, digits, dots and dashes")
        return given
    cpu = re.sub(r"\((R|TM)\)|@.*", "", machine_environment()["cpu"])
    # asv knows neither, and would draw a TPU's figures, or another size's, in the usual graph.
    device = os.environ.get("PJRT_DEVICE", "CPU")
    parts = [cpu, "" if device == "CPU" else device, *map(" ".join, sorted(settings.items()))]
    words = re.findall(r"[a-z0-9]+", " ".join(parts).lower())
    return "-".join(words)[:200] or "machine"


def machine_facts(name: str) -> dict[str, str]:
    """What `asv machine` notes, but without the kernel's release, which would split each graph."""
    facts = machine_environment()
    return {
        "machine": name,
        "os": platform.system(),
        "arch": platform.machine(),
        "cpu": facts["cpu"],
        "num_cpu": str(facts["cores"]),
        "ram": f"{round(facts['memory_bytes'] / GIB)} GiB",
    }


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
    return path.rename(next(other for other in map(path.with_name, names) if not other.exists()))
