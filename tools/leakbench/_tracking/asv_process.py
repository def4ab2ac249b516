"""`python -m leakbench._tracking.asv_process MACHINE_FILE ARGUMENT...`: asv, safe to leave alone.

It is asv's own command, with three differences. Its files are replaced whole, so that a kill or
a full disk loses no stored result. Its machine file is ours, so that the user's stays as it is.
And when its input closes, as it does however the nightly dies, it stops all that it started.
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import psutil
from asv.main import main

from .._base.children import when_parent_ends
from . import asv_hooks


def _replacing_whole(write_in_place: Callable[..., None]) -> Callable[..., None]:
    def write(path: str, *arguments: Any, **options: Any) -> None:
        partial = Path(path).with_name(f".{os.getpid()}.partial")
        try:
            write_in_place(str(partial), *arguments, **options)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    return write


def _stop(*_: object) -> NoReturn:
    # Parents come first, so that none takes the end of its child for a failure to be recorded.
    family = psutil.Process().children(recursive=True)
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with contextlib.suppress(psutil.Error):
                stop(process)
        family = psutil.wait_procs(family, timeout=1)[1]
    os._exit(1)


if __name__ == "__main__":
    machine_file = sys.argv.pop(1)
    asv_hooks.wrap(asv_hooks.MACHINE_FILE, lambda _: staticmethod(lambda: machine_file))
    asv_hooks.wrap(asv_hooks.WRITE_JSON, _replacing_whole)
    signal.signal(signal.SIGHUP, _stop)
    # The main thread does the stopping, so that asv itself goes no further meanwhile.
    main_thread = threading.get_ident()
    when_parent_ends(lambda: signal.pthread_kill(main_thread, signal.SIGHUP))
    main()
