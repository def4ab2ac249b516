"""Turn the words that follow `leakbench watch` into the command that is run."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from ..._base.errors import UsageError

_HEAD_BYTES = 256  # as much of a file as Linux reads to find its interpreter


def module_command(words: list[str]) -> list[str]:
    """Return the command that runs a module and its arguments with this Python."""
    top = words[0].partition(".")[0]  # finding more than the top package would import it
    sys.path.insert(0, str(Path.cwd()))
    is_found = top.isidentifier() and importlib.util.find_spec(top) is not None
    del sys.path[0]
    if not is_found:
        raise UsageError(f"no module named {words[0]!r}")
    return [*_this_python(), "-m", *words]


def command_for(words: list[str]) -> list[str]:
    """Return the command for a file, or for a program on the PATH or beside this Python."""
    name, *arguments = words
    if Path(name).is_file():
        return [*_runner_of(name), *arguments]
    if name.endswith(".py") and not shutil.which(name):
        raise UsageError(f"{name} is not a file")
    # An environment's commands need not be on the PATH.
    found = shutil.which(name) or shutil.which(name, path=str(Path(sys.executable).parent))
    if found is None:
        raise UsageError(f"{name}: command not found")
    return [found, *arguments]


def _runner_of(file: str) -> list[str]:
    """Return the words that run a file. A script need not be executable."""
    if not os.access(file, os.R_OK):
        raise UsageError(f"{file}: permission denied")
    with Path(file).open("rb") as opened:
        head = opened.read(_HEAD_BYTES)
    has_interpreter = head.startswith(b"#!")
    if file.endswith(".py"):
        return [*_this_python(), file]
    if (has_interpreter or b"\0" in head) and os.access(file, os.X_OK):
        return [file if os.sep in file else f".{os.sep}{file}"]
    if has_interpreter:
        return [*os.fsdecode(head.splitlines()[0][2:]).strip().split(maxsplit=1), file]
    if file.endswith(".sh"):
        return [shutil.which("bash") or "/bin/sh", file]
    return [*_this_python(), file]


def _this_python() -> list[str]:
    # Without this private function, which multiprocessing uses too, flags such as -O are lost.
    flags: list[str] = getattr(subprocess, "_args_from_interpreter_flags", list)()
    is_unbuffered = getattr(sys.stdout, "write_through", False)  # as torchrun starts it
    return [sys.executable, *flags, *["-u"] * is_unbuffered]
