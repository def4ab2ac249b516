"""Replace the command's process with a fresh interpreter that runs the program under watch.

The program so keeps its process id, streams and signals, and sees none of the command's imports.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn, TypedDict

from ..._base.errors import UsageError

_LAUNCHERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
# With -c the working folder comes first on the path, where it could shadow leakbench's imports.
_BOOT = (
    "import sys; sys.path[0] or sys.path.pop(0); "
    "from leakbench._detect.script.program import main; main()"
)


class Request(TypedDict):
    target: str
    is_module: bool
    allow: float
    output: str | None
    tensorboard: str | None
    count: list[str]
    lines: str | None


def check_target(target: str, is_module: bool) -> None:
    if Path(target).name in _LAUNCHERS:
        raise UsageError(
            "put torchrun first, so that each rank is watched: "
            "torchrun --nproc-per-node 2 -m leakbench watch train.py"
        )
    if is_module:
        # Only the top package is looked for: finding more would import it.
        top = target.partition(".")[0]
        sys.path.insert(0, str(Path.cwd()))
        is_found = top.isidentifier() and importlib.util.find_spec(top) is not None
        del sys.path[0]
        if not is_found:
            raise UsageError(f"no module named {target!r}")
    elif not Path(target).is_file():
        hint = ": give the Python script, not the command" if shutil.which(target) else ""
        raise UsageError(f"{target} is not a file{hint}")
    elif not os.access(target, os.R_OK):
        raise UsageError(f"{target}: permission denied")


def launch(request: Request, arguments: list[str]) -> NoReturn:
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.stdout, "write_through", False):  # python -u, as torchrun starts it
        flags.append("-u")
    os.execv(sys.executable, [sys.executable, *flags, "-c", _BOOT, json.dumps(request), *arguments])
