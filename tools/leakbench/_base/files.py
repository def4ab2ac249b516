"""Writing files so that a crash or a full disk never leaves half of one."""

import fcntl
import hashlib
import importlib.util
import os
from pathlib import Path

from .errors import UsageError
from .harmless import reraise_if_from_handler


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        reraise_if_from_handler(error)
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def make_ignored_folder(path: Path) -> Path:
    """Make a folder that git ignores, whichever repository it is in."""
    if not (path / ".gitignore").exists():
        write_atomically(path / ".gitignore", "*\n")
    return path


def check_writable(folder: Path) -> None:
    """Refuse a folder that cannot take files, before any work is spent on them."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise UsageError(f"cannot write to {folder}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"cannot write to {folder}: permission denied")


def source_hash(path: Path) -> str:
    """Names a Python file's text, whatever its encoding and line endings."""
    text = importlib.util.decode_source(path.read_bytes())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def try_lock(lock: int, *, alone: bool) -> bool:
    """After a failure nothing is held, so two waiters cannot block each other."""
    try:
        fcntl.flock(lock, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        fcntl.flock(lock, fcntl.LOCK_UN)
        return False
    return True
