"""Steps in an unchanged program.

Optimizers' steps and rounds of forward calls each feed a monitor for the whole job, and so do a
worker's batches. Whenever none comes, a timer feeds another, for that phase alone: once steps
are back, their own monitor sees whatever the phase has kept.
"""

import multiprocessing
import sys
import threading
import time
import traceback
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from types import FrameType

from ..._base.harmless import collector_paused
from ..._base.units import BATCH, FORWARD_CALL, MIB, STEP, Unit
from ..._holders import tracing
from ..._holders.moments import COMPILER_MODULES, MainThreadCall, is_recording, start_thread
from ..._holders.raw import is_user_file
from ..._judge.decision import Verdict
from ..._judge.ledger import Ending
from ..._judge.limits import HELD_BYTES
from ..._meters.process import HAS_PROC
from ..._meters.table import DEVICE_METERS
from ..._records.scalars import ScalarLog
from ..lines import OneCall
from ..monitor import Monitor
from ..result import Result
from ..sampler import JobMeters
from ..session import Session, WatchedJob, job_roots
from .combine import Phase, of_phases, of_processes
from .hooks import Rounds
from .mailbox import POLL_SECONDS, ChildSession, Mailbox

_TIMER_SECONDS = 0.02
_SILENCE_SECONDS = 0.5  # without a step, before the timer takes over; more if steps are slow
# Loading a data set grows steadily too, so the timer is slow to search and slower to warn.
_SEARCH_AFTER = round(1.5 / _TIMER_SECONDS)
_SEARCH_BYTES, _IN_USE = 32 * MIB, ("heap", *DEVICE_METERS)
_IDLE_BYTES = 1024
_WARN_AFTER = round(120 / _TIMER_SECONDS)
_LINES_AT_STEP = 3  # past the first step's set-up, and long before the steps that are judged

_TIME = Unit("second", "seconds", _TIMER_SECONDS)
_NOTES = {
    BATCH: "",
    STEP: "Steps were counted by optimizer.step().",
    FORWARD_CALL: "No optimizer stepped, as in validation, so forward calls are counted.",
    _TIME: "No optimizer or module was called, so growth is given by the second.",
}
_MOST_INTERLUDES = 3
_IN_A_STEP = ("_call_impl", "_engine_run_backward")  # torch's functions


@dataclass
class _Clock:
    monitor: Monitor
    first: float  # the times of its first and its latest step
    last: float

    def phase(self, ending: Ending) -> Phase:
        return Phase(self.monitor.conclude(ending), self.first, self.last)


class StepCounter:
    """One process's. In a child, `name` is set, and `unsafe` are meters not to be read."""

    def __init__(
        self,
        job: WatchedJob,
        mailbox: Mailbox,
        scalar_log: ScalarLog | None = None,
        lines: str | None = None,
        *,
        name: str = "",
        unsafe: Collection[str] = (),
    ) -> None:
        self.session = (ChildSession if name else Session)(job, scalar_log, self._conclude)
        if isinstance(self.session, ChildSession):
            self.session.join(mailbox)
        self.mailbox, self.unsafe, self._name = mailbox, unsafe, name
        self._one_call = OneCall(lines) if lines else None
        self._clocks: dict[Unit, _Clock] = {}
        self._meters: JobMeters | None = None
        self._interludes: list[Phase] = []  # the timer's that gained most, before steps came
        self._rounds = Rounds()
        self._stepped_at = 0.0
        self._timer_from = 0.0
        self._activity = (0.0, 0)  # the main thread's processor time, and the bytes in use
        self._main_clock = time.pthread_getcpuclockid(threading.get_ident()) if HAS_PROC else 0
        self._on_main_thread = MainThreadCall(self._catch_up)
        start_thread(self._run_timer)

    def optimizer_stepped(self, optimizer: object) -> None:
        self._count(STEP, self._rounds.after_step(optimizer))

    def model_called(self, model: object) -> None:
        if BATCH not in self._clocks:  # in a worker it is a transform
            self._count(FORWARD_CALL, self._rounds.before_call(model))

    def batch_fetched(self) -> None:
        self._count(BATCH, 1)

    def _count(self, unit: Unit, count: int) -> None:
        if not count:
            return
        clock = self._clocks.get(unit)
        if clock and count == 1 and _TIME not in self._clocks and clock.monitor.skip():
            clock.last = time.monotonic()
            self._put_off_timer(clock.last)
        elif not is_recording():
            self.session.guarded(lambda: self._step(unit, count))

    def _step(self, unit: Unit, count: int) -> None:
        now = time.monotonic()
        self._stop_timer()
        self._meters = self._meters or self.session.job.meters(self.unsafe)
        monitor = self._advance(unit, now, self._meters)
        self.session.step(monitor, count, logs=monitor is self._logged())
        if monitor.steps >= _LINES_AT_STEP and self._one_call:
            self._one_call.arm(self._meters)
        self._put_off_timer(now)

    def _put_off_timer(self, now: float) -> None:
        gap, self._stepped_at = now - (self._stepped_at or now), time.monotonic()
        # One long gap, such as a checkpoint's, must not keep the timer off for as long again.
        self._timer_from = self._stepped_at + min(max(_SILENCE_SECONDS, 2 * gap), 30)

    def _advance(self, unit: Unit, now: float, meters: JobMeters | None) -> Monitor:
        if unit not in self._clocks:
            job = self.session.job
            meters = meters or job.meters(self.unsafe)
            roots = partial(job_roots, at_any_moment=unit is _TIME)
            monitor = job.monitor(meters, roots, unit, is_main=unit is not BATCH)
            monitor.notes += filter(None, [_NOTES[unit]])
            self._clocks[unit] = _Clock(monitor, now, now)
            if self._name:
                self.session.label = "a DataLoader worker" if unit is BATCH else _named(self._name)
        self._clocks[unit].last = now
        return self._clocks[unit].monitor

    def _in_order(self) -> list[_Clock]:
        return [self._clocks[unit] for unit in _NOTES if unit in self._clocks]

    def _logged(self) -> Monitor | None:
        """TensorBoard has one axis of steps."""
        return next((clock.monitor for clock in self._in_order()), None)

    def _run_timer(self) -> None:
        counted_to, session = time.monotonic(), self.session
        while session.is_active:
            if isinstance(session, ChildSession):  # there may be dozens, so each wakes seldom
                time.sleep(_TIMER_SECONDS if self._grows_fast() else POLL_SECONDS)
                with collector_paused():
                    session.answer_requests(self._read_now)
            else:
                time.sleep(min(max(_TIMER_SECONDS, self._timer_from - time.monotonic()), 1))
            counted_to = max(counted_to, self._timer_from)
            count = int((time.monotonic() - counted_to) / _TIMER_SECONDS)
            if count > 0 and BATCH not in self._clocks and not self._is_waiting():
                counted_to += count * _TIMER_SECONDS
                session.guarded(partial(self._count_time, count))
                if (timer := self._clocks.get(_TIME)) and timer.monitor.needs_the_job:
                    self._on_main_thread.ask()

    def _is_waiting(self) -> bool:
        """A child that has no work has not stopped leaking. Its time counts once it goes on."""
        if not (self._name and HAS_PROC and (timer := self._clocks.get(_TIME))):
            return False
        before = self._activity
        self._activity = (
            time.clock_gettime(self._main_clock),
            timer.monitor.sampler.meters.read_quickly(),
        )
        return self._activity[0] == before[0] and abs(self._activity[1] - before[1]) < _IDLE_BYTES

    def _read_now(self) -> None:
        """A task that has just ended may have given its memory back."""
        if timer := self._clocks.get(_TIME):
            timer.monitor.step()
            timer.monitor.sampler.sample(timer.monitor.steps, force=True)

    def _catch_up(self) -> None:
        """The timer's thread only reads meters. The main thread searches and traces for it."""
        if not self.session.is_busy:  # it may hold a lock that the other thread is waiting for
            self.session.guarded(self._search_for_timer)

    def _search_for_timer(self) -> None:
        started = time.monotonic()
        self._step_timer(0)
        if time.monotonic() - started > 2 * _TIMER_SECONDS:  # the job stood still meanwhile
            self._timer_from = max(self._timer_from, time.monotonic())

    def _grows_fast(self) -> bool:
        timer = self._clocks.get(_TIME)
        return bool(timer and max(map(timer.monitor.sampler.rise, _IN_USE)) >= _SEARCH_BYTES)

    def _step_timer(self, count: int) -> None:
        if timer := self._clocks.get(_TIME):
            has_lasted = timer.monitor.steps >= _SEARCH_AFTER or self._grows_fast()
            logs = has_lasted and timer.monitor is self._logged()
            self.session.step(
                timer.monitor, count, logs=logs, searches=has_lasted, warns_from=_WARN_AFTER
            )

    @collector_paused()  # or the job's finalizers could run on this thread
    def _count_time(self, count: int) -> None:
        now = time.monotonic()
        if now < self._timer_from:  # a step came while this thread waited
            return
        timer = self._clocks.get(_TIME)
        if now - self._stepped_at < _WARN_AFTER * _TIMER_SECONDS and _is_inside_a_step():
            return
        if _is_setting_up():
            if timer and timer.monitor.steps < _SEARCH_AFTER:  # all of it was set-up
                self._stop_timer()
            return
        self._advance(_TIME, now, None)
        self._step_timer(count if timer else 1)

    def _stop_timer(self) -> None:
        if timer := self._clocks.pop(_TIME, None):
            self.session.forget(timer.monitor)
            monitor = timer.monitor
            monitor.search.traced.stop()
            was_searched = bool(monitor.search.keeper.books["snapshots"])
            if was_searched and max(map(monitor.sampler.rise, _IN_USE)) >= HELD_BYTES:
                result = monitor.result(monitor.decide("finished", is_interlude=True))
                self._interludes.append(Phase(result, timer.first, timer.last))
                self._interludes.sort(key=lambda phase: -phase.result.most_gained)
                del self._interludes[_MOST_INTERLUDES:]

    def _conclude(self, ending: Ending) -> Result:
        if clocks := self._in_order():
            result = of_phases([*(clock.phase(ending) for clock in clocks), *self._interludes])
        else:
            result = Result(Verdict.INCONCLUSIVE, "the program took no step", 0)
        result = self._one_call.add_to(result) if self._one_call else result
        return result if self._name else of_processes(result, self.mailbox.gather())

    def close(self, ending: Ending, error: BaseException | None = None) -> None:
        """`error` is the one that says that memory ran out."""

        def close() -> None:
            tracing.stop_all()
            self.session.close(self._logged())
            if not self._name:
                self.mailbox.close()

        self.session.guarded(self.mailbox.ask)
        if error:
            self.session.report_out_of_memory(error)
        else:
            self.session.guarded(lambda: self.session.report(ending))
        self.session.guarded(close)


def _named(name: str) -> str:
    """`multiprocessing` names a process only after it has been forked."""
    process = multiprocessing.current_process()
    return process.name if multiprocessing.parent_process() else name


def _main_frames() -> list[FrameType]:
    top = sys._current_frames().get(threading.main_thread().ident or 0)
    return [frame for frame, _ in traceback.walk_stack(top)] if top else []


def _is_inside_a_step() -> bool:
    """Return True during a forward or backward pass. However slow, that is one step's memory."""
    return any(frame.f_code.co_name in _IN_A_STEP for frame in _main_frames())


def _is_setting_up() -> bool:
    """Return True while a large library is imported or a model compiled, which grows for long."""
    for frame in _main_frames():
        module, code = frame.f_globals.get("__name__"), frame.f_code
        is_imported = code.co_name == "<module>" and module != "__main__"
        if module in COMPILER_MODULES or (is_imported and not is_user_file(code.co_filename)):
            return True
    return False
