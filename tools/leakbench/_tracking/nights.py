"""Nights on disk: NIGHTS/MACHINE/TIME-COMMIT-TOKEN/ENVIRONMENT/record.json.

No name is used twice and no record is rewritten, so machines' folders merge by copying.
"""

import contextlib
import secrets
import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path

from .._base.errors import UsageError
from .._base.files import try_lock, write_atomically
from .._base.git import repository_of
from .._records.store import HOME, NIGHTS
from .._scenario.catalogue import CHECKOUT

SUMMARY = "summary.md"  # written last: a night without one is unfinished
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
