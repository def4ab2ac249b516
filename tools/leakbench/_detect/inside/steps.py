"""Steps in an unchanged program.

Optimizers' steps and rounds of forward calls each feed a monitor for the whole job, and so do a
worker's batches. Whenever none comes, a timer feeds another, for that phase alone: once steps
are back, their own monitor sees whatever the phase has kept.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from ..._base.harmless import collector_paused, suppress
from ..._base.units import BATCH, FORWARD_CALL, MIB, STEP, TICK, Unit
from ..._base.unpatched import time
from ..._holders import paths, tracing
from ..._holders.bookkeeper import ALONE, Sharing
from ..._holders.moments import MainThreadCall, is_recording
from ..._judge.decision import Verdict
from ..._judge.ledger import Ending
from ..._judge.limits import HELD_BYTES
from ..._meters import heap
from ..._meters.table import DEVICE_METERS
from ..._records.scalars import ScalarLog
from ..endings import is_out_of_memory
from ..lines import OneCall
from ..monitor import Monitor
from ..result import Result
from ..sampler import JobMeters
from ..session import (
    STEP_WAIT_SECONDS,
    News,
    Session,
    WatchedJob,
    job_roots,
    roots_at_any_moment,
    with_holdings,
)
from .handover import Handover
from .main_thread import MainThread
from .pacing import Sleep, StatementPacer
from .phases import Phase, of_phases
from .program import Program, process_name
from .rounds import Rounds

_SLOW_TICK_SECONDS = 0.1  # there may be dozens of processes, so one without work wakes seldom
_SILENCE_SECONDS = 0.5  # without a step, before the timer takes over; more if steps are slow
# Loading a data set grows steadily too, so the timer is slow to search and slower to warn.
_SEARCH_AFTER = round(1.5 / TICK.per_step)
_SEARCH_BYTES = 32 * MIB
_WARN_AFTER = round(120 / TICK.per_step)
_IN_USE = ("heap", *DEVICE_METERS)
_LINES_AT_STEP = 3  # past the first step's set-up, and long before the steps that are judged
# Python's objects with torch imported come to half of this. A server's worker may copy so much.
_SMALL_HEAP = 128 * MIB

_NOTES = {
    BATCH: "",
    STEP: "Steps were counted by optimizer.step().",
    FORWARD_CALL: "No optimizer stepped, as in validation, so forward calls are counted.",
    TICK: "No optimizer or module was called, so growth is given by the second.",
}
_MORE_TASKS = "Give this worker more tasks: a leak outlasts a task, and its variables do not."
_MOST_INTERLUDES = 3


@dataclass(frozen=True)
class Place:
    """Where in the job a process is."""

    program: Program
    is_fork: bool
    unread: Collection[str]  # the meters that it must not read


@dataclass
class _Clock:
    monitor: Monitor
    is_sparing: bool  # its search allows for a fork
    first: float  # the times of its first and its latest step
    last: float


class StepCounter:
    """One process's. It keeps the command supplied with a result that holds if it dies now."""

    def __init__(
        self,
        job: WatchedJob,
        place: Place,
        handover: Handover,
        scalar_log: ScalarLog | None = None,
        lines: str | None = None,
    ) -> None:
        self.session = Session(scalar_log, handover.say)
        self.has_forked = False
        self._job = job
        self._place = place
        self._handover = handover
        self._one_call = OneCall(lines) if lines else None
        self._sleep = Sleep() if place.is_fork else None
        self._pacer = StatementPacer()
        self._main_thread = MainThread()
        self._on_main_thread = MainThreadCall(self._catch_up)
        self._rounds = Rounds()
        self._clocks: dict[Unit, _Clock] = {}
        self._meters: JobMeters | None = None
        self._uncounted: Counter[Unit] = Counter()  # steps that came while another thread worked
        self._interludes: list[Phase] = []  # the timer's that gained most, before steps came
        self._local_names: set[str] = set()  # among the timer's roots
        self._makes_batches = False
        self._has_ended = False
        self._stepped_at = 0.0
        self._timer_from = self._timed_to = time.monotonic()

    def optimizer_stepped(self, optimizer: object) -> None:
        self._count(STEP, self._rounds.after_step(optimizer))

    def model_called(self, model: object) -> None:
        if not self._makes_batches:  # in a worker it is a transform
            self._count(FORWARD_CALL, self._rounds.before_call(model))

    def batch_fetched(self) -> None:
        self._makes_batches = True
        if self._sleep:
            self.session.guarded(self._batch_in_sleep, STEP_WAIT_SECONDS)
        self._count(BATCH, 0 if self._sleep else 1)

    def _batch_in_sleep(self) -> None:
        if self._sleep and self._sleep.ends_at_batch():
            self._sleep = None
        elif self._sleep and self._sleep.has_just_set_up:
            self._state()  # or, from outside, what the first batch took would be unexplained

    def _count(self, unit: Unit, count: int) -> None:
        if not count:
            return
        clock = self._clocks.get(unit)
        if clock and count == 1 and TICK not in self._clocks and clock.monitor.skip():
            clock.last = time.monotonic()
            self._put_off_timer(clock.last)
        elif not is_recording():
            was_done = self.session.guarded(lambda: self._step(unit, count), STEP_WAIT_SECONDS)
            self._uncounted[unit] += 0 if was_done else count

    def _step(self, unit: Unit, count: int) -> None:
        now = time.monotonic()
        self._sleep = None
        self._stop_timer()
        self._meters = self._meters or self._job.meters(self._place.unread)
        monitor = self._advance(unit, now, self._meters)
        count += self._uncounted.pop(unit, 0)
        self._pass_on(monitor, self.session.step(monitor, count, logs=monitor is self._logged()))
        if monitor.steps >= _LINES_AT_STEP and self._one_call:
            self._one_call.arm(self._meters)
        self._put_off_timer(now)

    def _put_off_timer(self, now: float) -> None:
        gap = now - (self._stepped_at or now)
        self._stepped_at = time.monotonic()
        # One long gap, such as a checkpoint's, must not keep the timer off for as long again.
        self._timer_from = self._stepped_at + min(max(_SILENCE_SECONDS, 2 * gap), 30)

    def _advance(self, unit: Unit, now: float, meters: JobMeters | None) -> Monitor:
        if unit not in self._clocks:
            sharing = self._sharing()
            monitor = self._job.monitor(
                meters or self._job.meters(self._place.unread),
                partial(roots_at_any_moment, self._local_names) if unit is TICK else job_roots,
                unit,
                is_main=unit is not BATCH,
                sharing=sharing,
            )
            monitor.notes += filter(None, [_NOTES[unit]])
            self._clocks[unit] = _Clock(monitor, sharing.is_shared, now, now)
        self._clocks[unit].last = now
        return self._clocks[unit].monitor

    def _sharing(self) -> Sharing:
        """Return how a new search must spare the objects that this process shares."""
        is_fork = self._place.is_fork
        if not ((is_fork or self.has_forked) and heap.can_read_python_bytes()):
            return ALONE
        size = heap.python_bytes()
        is_dear = self._makes_batches or size > _SMALL_HEAP
        return Sharing(is_shared=True, search_from=size if is_fork else 0) if is_dear else ALONE

    def _in_order(self) -> list[_Clock]:
        return [self._clocks[unit] for unit in _NOTES if unit in self._clocks]

    def _logged(self) -> Monitor | None:
        """TensorBoard has one axis of steps."""
        return next((clock.monitor for clock in self._in_order()), None)

    # The timer.

    @property
    def tick_seconds(self) -> float:
        """How long the watcher's thread sleeps before it next calls `tick`."""
        is_timed = not (self._sleep or self._makes_batches) and time.monotonic() >= self._timer_from
        is_busy = not self._place.program.is_worker or self._grows_fast()
        return TICK.per_step if is_timed and is_busy else _SLOW_TICK_SECONDS

    def tick(self) -> None:
        """Count the time that has passed without a step. Only the watcher's thread calls this."""
        now = time.monotonic()
        if now - self._stepped_at < _SLOW_TICK_SECONDS or (self._sleep and self._makes_batches):
            return
        with suppress(OSError):  # no descriptor is free to read with
            if self._sleep and not self._sleep.is_over():
                return
            self._sleep = None
            with collector_paused():  # or the job's finalizers could run on this thread
                self._tick(now)
        if (timer := self._clocks.get(TICK)) and timer.monitor.needs_the_job:
            self._on_main_thread.ask()

    def _tick(self, now: float) -> None:
        # However slow a forward or backward pass is, what it takes is one step's memory.
        is_recent = now - self._stepped_at < _WARN_AFTER * TICK.per_step
        if is_recent and self._main_thread.is_inside_a_step():
            self._timed_to = now
            return
        self._timed_to = max(self._timed_to, self._timer_from)
        count = int((now - self._timed_to) / TICK.per_step)
        if count > 0 and not self._makes_batches:
            self.session.guarded(partial(self._count_time, count))
        has_new_steps = self._stepped_at > self._pacer.stated_at and not self._makes_batches
        if self._pacer.is_due_in_pause(has_new_steps, self._handover.peak_bytes):
            self.session.guarded(self._state)

    def _is_waiting(self) -> bool:
        """A worker that has no task has not stopped leaking. Its time counts once it goes on."""
        timer = self._clocks.get(TICK)
        if not (timer and self._place.program.is_worker):
            return False
        return self._main_thread.has_rested(timer.monitor.sampler.meters.read_quickly())

    def _count_time(self, count: int) -> None:
        now = time.monotonic()
        if now < self._timer_from or self._is_waiting():  # a step came while this thread waited
            return
        self._timed_to += count * TICK.per_step
        if self._must_start_sparing():
            self._stop_timer()
        timer = self._clocks.get(TICK)
        if not self._main_thread.is_setting_up():
            self._advance(TICK, now, None)
            self._step_timer(count if timer else 1)
        elif timer and timer.monitor.steps < _SEARCH_AFTER:  # all of it was set-up
            self._stop_timer()

    def _must_start_sparing(self) -> bool:
        """Return True if the timer began before a large data set was loaded, and workers forked."""
        timer = self._clocks.get(TICK)
        if not (timer and self.has_forked) or timer.is_sparing:
            return False
        return timer.monitor.sampler.meters.python_bytes > _SMALL_HEAP

    def _catch_up(self) -> None:
        """The timer's thread only reads meters. The main thread searches and traces for it."""
        self.session.guarded(self._search_for_timer, STEP_WAIT_SECONDS)

    def _search_for_timer(self) -> None:
        started = time.monotonic()
        self._step_timer(0)
        if time.monotonic() - started > 2 * TICK.per_step:  # the job stood still meanwhile
            self._timer_from = max(self._timer_from, time.monotonic())

    def _grows_fast(self) -> bool:
        timer = self._clocks.get(TICK)
        return bool(timer and max(map(timer.monitor.sampler.rise, _IN_USE)) >= _SEARCH_BYTES)

    def _step_timer(self, count: int) -> None:
        if timer := self._clocks.get(TICK):
            monitor = timer.monitor
            # A fork is timed only once it has woken, by which time it has lasted or gained.
            has_lasted = self._place.is_fork or monitor.steps >= _SEARCH_AFTER or self._grows_fast()
            logs = has_lasted and monitor is self._logged()
            news = self.session.step(
                monitor, count, logs=logs, searches=has_lasted, warns_from=_WARN_AFTER
            )
            self._pass_on(monitor, news)

    def _stop_timer(self) -> None:
        if timer := self._clocks.pop(TICK, None):
            monitor = timer.monitor
            self.session.forget(monitor)
            monitor.search.traced.stop()
            was_searched = bool(monitor.search.keeper.books["snapshots"])
            if was_searched and max(map(monitor.sampler.rise, _IN_USE)) >= HELD_BYTES:
                result = monitor.result(monitor.decide("finished", is_interlude=True))
                self._interludes.append(Phase(result, timer.first, timer.last))
                self._interludes.sort(key=lambda phase: -phase.result.most_gained)
                del self._interludes[_MOST_INTERLUDES:]

    # Results.

    def introduce(self) -> None:
        """Make a first statement. That also does what only a first record does, before any step."""
        self.session.guarded(self._state)

    def _pass_on(self, monitor: Monitor, news: News | None) -> None:
        if news and news.warning:
            with monitor.sampler.meters.exclude_own_memory():
                self._handover.add_warning(news.warning, news.heading)
        if self._pacer.is_due_at_step(monitor, news):
            self._state()

    def _state(self, ending: Ending | None = None, error: BaseException | None = None) -> None:
        """Hand over the result. Without an `ending`, it is the one for a process that is killed."""
        if self._has_ended and not ending:  # the timer has come between the last one and the stop
            return
        self._has_ended = ending is not None
        started = time.thread_time()
        phases = [self._phase(clock, ending) for clock in self._in_order()]
        result = Result(Verdict.INCONCLUSIVE, "the program took no step", 0)
        began = time.monotonic()
        if phases:
            result, began = of_phases([*phases, *self._interludes])
        if result.ending != "running":
            result = replace(result, ending=ending or "signal")
        result = self._one_call.add_to(result) if self._one_call else result
        result = with_holdings(result, error) if error else result
        notes = [*result.notes, *self.session.notes]
        place = self._place
        name = "" if place.program.is_worker else self._job.name
        process = process_name(place.program, is_fork=place.is_fork)
        self._handover.state(
            replace(result, name=name, origin="watch", notes=notes),
            self._job.file,
            name="a DataLoader worker" if self._makes_batches else process,
            began=began,
            is_final=ending is not None,
        )
        self._pacer.spend(time.thread_time() - started)

    def _phase(self, clock: _Clock, ending: Ending | None) -> Phase:
        monitor = clock.monitor
        if ending:
            return Phase(monitor.conclude(ending, is_over=True), clock.first, clock.last)
        # A worker is killed once its last task has returned, which frees that task's variables.
        result = monitor.conclude("signal", is_over=False)
        if self._place.program.is_worker and monitor.unit is TICK and self._is_in_locals(result):
            result = monitor.conclude("running", is_over=False)
            result = replace(result, next=_MORE_TASKS if result.next else "")
        return Phase(result, clock.first, clock.last)

    def _is_in_locals(self, result: Result) -> bool:
        """Return True if the timer's holders gain, and only those that a function's end frees."""
        holders = self._clocks[TICK].monitor.search.keeper.holders
        found = result.measured.decision.findings.holders if result.measured else ()
        roots = {
            paths.display(paths.root_of(holders[each.number].owner))
            for each in found
            if each.state == "gaining" and each.peak >= HELD_BYTES
        }
        return bool(roots) and roots <= self._local_names

    def close(self, error: BaseException | None) -> None:
        """Make the last statement. `error` is the one that ends the process, if any does."""
        if error and is_out_of_memory(error):
            self.session.guarded(lambda: self._state("out_of_memory"))  # the search may die too
            self.session.after_out_of_memory(lambda: self._state("out_of_memory", error))
        else:
            self.session.guarded(lambda: self._end(error))
        self.stop()

    def _end(self, error: BaseException | None) -> None:
        if not self._sleep or self._sleep.has_gained():
            self._state(_ending_of(error))

    def stop(self) -> None:
        def stop() -> None:
            tracing.stop_all()
            self.session.close(self._logged())
            self._clocks.clear()

        self.session.guarded(stop)


def _ending_of(error: BaseException | None) -> Ending:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return "finished"
    return "signal" if isinstance(error, KeyboardInterrupt) else "error"
