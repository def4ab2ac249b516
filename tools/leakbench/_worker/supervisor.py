"""The parent of workers: it starts one for each job, watches it, and leaves nothing behind.

Jobs come as lines on standard input. When that closes, as it does however the runner dies, the
worker and all that it started are killed.
"""

import contextlib
import json
import os
import pkgutil
import select
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from .._base.children import adopt_orphans, describe_exit, die_with_parent, with_python_path
from .._base.units import format_bytes
from .._meters import process
from . import passes
from .frameworks import load_framework
from .protocol import BOOT, Job, Outcome, Slots

POLL_SECONDS = 0.02
START_UP_SECONDS = 300  # importing torch from a cold network disk is no hang


class Guard:
    def __init__(self, worker: int, slots: Slots, memory_cap: int, timeout: float) -> None:
        self.pause = POLL_SECONDS  # how long to wait before the next poll
        self.progress = (0, 0)  # whether it has started, and its step
        self._worker, self._slots = worker, slots.values
        self._memory_cap, self._timeout = memory_cap, timeout
        self._progressed_at = time.monotonic()

    def poll(self) -> tuple[str, str] | None:
        """Sample the tree. If the worker has passed a limit, say how, and name the limit."""
        slots, spent = self._slots, time.process_time()
        used = process.tree_bytes(self._worker)
        self.pause = max(POLL_SECONDS, 4 * (time.process_time() - spent))  # PSS walks every page
        if used > self._memory_cap:
            return f"passed its memory cap of {format_bytes(self._memory_cap)}", "memory-cap"
        if slots[Slots.STARTED]:
            slots[Slots.TREE_PEAK] = max(slots[Slots.TREE_PEAK], used)
        if (
            slots[Slots.STEP]
            and not slots[Slots.HAD_CHILDREN]
            and process.descendants(self._worker)
        ):
            slots[Slots.HAD_CHILDREN] = 1
        now = time.monotonic()
        if self.progress != (progress := (slots[Slots.STARTED], slots[Slots.STEP])):
            self.progress, self._progressed_at = progress, now
        patience = self._timeout if progress[0] else max(self._timeout, START_UP_SECONDS)
        if now - self._progressed_at > patience:
            return f"hung: timed out with no step in {patience:g} s", "timeout"
        return None


_LOG_TAIL_BYTES = 2**16

Send = Callable[[dict[str, Any]], None]


def main() -> None:
    # Whatever an import prints must not be taken for a message.
    messages = os.dup(1)
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    adopt_orphans()

    def send(message: dict[str, Any]) -> None:
        data = json.dumps(message).encode() + b"\n"
        while data:
            data = data[os.write(messages, data) :]

    with contextlib.suppress(BrokenPipeError):
        for line in sys.stdin.buffer:
            send({"outcome": _run(json.loads(line), send, messages)})
    os._exit(0)  # tearing torch down takes a second and frees nothing that matters


@contextlib.contextmanager
def _sigterm_put_off() -> Iterator[list[int]]:
    """Note the signal and act on it later, so that it cannot cut the clean-up short."""
    received: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    yield received
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if received:
        os._exit(1)


def _run(job: Job, send: Send, messages: int) -> Outcome:
    if job["environ"] is None:
        with contextlib.suppress(Exception):  # the worker meets the same error, and reports it
            load_framework(job["framework"]).preload(job["backend"])
    with _sigterm_put_off() as stopped, tempfile.TemporaryDirectory(prefix="leakbench-") as name:
        folder = Path(name)
        (folder / "job").write_text(json.dumps(job))
        slots = Slots(folder)
        worker = os.fork()
        if not worker:
            os.close(messages)
            _become_worker(job, folder)
        try:
            ending = _watch(worker, job, slots, send, stopped)
        finally:
            _kill_descendants(worker)
        if (folder / "outcome").exists():
            outcome: Outcome = json.loads((folder / "outcome").read_text())
            return outcome
        return {"error": f"{ending} after step {slots.values[Slots.STEP]}{_last_output(folder)}"}


def _become_worker(job: Job, folder: Path) -> NoReturn:
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        die_with_parent()
        with contextlib.suppress(OSError):  # if the machine runs out, this is the one to kill
            Path("/proc/self/oom_score_adj").write_text("1000")
        with Path(os.devnull).open() as nothing, (folder / "log").open("ab") as log:
            for source, target in ((nothing, 0), (log, 1), (log, 2)):
                os.dup2(source.fileno(), target)
        environ = with_python_path(job["environ"] or os.environ, job["code"])
        # torch imports some packages itself, and a commit of one of those needs a fresh start.
        if job["environ"] or any(
            found.name in sys.modules for found in pkgutil.iter_modules(job["code"])
        ):
            command = [sys.executable, str(BOOT), "passes", str(folder)]
            os.execve(sys.executable, command, environ)
        os.environ.update(environ)  # for the programs that the scenario starts
        sys.path[:0] = job["code"]
        passes.main(str(folder))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _watch(worker: int, job: Job, slots: Slots, send: Send, stopped: list[int]) -> str:
    """Wait until the worker ends or must be stopped, and say which."""
    guard = Guard(worker, slots, job["memory_cap"], job["timeout"])
    while True:
        if select.select([0], [], [], guard.pause)[0] or stopped:
            sys.exit(1)  # no job is sent during another, so the runner has gone
        ended, status = os.waitpid(worker, os.WNOHANG)
        if ended:
            return describe_exit(os.waitstatus_to_exitcode(status))
        before = guard.progress
        if passed := guard.poll():
            how, limit = passed
            return f"{how} (--{limit})"
        if guard.progress != before:
            send({"step": guard.progress[1]})


def _kill_descendants(worker: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    while True:
        for pid in process.descendants(os.getpid()):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        try:
            os.wait()
        except ChildProcessError:
            return


def _last_output(folder: Path) -> str:
    with contextlib.suppress(OSError), (folder / "log").open("rb") as log:
        start = log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        *earlier, last = log.read().decode(errors="replace").strip().splitlines() or [""]
        if last and (earlier or not start):  # half a line may begin with half a secret
            return f"; its last output: {last}"
    return ""
