"""`leakbench watch`"""

import sys
from typing import Annotated

from typer import Argument, Option

from .._base.errors import UsageError
from .._base.files import check_writable
from .._base.units import parse_bytes
from . import flags

_ATTACHED_SECONDS = 150  # from outside, growth is a leak once it has lasted for two minutes

Program = Annotated[
    list[str] | None,
    Argument(
        metavar="COMMAND [ARGS]...",
        help="A Python script, or any other command, and its arguments.",
        show_default=False,
    ),
]
Pid = Annotated[
    int | None,
    Option(
        "--pid", metavar="PID", help="Watch a job that is already running, without stopping it."
    ),
]
Seconds = Annotated[
    float | None,
    Option("--seconds", metavar="N", help="How long to watch with --pid. By default 150."),
]
IsModule = Annotated[bool, Option("-m", help="COMMAND is a module, as for python -m.")]
Allow = Annotated[
    str | None,
    Option(
        "--allow",
        metavar="SIZE",
        help="Growth a step that is intended. By default 256B, and 1KiB in a log of plain numbers.",
    ),
]
Ignore = Annotated[
    list[str] | None,
    Option("--ignore", metavar="PATH", help="A holder whose growth is intended. Repeatable."),
]
FailOnLeak = Annotated[
    bool, Option("--fail-on-leak", help="Exit with 1 if the job succeeds but leaks.")
]
MaxGrowth = Annotated[
    str | None,
    Option(
        "--max-growth",
        metavar="SIZE",
        help="Exit with 1 if a process gains more than this, whatever the verdict.",
    ),
]
Lines = Annotated[
    str | None,
    Option(
        "--lines",
        metavar="FUNCTION",
        help="Add each source line's peak and kept bytes, from one call of this function.",
    ),
]


def watch_command(
    program: Program = None,
    is_module: IsModule = False,
    pid: Pid = None,
    seconds: Seconds = None,
    allow: Allow = None,
    ignore: Ignore = None,
    fail_on_leak: FailOnLeak = False,
    max_growth: MaxGrowth = None,
    lines: Lines = None,
    tensorboard: flags.TensorBoard = None,
    count: flags.Count = None,
    output: flags.RecordFolder = None,
) -> None:
    """Say whether a job leaks, and what holds the memory.

    The job runs unchanged, and keeps its arguments, output and exit code.

    Example: leakbench watch train.py --epochs 3
    """
    from .._detect.options import check_tensorboard, class_names, holder_paths
    from .._detect.outside.command import watch_new
    from .._detect.outside.options import WatchOptions
    from .._detect.outside.program import command_for, module_command

    if bool(program) == (pid is not None):
        raise UsageError("give a command to run, such as train.py, or else --pid")
    if seconds is not None and not (pid is not None and seconds > 0):
        raise UsageError("--seconds needs a number above 0, and goes with --pid")
    if lines is not None and not all(part.isidentifier() for part in lines.split(".")):
        raise UsageError(f"--lines needs a function's name, such as Net.forward, not {lines!r}")
    classes = class_names(count or ())
    check_tensorboard(tensorboard, classes)
    if output:
        check_writable(output)
    options = WatchOptions(
        allow=None if allow is None else parse_bytes(allow, "--allow"),
        ignore=list(holder_paths(ignore or ())),
        fail_on_leak=fail_on_leak,
        max_growth=None if max_growth is None else parse_bytes(max_growth, "--max-growth"),
        output=output,
        tensorboard=str(tensorboard.absolute()) if tensorboard else None,
        count=classes,
        lines=lines,
    )
    if program:
        watch_new(module_command(program) if is_module else command_for(program), options)
    from .._detect.outside.attach import watch_running

    sys.exit(int(watch_running(pid or 0, seconds or _ATTACHED_SECONDS, options)))
