"""The watch in one Python process: its hooks, its thread, and what a fork or an exit does to it."""

import atexit
import json
import os
import sys
from pathlib import Path

from ..._base.errors import UsageError
from ..._base.harmless import suppress
from ..._base.ranks import current_rank
from ..._base.unpatched import time
from ..._holders.moments import start_thread
from ..._holders.raw import loaded_namespace
from ..._meters.table import METERS
from ..._records.scalars import ScalarLog
from ..endings import release_memory
from ..options import open_scalar_log
from ..session import TENSORBOARD_SHARE, WatchedJob
from ..statement import Settings
from .handover import Handover
from .hooks import Hooks
from .program import this_program
from .steps import Place, StepCounter

# The command reads these, for the whole job.
_READ_OUTSIDE = [name for name, meter in METERS.items() if not meter.can_be_held]
_LAST = -1000  # the priority of a finalizer of multiprocessing's that follows all others
_running: list["Watcher"] = []


def start(settings: str) -> None:
    """Start the watch, unless this process has one. `settings` are the command's, as JSON."""
    given: Settings = json.loads(settings)
    if not _running and Path(given["folder"]).is_dir():
        _running.append(Watcher(given))


class Watcher:
    def __init__(self, settings: Settings) -> None:
        program = this_program()
        rank = current_rank()
        self._folder = Path(settings["folder"])
        self._rank = rank.number if rank else None
        self._job = WatchedJob(
            program.name, program.file, settings["allow"], tuple(settings["ignore"])
        )
        self._place = Place(program, is_fork=False, unread=_READ_OUTSIDE)
        self._place_of_fork: Place | None = None
        self._counter = StepCounter(
            self._job,
            self._place,
            Handover(settings["folder"], self._rank),
            scalar_log=None if program.is_worker else _scalar_log(settings),
            lines=None if program.is_worker else settings["lines"],
        )
        self._counter.introduce()
        self._hooks = Hooks(self._counter)
        self._follows_multiprocessing = False
        # Exit handlers run in reverse, so this follows the job's own, and the end of its threads.
        atexit.register(self._finish)
        os.register_at_fork(before=self._before_fork, after_in_child=self._in_fork)
        start_thread(self._run)

    def _run(self) -> None:
        counter = self._counter
        while counter.session.is_active:
            time.sleep(counter.tick_seconds)
            if not os.access(self._folder, os.W_OK):
                return self._stop()
            counter.tick()

    def _stop(self) -> None:
        """Leave a job that outlives the command as it would have been without us."""
        self._counter.stop()
        self._hooks.remove()
        atexit.unregister(self._finish)
        release_memory()
        _running.clear()

    def _finish(self) -> None:
        release_memory()
        self._counter.close(sys.exc_info()[1] or getattr(sys, "last_value", None))

    def _before_fork(self) -> None:
        """Prepare the fork's watch in the parent, since a fork copies each page that it writes."""
        self._place_of_fork = None
        is_for_exec = sys._getframe(1).f_globals.get("__name__") == "subprocess"
        if is_for_exec or not self._counter.session.is_active:
            return
        self._counter.has_forked = True
        started = [
            name for name, meter in METERS.items() if not meter.survives_fork and meter.when()
        ]
        self._place_of_fork = Place(
            self._place.program._replace(is_worker=True),
            is_fork=True,
            unread={*self._place.unread, *started},
        )
        util = loaded_namespace("multiprocessing.util")
        if "Finalize" in util and not self._follows_multiprocessing:
            self._follows_multiprocessing = True
            util["register_after_fork"](self, Watcher._finish_with_multiprocessing)

    def _in_fork(self) -> None:
        if self._place_of_fork:
            self._place = self._place_of_fork
            handover = Handover(str(self._folder), self._rank)
            with suppress(OSError, RuntimeError):  # no descriptor or thread is left
                self._counter = self._hooks.counter = StepCounter(self._job, self._place, handover)
                start_thread(self._run)

    def _finish_with_multiprocessing(self) -> None:
        """Have `multiprocessing` end the watch, since its forks run no exit handlers."""
        loaded_namespace("multiprocessing.util")["Finalize"](None, self._finish, exitpriority=_LAST)


def _scalar_log(settings: Settings) -> ScalarLog | None:
    with suppress(UsageError):  # another environment's Python, without TensorBoard
        return open_scalar_log(settings["tensorboard"], settings["count"], TENSORBOARD_SHARE)
    return None
