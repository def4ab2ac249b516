"""A bystander in the job's process group. It is run as a script, and imports nothing of ours.

The command cannot tell whether a signal came to it alone or to the whole group, where the job has
had it already. So it asks this process. And if the command is killed, this process kills the job.

Each request is a line: `? SIGNAL`, or `+ PID` and `- PID` as the job's processes come and go.
"""

import contextlib
import os
import shutil
import signal
import time
from pathlib import Path

_RECENT_SECONDS = 2  # an older signal is one that came to us and not to the command


def serve(requests: int, numbers: list[int], folder: str) -> None:
    """Answer until the command ends. It has blocked the signals `numbers` for us."""
    came_at: dict[int, float] = {}
    for number in numbers:
        signal.signal(number, lambda came, _: came_at.update({came: time.monotonic()}))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    pids = set()
    with contextlib.suppress(BrokenPipeError), os.fdopen(requests) as lines:
        for kind, value in map(str.split, lines):
            if kind == "+":
                pids.add(int(value))
            elif kind == "-":
                pids.discard(int(value))
            else:
                age = time.monotonic() - came_at.pop(int(value), -_RECENT_SECONDS)
                os.write(1, b"y" if age < _RECENT_SECONDS else b"n")
    _kill(pids)
    shutil.rmtree(folder, ignore_errors=True)


def _kill(pids: set[int]) -> None:
    """Kill these processes, and all that they have started since the command last looked."""
    waiting = list(pids)
    for pid in waiting:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGSTOP)  # so that it starts no more
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                waiting += set(map(int, children.read_text().split())) - set(waiting)
    for pid in waiting:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
