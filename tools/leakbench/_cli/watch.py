"""`leakbench watch`"""

from typing import Annotated

from typer import Argument, Option

from .._base.errors import UsageError
from .._base.files import check_writable
from .._base.units import parse_bytes
from . import flags

Program = Annotated[
    list[str],
    Argument(
        metavar="SCRIPT [ARGS]...",
        help="A Python script and its arguments, or the python, torchrun or accelerate command.",
        show_default=False,
    ),
]
IsModule = Annotated[bool, Option("-m", help="SCRIPT is a module, as for python -m.")]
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
    bool, Option("--fail-on-leak", help="Exit with 1 if the script succeeds but leaks.")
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
    program: Program,
    is_module: IsModule = False,
    allow: Allow = None,
    ignore: Ignore = None,
    fail_on_leak: FailOnLeak = False,
    max_growth: MaxGrowth = None,
    lines: Lines = None,
    tensorboard: flags.TensorBoard = None,
    count: flags.Count = None,
    output: flags.RecordFolder = None,
) -> None:
    """Say whether a script leaks, and what holds the memory.

    The script runs unchanged, and keeps its arguments, output and exit code.

    Example: leakbench watch train.py --epochs 3
    """
    from .._detect.options import check_tensorboard, class_names, holder_paths
    from .._detect.script.launch import WatchOptions, launch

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
        output=str(output) if output else None,
        tensorboard=str(tensorboard) if tensorboard else None,
        count=classes,
        lines=lines,
        mailbox="",
    )
    launch(["-m", *program] if is_module else program, options)
