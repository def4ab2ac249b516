"""The folder of built environments.

A venv cannot be moved, so each is built in place, and counts only once its stamp is written.
Whoever builds or removes one holds its lock alone; runs share it.
"""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from .._base.files import write_atomically

PREFIX = "torch-"


@dataclass(frozen=True)
class Stamp:
    torch: str  # as imported
    index: str
    size_bytes: int


@dataclass(frozen=True)
class CachedEnvironment:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def _stamp_file(self) -> Path:
        return self.folder / "leakbench.json"

    def read_stamp(self) -> Stamp | None:
        try:
            fields = json.loads(self._stamp_file.read_bytes())
            return Stamp(str(fields["torch"]), str(fields["index"]), int(fields["size_bytes"]))
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def write_stamp(self, stamp: Stamp) -> None:
        write_atomically(self._stamp_file, json.dumps(asdict(stamp)))

    def measure_size(self) -> int:
        size = 0
        for folder, _, names in os.walk(self.folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # a builder may be at work
                    size += Path(folder, name).lstat().st_size
        return size

    def delete(self) -> None:
        """The stamp goes first, so that what an interruption leaves is only half-built."""
        self._stamp_file.unlink(missing_ok=True)
        if self.folder.exists():
            shutil.rmtree(self.folder)

    @contextlib.contextmanager
    def open_lock(self) -> Iterator[int]:
        """The lock file outlives the environment: deleting it would allow two holders."""
        path = self.folder.parent / ".locks" / self.name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+") as file:
            yield file.fileno()

    def state(self) -> str:
        with self.open_lock() as lock:
            if not try_lock(lock, alone=False):
                return "building"
            if self.read_stamp() is None:
                return "half-built"
            return "ready" if self.python.exists() else "broken"

    def remove(self) -> bool:
        """False if it is being built or used."""
        with self.open_lock() as lock:
            if not try_lock(lock, alone=True):
                return False
            self.delete()
            return True


def try_lock(lock: int, *, alone: bool) -> bool:
    """After a failure nothing is held, so two waiters cannot block each other."""
    try:
        fcntl.flock(lock, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        fcntl.flock(lock, fcntl.LOCK_UN)
        return False
    return True


def cache_folder() -> Path:
    """One for all of a user's projects, since each environment takes gigabytes."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "leakbench" / "envs"


def cached_environments() -> list[CachedEnvironment]:
    folders = [
        it for it in cache_folder().glob(f"{PREFIX}*") if it.is_dir() and not it.is_symlink()
    ]
    return [CachedEnvironment(folder) for folder in sorted(folders)]
