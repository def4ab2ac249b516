"""Steps in an unchanged program, counted by three clocks.

Optimizers' steps and rounds of forward calls each feed a monitor for the whole job. Whenever both
stop coming, a timer feeds a third, for that stretch alone: once steps are back, their own monitor
sees whatever the stretch has kept.
"""

import sys
import threading
import time
import traceback
import weakref
from dataclasses import dataclass, replace

from ..._base.collector import collector_paused
from ..._holders import tracing
from ..._holders.moments import COMPILER_MODULES, MainThreadCall, is_recording, start_thread
from ..._holders.origin import is_user_file
from ..._judge.ending import Ending
from ..._judge.verdict import Verdict
from ..._records.scalars import ScalarLog
from ..lines import OneCall
from ..monitor import Monitor
from ..result import Result
from ..sensors import Sensors
from ..session import Session, WatchedJob, job_roots
from . import hooks
from .choice import Stretch, choose

_TICK_SECONDS = 0.02
_SILENCE_SECONDS = 0.5  # without a step, before the timer takes over; more if steps are slow
# Loading a data set grows steadily too, so the timer is slow to search and slower to warn.
_SEARCH_TICKS = round(2 / _TICK_SECONDS)
_WARN_TICKS = round(120 / _TICK_SECONDS)
_MOST_CALLS_A_ROUND = 256
_LINES_AT_STEP = 3  # past the first step's set-up, and long before the steps that are judged

_STEP, _FORWARD, _TICK = "step", "forward call", "tick"
_NOTES = {
    _STEP: "Steps were counted by optimizer.step().",
    _FORWARD: "Forward calls were counted where no optimizer stepped, as in validation.",
    _TICK: f"No optimizer or module was called, so a timer ticked every {_TICK_SECONDS:.2f} s.",
}
_LOADED_OR_LEAKED = (
    "it grew while no optimizer or module was called, and then stopped: data was loaded, or the "
    "loop of that time leaks"
)


@dataclass
class _Clock:
    monitor: Monitor
    first: float  # the times of its first and its latest step
    last: float

    def stretch(self, ending: Ending) -> Stretch:
        return Stretch(self.monitor.conclude(ending), self.first, self.last)


class Clocks:
    def __init__(self, job: WatchedJob, board: ScalarLog | None, lines: str | None) -> None:
        self.session = Session(job, board, self._conclude)
        self._one_call = OneCall(lines) if lines else None
        self._clocks: dict[str, _Clock] = {}
        self._sensors: Sensors | None = None
        self._unexplained: Stretch | None = None  # the timer's, if it grew between two steps
        self._optimizers: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._stepped: set[int] = set()  # the optimizers of this round
        self._called: set[int] = set()  # the modules of this round
        self._stepped_at = 0.0
        self._timer_from = 0.0
        hooks.AfterImport(lambda: self.session.guarded(self._hook_torch))
        self._on_main_thread = MainThreadCall(self._catch_up)
        start_thread(self._run_timer)

    def _hook_torch(self) -> None:
        self.session.notes += hooks.hook_torch(self._optimizer_stepped, self._module_called)

    def _optimizer_stepped(self, optimizer: object) -> None:
        """A loop has come round when an optimizer steps again, so a GAN's two make one step.

        A new optimizer that follows a forward call begins a new trial or phase.
        """
        key = id(optimizer)
        is_new = key not in self._optimizers
        if is_new:
            self._optimizers[key] = optimizer
        begins = is_new and (bool(self._called) or not self._stepped)
        self._called.clear()
        self._count(_STEP, self._stepped, key, has_come_round=begins or key in self._stepped)

    def _module_called(self, key: int) -> None:
        """Likewise, a model and its loss make one forward call, and plain training makes none."""
        self._count(_FORWARD, self._called, key, has_come_round=key in self._called)

    def _count(self, unit: str, seen: set[int], key: int, *, has_come_round: bool) -> None:
        if has_come_round or len(seen) > _MOST_CALLS_A_ROUND:
            seen.clear()
            if not is_recording():
                self.session.guarded(lambda: self._step(unit))
        seen.add(key)

    def _step(self, unit: str) -> None:
        now = time.monotonic()
        gap = now - self._stepped_at if self._stepped_at else 0
        self._stop_timer()
        self._sensors = self._sensors or self.session.job.sensors()
        monitor = self._advance(unit, now, self._sensors)
        self.session.step(monitor, logs=monitor is self._logged())
        if monitor.steps == _LINES_AT_STEP and self._one_call:
            self._one_call.arm(self._sensors)
        self._stepped_at = time.monotonic()
        # One long gap, such as a checkpoint's, must not keep the timer off for as long again.
        self._timer_from = self._stepped_at + min(max(_SILENCE_SECONDS, 2 * gap), 30)

    def _advance(self, unit: str, now: float, sensors: Sensors | None) -> Monitor:
        if unit not in self._clocks:
            job = self.session.job
            monitor = job.monitor(sensors or job.sensors(), job_roots, unit)
            monitor.notes.append(_NOTES[unit])
            self._clocks[unit] = _Clock(monitor, now, now)
        self._clocks[unit].last = now
        return self._clocks[unit].monitor

    def _logged(self) -> Monitor | None:
        """TensorBoard has one axis of steps."""
        return next((self._clocks[unit].monitor for unit in _NOTES if unit in self._clocks), None)

    def _run_timer(self) -> None:
        counted_to = time.monotonic()
        while self.session.is_active:
            time.sleep(min(max(_TICK_SECONDS, self._timer_from - time.monotonic()), 1))
            counted_to = max(counted_to, self._timer_from)
            if (count := int((time.monotonic() - counted_to) / _TICK_SECONDS)) > 0:
                counted_to += count * _TICK_SECONDS
                self.session.guarded(lambda: self._tick(count))
                if (timer := self._clocks.get(_TICK)) and timer.monitor.needs_the_job:
                    self._on_main_thread.ask()

    def _catch_up(self) -> None:
        """The timer's thread only reads meters. The main thread searches and traces for it."""
        if not self.session.is_busy:  # it may hold a lock that the other thread is waiting for
            self.session.guarded(lambda: self._step_timer(0))

    def _step_timer(self, count: int) -> None:
        if timer := self._clocks.get(_TICK):
            has_lasted = timer.monitor.steps >= _SEARCH_TICKS
            logs = has_lasted and timer.monitor is self._logged()
            self.session.step(
                timer.monitor, count, logs=logs, searches=has_lasted, warns_from=_WARN_TICKS
            )

    @collector_paused()  # or the job's finalizers could run on this thread
    def _tick(self, count: int) -> None:
        now = time.monotonic()
        if now < self._timer_from:  # a step came while this thread waited
            return
        timer = self._clocks.get(_TICK)
        if _is_setting_up():
            if timer and timer.monitor.steps < _SEARCH_TICKS:  # all of it was set-up
                self._stop_timer()
            return
        self._advance(_TICK, now, None)
        self._step_timer(count if timer else 1)

    def _stop_timer(self) -> None:
        if timer := self._clocks.pop(_TICK, None):
            self.session.forget(timer.monitor)
            if self._clocks and timer.monitor.steps >= _SEARCH_TICKS:
                stretch = timer.stretch("finished")
                if stretch.result.verdict is Verdict.LEAK:
                    doubt = replace(
                        stretch.result, verdict=Verdict.INCONCLUSIVE, reason=_LOADED_OR_LEAKED
                    )
                    self._unexplained = replace(stretch, result=doubt)
            timer.monitor.search.stop_tracing()

    def _conclude(self, ending: Ending) -> Result:
        clocks = [self._clocks[unit] for unit in _NOTES if unit in self._clocks]
        if not clocks:
            result = Result(Verdict.INCONCLUSIVE, "the program took no step", 0)
        else:
            stretches = [clock.stretch(ending) for clock in clocks]
            result = choose([*stretches, *filter(None, [self._unexplained])])
        return self._one_call.add_to(result) if self._one_call else result

    def close(self, ending: Ending, error: BaseException | None = None) -> None:
        """`error` is the one that says that memory ran out."""

        def close() -> None:
            tracing.stop_all()
            self.session.close(self._logged())

        if error:
            self.session.report_out_of_memory(error)
        else:
            self.session.guarded(lambda: self.session.report(ending))
        self.session.guarded(close)


def _is_setting_up() -> bool:
    """Importing a large library, or compiling a model, grows for seconds on end."""
    top = sys._current_frames().get(threading.main_thread().ident or 0)
    for frame, _ in traceback.walk_stack(top) if top else ():
        module, code = frame.f_globals.get("__name__"), frame.f_code
        is_imported = code.co_name == "<module>" and module != "__main__"
        if module in COMPILER_MODULES or (is_imported and not is_user_file(code.co_filename)):
            return True
    return False
