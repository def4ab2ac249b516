"""The program that this Python runs, as its command line shows before it has begun."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from ..._holders.raw import loaded_namespace

# A spawned child gets its parent's sys.path only after we have started, so it is told by this.
_SHADOWED = "LEAKBENCH_SHADOWED"
# A program may later add a folder with such a module to sys.path, and two copies do no harm.
_COMMON_NAMES = {"calendar", "csv", "html", "platform", "random", "resource", "statistics"}


class Program(NamedTuple):
    name: str  # of its record
    file: str | None
    is_worker: bool  # it runs tasks for another process, which may end it at any moment


def this_program() -> Program:
    first = sys.argv[0] if sys.argv else ""
    if first == "-m":
        return Program(sys.orig_argv[-len(sys.argv)].removeprefix("-m"), None, is_worker=False)
    if first in ("", "-", "-c"):
        is_worker = any(word.startswith("from multiprocessing.") for word in sys.orig_argv)
        return Program("python", None, is_worker)
    return Program(Path(first).stem, Path(first).name, is_worker=False)


def process_name(program: Program, *, is_fork: bool) -> str:
    """Return what a report calls this process. `multiprocessing` names one only once it runs."""
    names = loaded_namespace("multiprocessing.process")
    if names.get("_parent_process"):
        return str(names["current_process"]().name)
    if is_fork:
        return "a forked process"
    return "a helper process" if program.is_worker else program.file or program.name


def unload_shadowed(imported: set[str]) -> None:
    """Forget each module of ours that the program has one of its own for. We keep using ours."""
    path = [*_first_folder(), *sys.path]
    shadowed = set(os.environ.get(_SHADOWED, "").split()) if this_program().is_worker else set()
    for name in {name for name in imported if "." not in name} - {__name__.partition(".")[0]}:
        ours = getattr(sys.modules[name], "__spec__", None)
        theirs = ours and ours.has_location and PathFinder.find_spec(name, path)
        if ours and theirs and theirs.origin not in (None, ours.origin):
            shadowed.add(name)
    for module in imported:
        if module.partition(".")[0] in shadowed | _COMMON_NAMES:
            del sys.modules[module]
    if shadowed:
        os.environ[_SHADOWED] = " ".join(sorted(shadowed))


def _first_folder() -> list[str]:
    """Return the folder that Python is about to put first on sys.path, if there is one."""
    if getattr(sys.flags, "safe_path", False):
        return []
    return [str(Path(sys.argv[0]).resolve().parent if this_program().file else Path.cwd())]
