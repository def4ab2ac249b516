"""Replace the command's process with a fresh interpreter that runs the program under watch.

The program so keeps its process id, streams and signals, and sees none of the command's imports.
"""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn, TypedDict

from ..._base.errors import UsageError

# Each of these starts Python on a script, and takes `-m MODULE` in the script's place.
_PYTHON = re.compile(r"python[\d.]*t?")
_LAUNCHERS = ("torchrun", "accelerate", "accelerate-launch")
_LAUNCHER_MODULES = (
    *("torch.distributed.run", "torch.distributed.launch"),
    "accelerate.commands.launch",
)
# The working folder and PYTHONPATH go last while we import, or a file of the user's could stand in
# for a module that we need.
IMPORTING = f"""\
import os, sys
path, imported = sys.path[:], set(sys.modules)
theirs = {{path[0], *map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep))}}
sys.path.sort(key=theirs.__contains__)
sys.path.append({str(Path(__file__).parents[3])!r})"""
_BOOT = f"""\
{IMPORTING}
from leakbench._detect.script.program import main
main(globals())
"""


class WatchOptions(TypedDict):
    """The command's options, named as its flags are."""

    allow: int | None
    ignore: list[str]
    fail_on_leak: bool
    max_growth: int | None
    output: str | None
    tensorboard: str | None
    count: list[str]
    lines: str | None
    mailbox: str  # set for a child, and no flag


def launch(program: list[str], options: WatchOptions) -> NoReturn:
    """`program` is a script and its arguments, `-m` and a module's, or a launcher's command."""
    if program[0] == "-m" and program[1] in _LAUNCHER_MODULES:
        program = [sys.executable, *program]
    name = Path(program[0]).name
    if name in _LAUNCHERS or _PYTHON.fullmatch(name):
        command = _inside_launcher(program, options)
    else:
        _check(program)
        command = [sys.executable, *_interpreter_flags(), *boot_arguments(options), *program]
    os.execv(command[0], command)


def boot_arguments(options: WatchOptions) -> list[str]:
    """What goes between `python` and a program, for it to run under watch."""
    return ["-c", _BOOT, json.dumps(options)]


def _interpreter_flags() -> list[str]:
    # Without this private function, which multiprocessing uses too, flags such as -O are lost.
    flags: list[str] = getattr(subprocess, "_args_from_interpreter_flags", list)()
    is_unbuffered = getattr(sys.stdout, "write_through", False)  # as torchrun starts it
    return [*flags, "-u"] if is_unbuffered else flags


def _check(program: list[str]) -> None:
    if program[0] == "-m":
        # Only the top package is looked for: finding more would import it.
        top = program[1].partition(".")[0]
        sys.path.insert(0, str(Path.cwd()))
        is_found = top.isidentifier() and importlib.util.find_spec(top) is not None
        del sys.path[0]
        if not is_found:
            raise UsageError(f"no module named {program[1]!r}")
    elif not Path(program[0]).is_file():
        hint = ""
        if found := shutil.which(program[0]):
            command = shlex.join(["leakbench", "watch", found, *program[1:]])
            hint = f": try {command}" if _is_python(found) else ": give the Python script"
        raise UsageError(f"{program[0]} is not a file{hint}")
    elif not os.access(program[0], os.R_OK):
        raise UsageError(f"{program[0]}: permission denied")


def _is_python(command: str) -> bool:
    with Path(command).open("rb") as file:
        return re.match(rb"#!.*python", file.read(512)) is not None


def _inside_launcher(program: list[str], options: WatchOptions) -> list[str]:
    """The same command, with `-m leakbench watch` before the script, so that each rank has one."""
    for at, (word, following) in enumerate(zip(program, [*program[1:], "-"], strict=True)):
        is_module = word in ("-m", "--module") and not following.startswith("-")
        if (is_module and following not in _LAUNCHER_MODULES) or word.endswith(".py"):
            script = ["-m", *program[at + 1 :]] if is_module else program[at:]
            break
    else:
        raise UsageError(
            f"cannot tell which argument of {program[0]} is the script: "
            "put `-m leakbench watch` before it, as in torchrun -m leakbench watch train.py"
        )
    _check(script)
    # An environment's commands need not be on the PATH.
    beside_python = str(Path(sys.executable).parent)
    launcher = shutil.which(program[0]) or shutil.which(program[0], path=beside_python)
    if launcher is None:
        raise UsageError(f"{program[0]}: command not found")
    return [launcher, *program[1:at], "-m", "leakbench", "watch", *_flags(options), *script]


def _flags(options: WatchOptions) -> list[str]:
    flags = ["--fail-on-leak"] if options["fail_on_leak"] else []
    flags += [f"--ignore={path}" for path in options["ignore"]]
    flags += [f"--count={name}" for name in options["count"]]
    names = ("allow", "max_growth", "output", "tensorboard", "lines")
    single = {name.replace("_", "-"): options.get(name) for name in names}
    return flags + [f"--{name}={value}" for name, value in single.items() if value is not None]
