"""A watch over a job that is not ours: it decides when to warn, and never raises or hangs."""

import os
import sys
import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from types import FrameType

from .._base.harmless import reraise_if_from_handler
from .._base.text import plain
from .._base.units import STEP, Unit
from .._base.unpatched import thread
from .._holders import largest_holdings, roots_of, tracing
from .._holders.bookkeeper import ALONE, Roots, Sharing
from .._holders.moments import is_safe
from .._holders.raw import is_own_file, is_user_file
from .._holders.roots import global_variables
from .._holders.whole_process import user_globals
from .._judge.decision import Decision, Verdict
from .._judge.limits import LOG_PER_STEP
from .._meters.trace import Pace
from .._records.privacy import scrub
from .._records.scalars import ScalarLog
from . import endings
from .endings import failing_frames, is_out_of_memory, release_memory, set_memory_aside
from .monitor import LoopOptions, Monitor, log_failure
from .options import DEFAULT_ALLOW
from .result import Result
from .sampler import JobMeters

# Shares of the job's time. Workers' readings and the probe for troughs each add half of the first.
PACE = Pace(share=0.003, overdraft=0.5)
TENSORBOARD_SHARE = 0.005
MOST_SECONDS_UNSAVED = 60
# The thread that has our lock may be in a finalizer of the job's, which waits for a lock that this
# thread has. So a step waits only briefly, and even a report not for ever.
STEP_WAIT_SECONDS = 0.05
_REPORT_WAIT_SECONDS = 10
_MODULE_CALL = "_wrapped_call_impl"
_STOPPED = "Memory grew for long enough to cause a warning, and then stopped."


@dataclass(frozen=True)
class WatchedJob:
    name: str
    file: str | None
    allow: float | None = None  # None is the default, which also allows a small log
    ignore: tuple[str, ...] = ()

    def meters(self, without: Collection[str] = ()) -> JobMeters:
        is_exact = self.allow is not None and self.allow < DEFAULT_ALLOW
        return JobMeters(exact=is_exact, thrifty=True, without=without)

    def monitor(
        self,
        meters: JobMeters,
        roots: Roots,
        unit: Unit = STEP,
        *,
        is_main: bool = True,
        sharing: Sharing = ALONE,
    ) -> Monitor:
        """Return a monitor for one of the job's loops. `LoopOptions` describes the arguments."""
        options = LoopOptions(
            allow=DEFAULT_ALLOW if self.allow is None else self.allow,
            unit=unit,
            ignore=self.ignore,
            log_bytes=LOG_PER_STEP if self.allow is None else 0,
            is_main=is_main,
            sharing=sharing,
        )
        return Monitor(meters, PACE, roots, options)


@dataclass(frozen=True)
class News:
    """What a loop was found to do at one step."""

    decision: Decision
    warning: Result | None = None  # to be printed now
    heading: str = ""  # for that


class Session:
    """One process's watch, with a monitor for each kind of step that it takes."""

    def __init__(self, scalar_log: ScalarLog | None, say: Callable[[str], None]) -> None:
        """`say` tells the user that the watch has failed."""
        self.notes: list[str] = []
        self.is_open = True
        self._scalar_log = scalar_log
        self._say = say
        self._pid = os.getpid()
        self._lock = thread.RLock()
        self._warnings: dict[Unit, set[tuple[object, ...]]] = {}  # those that stand, by unit
        set_memory_aside()

    @property
    def is_active(self) -> bool:
        return self.is_open and os.getpid() == self._pid  # and not in a forked worker

    def guarded(self, action: Callable[[], object], wait: float = _REPORT_WAIT_SECONDS) -> bool:
        """Do some of our work, so that a fault in it ends the watch and not the job.

        Return False if another thread was at work for longer than `wait` seconds.
        """
        # A finalizer or a signal handler that runs in the middle of our work may call a model.
        if not self.is_active or tracing.is_paused():
            return True
        try:
            with tracing.paused():
                return self._attempt(action, wait)
        finally:
            endings.end_if_signalled()

    def _attempt(self, action: Callable[[], object], wait: float) -> bool:
        if not self._lock.acquire(timeout=wait):
            return False
        try:
            if self.is_open:  # and not closed while this thread waited
                action()
        except Exception as error:
            reraise_if_from_handler(error)
            # After that error the job's own allocation fails next, which needs a report.
            if not (self.is_open and is_out_of_memory(error)):
                self.is_open = False
                tracing.stop_all()
                log_failure()
                self._say(scrub(plain(f"stopped watching, after {type(error).__name__}: {error}")))
        finally:
            self._lock.release()
        return True

    def locked(self, read: Callable[[], Result]) -> Result:
        """Return a result that the user has asked for, which even a closed session gives."""
        with tracing.paused(), self._lock:
            return read()

    def step(
        self,
        monitor: Monitor,
        count: int = 1,
        *,
        logs: bool = True,
        searches: bool = True,
        warns_from: int = 0,
    ) -> News | None:
        """Count steps, and return news if the loop was judged at this one.

        Before step `warns_from`, only growth that has taken half of the free memory warns.
        """
        if monitor.step(count) and logs and self._scalar_log:
            self._scalar_log.log(monitor.steps, monitor.sampler.latest, may_count=is_safe())
        if not (monitor.is_due or monitor.has_new_line):
            return None
        decision = monitor.look(search=searches) if monitor.is_due else monitor.decide()
        monitor.has_new_line = False
        if decision.verdict is Verdict.CLEAN and self.forget(monitor) and not self._warnings:
            self.notes[:] = [*(note for note in self.notes if note != _STOPPED), _STOPPED]
            return News(decision, monitor.result(decision), "the growth has stopped\n")
        if decision.verdict is Verdict.LEAK or decision.provisional:
            return News(decision, self._warning(monitor, monitor.result(decision), warns_from))
        return News(decision)

    def _warning(self, monitor: Monitor, result: Result, warns_from: int) -> Result | None:
        """Return the result if it has something new to say about a leak."""
        is_pressing = result.steps_left is not None and result.steps_left < monitor.steps
        if monitor.steps < warns_from and not is_pressing:
            return None
        has_line = bool(result.kept_at) or any(holder.kept_at for holder in result.holders)
        if monitor.search.traced.has_just_begun(monitor.steps) and not has_line:
            return None
        news = result.verdict, bool(result.holders), has_line
        as_leak = Verdict.LEAK, *news[1:]  # another monitor may be sure of it already
        is_known = any(said & {news, as_leak} for said in self._warnings.values())
        self._warnings.setdefault(monitor.unit, set()).add(news)
        if is_known:
            return None
        self.notes[:] = [note for note in self.notes if note != _STOPPED]
        return result

    def forget(self, monitor: Monitor) -> bool:
        """Withdraw a monitor's warnings. Return True if it had given any."""
        return self._warnings.pop(monitor.unit, None) is not None

    def after_out_of_memory(self, report: Callable[[], object]) -> None:
        """Report that memory ran out. It may follow `close`: a loop ends before its error shows."""
        release_memory()
        tracing.stop_all()
        was_open = self.is_open
        self.is_open = True
        self.guarded(report)
        self.is_open &= was_open

    def close(self, last: Monitor | None) -> None:
        """After the last report. `last` is the monitor whose steps TensorBoard shows."""
        self.is_open = False
        if self._scalar_log and last:
            self._scalar_log.log(last.steps, last.sampler.latest, last=True, may_count=is_safe())


def with_holdings(result: Result, error: BaseException) -> Result:
    """Add to a result what held the memory when this error said that it had run out."""
    try:
        return replace(result, holdings=largest_holdings(failing_frames(error)))
    except Exception as failure:
        reraise_if_from_handler(failure)
        log_failure()
        note = f"The search for what holds the memory failed with {type(failure).__name__}."
        return replace(result, notes=[*result.notes, note])


def job_roots() -> dict[str, object]:
    """Return the names of the thread that calls. Between steps, a library's loop has some too."""
    return _roots_from(next(iter(_job_frames()), None))


def roots_at_any_moment(local_names: set[str]) -> dict[str, object]:
    """Return the names for a timer's search, and add those that are no globals to `local_names`.

    Frames come and go between two snapshots, so the names that last are tried first.
    """
    frames = _job_frames()
    users = [frame for frame in frames if is_user_file(frame.f_code.co_filename)]
    frame = next(iter(users or frames), None)
    roots = user_globals()
    lasting = set(roots)
    for name, value in _roots_from(frame).items():
        if roots.setdefault(name, value) is not value:
            roots[f"{frame.f_code.co_name if frame else 'local'}:{name}"] = value
    local_names |= roots.keys() - lasting
    return roots


def _job_frames() -> list[FrameType]:
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    # A forward call is counted from torch's `__call__`, whose arguments are no loop's variables.
    return [
        frame
        for frame in frames
        if not is_own_file(frame.f_code.co_filename) and frame.f_code.co_name != _MODULE_CALL
    ]


def _roots_from(frame: FrameType | None) -> dict[str, object]:
    roots = roots_of(frame) if frame else {}
    # The script may have returned, and left only the frames that started it.
    if not frame or frame.f_code.co_filename == "<string>" or not roots:
        roots.update(global_variables(vars(sys.modules["__main__"])))
    return roots
