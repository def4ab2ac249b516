"""Run a command under watch, and give one report however it ends."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from ..._base.children import with_python_path
from .options import WatchOptions
from .supervisor import Supervisor, exit_as

BOOT_FOLDER = Path(__file__).parents[1] / "inside" / "boot"


@contextmanager
def statements_folder() -> Iterator[Path]:
    """Make a folder that only the job can find, and can write to even as another user."""
    outer = Path(tempfile.mkdtemp(prefix="leakbench-")).absolute()
    try:
        inner = outer / os.urandom(16).hex()
        inner.mkdir()
        inner.chmod(0o1733)
        outer.chmod(0o711)
        yield inner
    finally:
        shutil.rmtree(outer, ignore_errors=True)


def watch_new(command: list[str], options: WatchOptions) -> NoReturn:
    """Run a command to its end, report on it, and end as it did."""
    with statements_folder() as folder:
        # boot/sitecustomize.py reads the first, and leakbench.pth the second.
        environ = with_python_path(os.environ, [str(BOOT_FOLDER)])
        environ["LEAKBENCH_WATCH"] = options.for_processes(str(folder))
        environ["LEAKBENCH_BOOT"] = str(BOOT_FOLDER)
        supervisor = Supervisor(command, environ, str(folder.parent))
        from .accountant import Accountant  # only now, so that the job does not wait for it

        accountant = Accountant(supervisor, command, folder, options)
        code = accountant.close(supervisor.wait())
        supervisor.guard.dismiss()
    exit_as(code)
