"""A watch over a job that is not ours: it warns, keeps a record up to date, and never raises."""

import contextlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .._base.files import make_ignored_folder
from .._base.text import plain
from .._judge.verdict import Verdict
from .._records.store import HOME, RUNS, new_run_folder, save_record
from . import ranks
from .board import Board
from .decision import DEFAULT_ALLOW, LEAK_STEPS, Decision
from .monitor import Monitor
from .pacing import Pace
from .record import make_record, prepare_records
from .result import Result
from .search import Roots
from .sensors import Sensors

# Workers' readings and the probe for troughs each take half as much again.
PACE = Pace(share=0.006, overdraft=0.5)
BOARD_SHARE = 0.005
_SAVE_SECONDS = 60
_numbers = itertools.count()


@dataclass(frozen=True)
class Job:
    name: str
    file: str | None
    allow: float = DEFAULT_ALLOW
    output: Path | None = None


class Session:
    """One job, with a monitor for each kind of step that it takes."""

    def __init__(self, job: Job, board: Board | None, conclude: Callable[[], Result]) -> None:
        """`conclude` gives the job's result so far."""
        self.job, self.board = job, board
        self.notes: list[str] = []
        self.is_open = True
        self._conclude = conclude
        self._rank = ranks.current_rank()
        # The job may change its working folder later.
        self._folder = (job.output or self._default_folder()).absolute()
        self._number = next(_numbers)  # the same in every rank, since all run one program
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._saved: Path | None = None
        self._saved_at = -float(_SAVE_SECONDS)
        self._warned: dict[str, tuple[Verdict, bool]] = {}
        self._last_text = ""
        prepare_records()

    def _default_folder(self) -> Path:
        with contextlib.suppress(OSError):  # saving will say so, and the job must still run
            make_ignored_folder(HOME)
            if not self._rank:
                return new_run_folder()
        return RUNS / self._rank.launch if self._rank else RUNS

    def sensors(self) -> Sensors:
        return Sensors(exact=self.job.allow < DEFAULT_ALLOW, thrifty=True)

    def monitor(self, sensors: Sensors, roots: Roots, unit: str = "step") -> Monitor:
        return Monitor(sensors, PACE, roots, self.job.allow, unit)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """A fault of leakbench's ends the watch, not the job."""
        with self._lock:
            try:
                yield
            except Exception as error:
                self.is_open = False
                self.say(plain(f"stopped watching, after {type(error).__name__}: {error}"))

    @property
    def is_active(self) -> bool:
        return self.is_open and os.getpid() == self._pid  # and not in a forked worker

    def step(
        self,
        monitor: Monitor,
        count: int = 1,
        *,
        logs: bool = True,
        warns: bool = True,
        searches: bool = True,
    ) -> None:
        if not self.is_active:
            return
        with self.guarded():
            if not self.is_open:  # closed while this thread waited
                return
            if monitor.step(count) and logs and self.board:
                self.board.log(monitor.steps, monitor.sampler.latest)
            if monitor.look_is_due:
                decision = monitor.look(search=searches)
                if not (warns and self._warn(monitor, decision)) and decision.settled:
                    self._save_now_and_then()

    def _warn(self, monitor: Monitor, decision: Decision) -> bool:
        """Say what is new about a leak, if anything is."""
        before = self._warned.get(monitor.unit)
        state = decision.verdict, monitor.is_named()
        if state == before:
            return False
        if decision.verdict is Verdict.LEAK:
            opening = ""
        elif decision.verdict is Verdict.CLEAN and before:
            opening = "the growth has stopped\n"
        elif before is None and monitor.is_named() and self._may_not_last(monitor, decision):
            opening = "memory may run out before there is a verdict\n"
        else:
            return False
        with monitor.sampler.sensors.aside():
            if decision.verdict is Verdict.CLEAN:
                del self._warned[monitor.unit]
                self.notes[:] = ["It grew for long enough to draw a warning, and then stopped."]
            else:
                self._warned[monitor.unit] = state
            self._announce(opening + str(monitor.result(decision)))
        return True

    def _may_not_last(self, monitor: Monitor, decision: Decision) -> bool:
        outlook = monitor.outlook(decision)
        return outlook is not None and outlook.steps < LEAK_STEPS

    def _save_now_and_then(self) -> None:
        """A job that is killed then leaves its last verdict behind."""
        if time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            self._save(self.result())

    def result(self) -> Result:
        with self._lock:
            result = self._conclude()
        name = f"{self.job.name}_rank{self._rank.number}" if self._rank else self.job.name
        return replace(result, name=name, origin="watch", notes=[*result.notes, *self.notes])

    def report(self, *, quietly: bool = False) -> None:
        """Save the result so far and, unless `quietly`, print it."""
        result = self.result()
        if quietly:
            self._save(result)
        else:
            self._announce(str(result), result)

    def _announce(self, text: str, result: Result | None = None) -> None:
        failure = self._save(result or self.result())
        if text != self._last_text:
            self._last_text = text
            self.say(f"{text}\n  record  {plain(failure or _shortest(self._saved))}")

    def _save(self, result: Result) -> str:
        """Replace this job's record. Returns why not, if that fails."""
        values = {"rank": self._rank.number} if self._rank else {}
        self._saved_at = time.monotonic()
        try:
            saved = save_record(make_record(result, self.job.file, **values), self._folder)
        except OSError as error:
            return f"not saved: {error.strerror}: {self._folder}"
        if self._saved:
            self._saved.unlink(missing_ok=True)
        self._saved = saved
        return ""

    def close(self, last: Monitor | None, *, quietly: bool = False) -> None:
        if not self.is_active:
            return
        with self.guarded():
            self.is_open = False
            if self.board:
                if last:
                    self.board.log(last.steps, last.sampler.latest, last=True)
                self.board.close()
            self.report(quietly=quietly)
            rank, saved = self._rank, self._saved
            if rank and saved and (records := ranks.gather(rank, self._number, saved)):
                _write(f"leakbench: all ranks on this machine\n{ranks.table(records)}\n")

    def say(self, text: str) -> None:
        _write(f"leakbench{f' (rank {self._rank.number})' if self._rank else ''}: {text}\n")


def _write(text: str) -> None:
    # In one piece, so that ranks do not interleave. The job may have closed the stream.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(text)
        sys.stderr.flush()


def _shortest(path: Path | None) -> Path | None:
    with contextlib.suppress(OSError, ValueError):
        return path and path.relative_to(Path.cwd())
    return path
