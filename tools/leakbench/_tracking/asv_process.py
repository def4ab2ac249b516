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
from pathlib import Path
from typing import Any, NoReturn

import psutil
from asv import util
from asv.machine import MachineCollection
from asv.main import main

from .._base.children import when_parent_ends

_write_in_place = util.write_json


def _write_whole(path: str, *arguments: Any, **options: Any) -> None:
    partial = Path(path).with_name(f".{os.getpid()}.partial")
    try:
        _write_in_place(str(partial), *arguments, **options)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
    MachineCollection.get_machine_file_path = staticmethod(lambda: machine_file)
    util.write_json = _write_whole
    signal.signal(signal.SIGHUP, _stop)
    # The main thread does the stopping, so that asv itself goes no further meanwhile.
    main_thread = threading.get_ident()
    when_parent_ends(lambda: signal.pthread_kill(main_thread, signal.SIGHUP))
    main()
