"""Have each Python child of a job watch itself: forked, spawned, or the script run once more."""

import atexit
import functools
import math
import multiprocessing.popen_fork
import multiprocessing.process
import multiprocessing.util
import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NoReturn

from ..._base.harmless import suppress
from ..._holders.raw import loaded_namespace
from ..._meters import workers
from ..._meters.table import METERS
from .. import endings
from ..options import open_scalar_log
from ..session import TENSORBOARD_SHARE, WatchedJob
from . import hooks
from .launch import IMPORTING, WatchOptions, boot_arguments
from .mailbox import POLL_SECONDS, Mailbox
from .steps import StepCounter

# Where multiprocessing keeps the pids of its own two helpers, which run none of the job's steps.
_HELPERS = (
    ("forkserver", "_forkserver", "_forkserver_pid"),
    ("resource_tracker", "_resource_tracker", "_pid"),
)
_HARMLESS_FLAGS = ("-u", "-B", "-O", "-OO")
# A child that cannot import leakbench must still run, and is then measured from outside.
_IN_SPAWNED_CHILD = f"""\
{IMPORTING}
try:
    from leakbench._detect.script.children import Watcher, unload_shadowed
    watcher = Watcher(options, job, "a spawned process")
except Exception:
    pass
sys.path[:] = path
if watcher:
    unload_shadowed(set(sys.modules) - imported)
"""


class Watcher:
    """The one in this process. It starts afresh in a forked child."""

    def __init__(self, options: WatchOptions, job: tuple[str, str | None], name: str = "") -> None:
        """`job` is its name and its file. Only a child has a `name`."""
        self._options, self._job = options, job
        watched = WatchedJob(
            *job,
            allow=options["allow"],
            ignore=tuple(options["ignore"]),
            output=Path(options["output"]) if options["output"] else None,
        )
        mailbox = Mailbox(options["mailbox"])
        scalar_log = (
            None
            if name
            else open_scalar_log(options["tensorboard"], options["count"], TENSORBOARD_SHARE)
        )
        self.clocks = StepCounter(
            watched, mailbox, scalar_log, None if name else options["lines"], name=name
        )
        self._reruns: set[int] = set()
        self._unsafe: list[str] = []
        self._is_child = self._will_follow = False
        self._asked_at = -math.inf
        hooks.AfterImport(lambda: self.clocks.session.guarded(self._hook_torch))
        if not name:  # a child that hangs in native code must still die of terminate()
            endings.report_on_sigterm(lambda: self.clocks.close("signal"))
        # At exit, since the program's threads and its own exit handlers may still take steps.
        atexit.register(self._at_exit)
        os.register_at_fork(before=self._before_fork, after_in_child=self._in_forked_child)
        # Each process of multiprocessing's gets a copy of this, and a spawned one by pickle.
        multiprocessing.current_process()._config["leakbench"] = self  # type: ignore[attr-defined]
        workers.self_watching.append(self._children)
        self._ask_before_terminating()
        if name:
            self._become_child()

    def _hook_torch(self) -> None:
        self.clocks.session.notes += hooks.hook_torch(
            lambda optimizer: self.clocks.optimizer_stepped(optimizer),
            lambda model: self.clocks.model_called(model),
        )
        if self._is_child:
            self._hook_batches()

    def _hook_batches(self) -> None:
        with suppress(KeyError, AttributeError):  # then the timer counts
            hooks.hook_batches(lambda: self.clocks.batch_fetched())

    def _become_child(self) -> None:
        if self._is_child:
            return
        self._is_child, plain_exit = True, os._exit
        self._hook_batches()

        @functools.wraps(plain_exit)
        def report_and_exit(status: int) -> NoReturn:
            """A forked child ends so, and runs no exit handlers."""
            try:
                self.clocks.close("error" if status else "finished")
            finally:
                plain_exit(status)

        os._exit = report_and_exit

    def _at_exit(self) -> None:
        if self.clocks.mailbox.path:  # Python would wait for these children only afterwards
            multiprocessing.util._exit_function()  # type: ignore[attr-defined]
        self.clocks.close("finished")

    def _ask_before_terminating(self) -> None:
        """Pools and loaders end their workers by a signal, which leaves no time for a report."""
        plain_terminate = multiprocessing.popen_fork.Popen.terminate

        @functools.wraps(plain_terminate)
        def terminate(popen: Any) -> None:
            if time.monotonic() > self._asked_at + POLL_SECONDS:  # once for a whole pool
                self.clocks.session.guarded(self.clocks.mailbox.ask)
                self._asked_at = time.monotonic()
            plain_terminate(popen)

        multiprocessing.popen_fork.Popen.terminate = terminate  # type: ignore[method-assign, assignment]

    def _expect_child(self) -> WatchOptions:
        return self._options | {"mailbox": self.clocks.mailbox.open()}

    def _children(self) -> Collection[int]:
        """A spawned child has its file only once it has imported the script."""
        started = list(multiprocessing.process._children)  # type: ignore[attr-defined]
        pids = [child._popen.pid for child in started if child._popen]
        for module, helper, pid in _HELPERS:
            pids.append(
                getattr(loaded_namespace(f"multiprocessing.{module}").get(helper), pid, None)
            )
        return [*self.clocks.mailbox.pids(), *filter(None, pids), *self._reruns]

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        names = {"code": _IN_SPAWNED_CHILD, "options": self._expect_child(), "job": self._job}
        return eval, ("exec(code) or watcher", names | {"watcher": None})

    def _before_fork(self) -> None:
        self._will_follow = False
        is_for_exec = sys._getframe(1).f_globals.get("__name__") == "subprocess"
        if self.clocks.session.is_active and not is_for_exec:
            devices = [name for name, meter in METERS.items() if not meter.survives_fork]
            self._unsafe = [
                name for name in devices if name in self.clocks.unsafe or METERS[name].when()
            ]
            self._will_follow = bool(self._expect_child()["mailbox"])

    def _in_forked_child(self) -> None:
        if self._will_follow:
            job, mailbox = self.clocks.session.job, Mailbox(self.clocks.mailbox.path)
            self.clocks = StepCounter(job, mailbox, name="a forked process", unsafe=self._unsafe)
            self._reruns = set()
            self._become_child()

    def follow_reruns(self, program: list[str]) -> None:
        """Lightning starts its other ranks by running the script, or `-m` and the module, again."""
        plain_init = subprocess.Popen.__init__

        @functools.wraps(plain_init)
        def init(popen: Any, args: Any, *more: Any, **keywords: Any) -> None:
            is_plain = not (more or keywords.get("shell") or keywords.get("executable"))
            start = _start_of_rerun(args, program) if is_plain else 0
            if not (start and (options := self._expect_child())["mailbox"]):
                return plain_init(popen, args, *more, **keywords)
            plain_init(popen, [*args[:start], *boot_arguments(options), *args[start:]], **keywords)
            popen.args = args
            self._reruns.add(popen.pid)

        subprocess.Popen.__init__ = init  # type: ignore[method-assign, assignment]


def _start_of_rerun(command: object, program: list[str]) -> int:
    """Where the program is in a command that runs it with this Python, or 0."""
    is_list = isinstance(command, list | tuple) and all(
        isinstance(word, str | Path) for word in command
    )
    words = list(map(str, command)) if is_list else []  # type: ignore[call-overload]
    if words[:1] != [sys.executable]:
        return 0
    start = next((at for at, word in enumerate(words) if at and word not in _HARMLESS_FLAGS), 0)
    rest = words[start : start + len(program)]
    return start if program in (rest, list(map(os.path.abspath, rest))) else 0


def unload_shadowed(imported: set[str]) -> None:
    """Forget each module of ours that the program has one of its own for. We keep using ours."""
    for name in {name for name in imported if "." not in name} - {__name__.partition(".")[0]}:
        ours = getattr(sys.modules[name], "__spec__", None)
        theirs = PathFinder.find_spec(name)
        if ours and ours.has_location and theirs and theirs.origin not in (None, ours.origin):
            for module in [loaded for loaded in imported if loaded.partition(".")[0] == name]:
                del sys.modules[module]
