"""One loop, from its steps to a result."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._base.harmless import collector_runs, reraise_if_from_handler
from .._base.units import STEP, Unit
from .._base.unpatched import time
from .._holders.bookkeeper import ALONE, Bookkeeper, Job, Roots, Sharing
from .._holders.moments import is_safe
from .._holders.schedule import Schedule
from .._holders.search import Search
from .._judge.decision import Decision, Verdict, judge
from .._judge.ledger import Ending, Terms, ledger_of
from .._judge.limits import ALIKE, CLEAN_STEPS, LEAK_STEPS, Limits
from .._judge.process import (
    before_exit,
    clean_steps,
    leak_steps,
    process_terms,
    recorder_allowance,
    resident_rise,
)
from .._judge.trends import Traces
from .._meters.table import METERS, Readings, by_resource
from .._meters.trace import Pace
from .._records.privacy import scrub
from .garbage import Collections
from .result import Result, scrubbed
from .result_data import Measured
from .sampler import JobMeters, Sampler


@dataclass(frozen=True)
class LoopOptions:
    """How one loop is judged and searched."""

    allow: float
    unit: Unit = STEP
    ignore: Sequence[str] = ()
    log_bytes: float = 0  # what a log of plain numbers may gain a step
    least_steps: int = 0  # before any verdict
    # False for the loops of many workers. A search there copies the pages that they inherited.
    is_main: bool = True
    sharing: Sharing = ALONE
    is_check: bool = False  # we run the steps, so may collect even where the collector is off


class Monitor:
    def __init__(self, meters: JobMeters, pace: Pace, roots: Roots, options: LoopOptions) -> None:
        self.sampler = Sampler(meters, pace)
        self.collections = Collections(meters)
        job = Job(
            roots=roots,
            collect=_Collector(self.sampler, self.collections),
            exclude=meters.exclude_own_memory,
            unit=options.unit,
            ignore=options.ignore,
            log_bytes=options.log_bytes,
            sharing=options.sharing,
        )
        self.search = Search(job)
        self.unit = options.unit
        self.notes: list[str] = []
        self.has_new_line = False  # from tracing
        self._failure = ""
        self._has_no_books = False  # a snapshot failed, so the verdict rests on the meters alone
        self._job = job
        self._options = options
        self._schedule = Schedule()
        self._is_due = False
        self._search_is_waiting = False  # it fell due at a moment that was not safe
        self._resumed_at = self._step_seconds = 0.0  # the second is of all steps but the first
        self._small_objects = (0, 0)  # a step, and the bytes of Python's small objects then
        self._python_share = 0.0  # of the growth, since the snapshot before

    @property
    def steps(self) -> int:
        return self.sampler.step

    def skip(self) -> bool:
        """Count a step if that is all there is to do, in a tenth of the time that `step` takes."""
        step = self.steps + 1
        if step >= self._schedule.next_step or not self.sampler.is_idle(step) or self.needs_the_job:
            return False
        self.sampler.step = step
        return True

    def step(self, count: int = 1) -> bool:
        """Call after each step. Says whether the meters were read."""
        if self.steps:
            self._step_seconds += time.perf_counter() - self._resumed_at
        self.sampler.step += count
        traced = self.search.traced
        if traced.is_due(self.steps) and is_safe():
            before = self._tracing_state(self.steps - count)
            self._attempt(lambda: traced.resume(self.steps))
            self.has_new_line |= self._tracing_state(self.steps) != before
        was_read = self.sampler.sample(self.steps, force=self.steps >= self._schedule.next_step)
        if was_read and self._schedule.is_due(self.steps, self.sampler.latest):
            self._is_due = True
        self._resumed_at = time.perf_counter()
        return was_read

    def _tracing_state(self, step: int) -> object:
        search = self.search
        return (
            search.traced.has_just_begun(step),
            search.traced.is_planned,
            search.observer.lines_found,
        )

    @property
    def needs_the_job(self) -> bool:
        """Whether there is work that only a thread of the job's can do."""
        return self._search_is_waiting or self.search.traced.is_due(self.steps)

    @property
    def is_due(self) -> bool:
        return self._is_due or (self._search_is_waiting and is_safe())

    def look(self, *, search: bool = True, hurry: bool = False) -> Decision:
        """Take the snapshot that is due, judge the loop as it runs, and plan the tracing."""
        self.sampler.sample(self.steps, force=True)
        if self._is_due:
            self._is_due = False
            self._schedule.advance(self.steps, self.sampler.latest)
        search = search and not self._has_no_books and self._may_search()
        self._search_is_waiting = search and not is_safe()
        search = search and not self._search_is_waiting
        if search and not self._attempt(lambda: self._take_snapshot(hurry)):
            self.search = Search(self._job)  # its books may be half written
            self._has_no_books = True
        decision = self.decide()
        if search and not self._failure:
            self._attempt(lambda: self._follow_up(decision))
        self._resumed_at = time.perf_counter()
        return decision

    def _may_search(self) -> bool:
        """Return True in a main loop, and in a worker's once a meter stays above its old top."""
        if self._options.is_main or self.search.keeper.books["snapshots"]:
            return True
        traces = self._traces()
        for meter, limit in process_terms(self.steps, traces, self._options.allow)[
            "limits"
        ].items():
            values = traces[meter]["values"]
            half = max(len(values) // ALIKE, 1)
            rise = min(values[half + half // ALIKE :] or values) - max(values[:half])
            if rise > Limits(*limit).noise and METERS[meter].can_be_held:
                return True
        return False

    def _take_snapshot(self, hurry: bool) -> None:
        traces = self._traces()
        limits = process_terms(self.steps, traces, self._options.allow)["limits"]
        self.search.keeper.take(self.steps, traces, limits, hurry=hurry)

    def _follow_up(self, decision: Decision) -> None:
        """Learn more of what was found: whether it is garbage, or small objects, and its lines."""
        seen = decision.findings
        shown = seen.shown
        if not shown.rising and self._options.is_main and self.unit.per_step == 1:
            self.collections.sample(shown.meter)
        self.collections.name_the_cycle(self.steps)
        may_collect = self._options.is_check and not collector_runs()
        if may_collect and self.search.keeper.has_searched_process:
            self.collections.ask(shown.meter, shown.growth.gained)
        steps = self.steps - self._small_objects[0]
        size = self.sampler.meters.python_bytes
        if steps and shown.meter == "heap" and shown.bytes_per_step:
            self._python_share = (size - self._small_objects[1]) / steps / shown.bytes_per_step
        self._small_objects = self.steps, size
        self.search.seek_lines(self.steps, seen, self._python_share)

    def _attempt(self, action: Callable[[], object]) -> bool:
        """Return False if it failed. Nothing is traced after that, and the verdict stands."""
        try:
            action()
        except Exception as error:
            reraise_if_from_handler(error)
            self.search.traced.stop()
            self._failure = f"The search failed with {type(error).__name__}; the logger has more."
            log_failure()
            return False
        return True

    def _traces(self) -> Traces:
        traces = self.sampler.traces()
        return {
            name: before_exit(trace) if METERS[name].in_workers else trace
            for name, trace in traces.items()
        }

    def decide(
        self,
        ending: Ending = "running",
        *,
        level_steps: int | None = None,
        keeper: Bookkeeper | None = None,
        is_interlude: bool = False,
    ) -> Decision:
        """Judge the loop as it stands. A `keeper` has one more snapshot, from after the loop."""
        traces = self._traces()
        terms = self._terms(traces, ending)
        terms["is_interlude"] = is_interlude
        if level_steps is not None:
            terms["clean_steps"] = level_steps
        return judge(ledger_of(terms, self.search.books(keeper)), traces, ending)

    def _terms(self, traces: Traces, ending: Ending) -> Terms:
        options = self._options
        sampler = self.sampler
        terms = process_terms(self.steps, traces, options.allow)
        terms["unit"] = self.unit
        terms["leak_steps"] = LEAK_STEPS if options.is_check else leak_steps(ending)
        terms["clean_steps"] = CLEAN_STEPS if options.is_check else clean_steps(ending)
        # Less than this is not searched for in libraries, so it may be a cache of theirs.
        terms["set_up_bytes"] = max(terms["set_up_bytes"], options.sharing.search_from)
        terms["least_steps"] = options.least_steps
        terms["collections"] = self.collections.made.copy()
        terms["garbage_at_most"] = self.collections.too_much
        terms["garbage_is_young"] = self.collections.is_young
        terms["blind"] = list(sampler.meters.blind)
        gains = {meter: sampler.rise(meter) for meter in terms["limits"]}
        for resource in by_resource(gains):
            if (left := sampler.meters.headroom.left(resource, gains, of_late=True)) is not None:
                terms["room"][resource.name] = left
        return terms

    def conclude(self, ending: Ending, *, is_over: bool) -> Result:
        """Return the result so far. If the loop `is_over`, it rests on one more snapshot.

        No reading joins the traces: the loop's variables may be gone, or a failed step's alive.
        """
        late: list[Bookkeeper] = []
        if is_safe():
            self._attempt(lambda: self.search.traced.resume(self.steps))
        decision = self.decide(ending)
        if is_over and decision.findings.has_growth and is_safe():
            keeper = self.search.keeper
            freed = self._freed_since_the_loop()
            with self.sampler.meters.exclude_own_memory():
                self._attempt(lambda: late.append(keeper.after_the_loop(self.steps, freed)))
        if not late:
            return self.result(decision)
        result = self.result(self.decide(ending, keeper=late[0]), keeper=late[0])
        with self.sampler.meters.exclude_own_memory():
            late.clear()
        return result

    def _freed_since_the_loop(self) -> int:
        """Return the most that a meter has fallen since the last step, or the last snapshot."""
        now = self.sampler.meters.read_afresh()
        snapshots = self.search.keeper.books["snapshots"][-1:]
        return max(
            readings[meter] - now[meter]
            for readings in (self.sampler.latest, *(each["readings"] for each in snapshots))
            for meter in readings.keys() & now.keys()
            if METERS[meter].is_judged and not METERS[meter].is_count
        )

    def is_explained(self, decision: Decision) -> bool:
        """Return True once the search has said all that it can."""
        seen = decision.findings
        if self._failure or not seen.shown.can_be_held:
            return True
        is_searched = self.search.keeper.has_searched_process or self.search.explain(seen).is_named
        return is_searched and not self.search.traced.is_planned

    def _most_gained(self, decision: Decision) -> int:
        """Pages and caches also move in a healthy loop, so they count only while they rise."""
        gains = {
            name: highest - self.sampler.baseline[name]
            for name, highest in self.sampler.highest.items()
            if METERS[name].is_in_use or name in decision.findings.shown.shares
        }
        return round(max(by_resource(gains).values(), default=0))

    def result(
        self,
        decision: Decision,
        stopped: str = "",
        notes: Sequence[str] = (),
        *,
        keeper: Bookkeeper | None = None,
        next: str = "",
    ) -> Result:
        """`stopped` says why there are no more steps, and matters only without a verdict."""
        seen = decision.findings
        shown = seen.shown
        sampler = self.sampler
        keeper = keeper or self.search.keeper
        found = self.search.explain(seen, keeper)
        is_open = decision.verdict is Verdict.INCONCLUSIVE
        rises = decision.verdict is Verdict.LEAK or seen.has_growth
        outlook = sampler.meters.headroom.outlook(shown.growing) if rises else None
        step_seconds = self._step_seconds / max(self.steps - 1, 1)
        smallest = seen.smallest_leak
        traces = self._traces()
        search_notes = filter(None, [self._failure, *self.search.notes])
        searched = "process" if keeper.has_searched_process else "names"
        result = Result(
            verdict=decision.verdict,
            reason=f"{stopped}; {decision.reason}" if is_open and stopped else decision.reason,
            next=next or decision.next,
            steps=self.steps,
            meter=shown.meter,
            bytes_per_step=shown.growth.per_step,
            smallest_leak=smallest and smallest[0],
            holders=found.holders,
            harmless=found.harmless,
            kept_at=found.kept_at,
            collectable_bytes=self.collections.freed,
            steps_left=outlook.steps if outlook else None,
            seconds_left=outlook.steps * step_seconds if outlook else None,
            notes=[*self.notes, *sampler.meters.notes, *search_notes, *notes],
            most_gained=self._most_gained(decision),
            ending=seen.ending,
            measured=Measured(
                decision=decision,
                unit=self.unit,
                backend=sampler.meters.backend,
                traces=traces,
                baseline=dict(sampler.baseline),
                latest=dict(sampler.latest),
                highest=dict(sampler.highest),
                searched=searched if rises and seen.ledger["snapshots"][1:] else "",  # type: ignore[arg-type]
                explained=found.is_named,
                rest=found.rest,
                package=self.search.observer.package,
                is_python=self._python_share > 1 / ALIKE,
                has_garbage=self.collections.has_garbage,
                cycle=self.collections.cycle,
                is_collectable=self.collections.frees_much,
                was_collected=self.collections.freed is not None,
                collector_runs=collector_runs(),
                runs_out=outlook.resource.value if outlook else "",
                resident_rise=resident_rise(seen, traces),
                recorder_allowance=recorder_allowance(traces),
            ),
        )
        return scrubbed(result)


@dataclass(frozen=True)
class _Collector:
    """Not a method of the monitor, which would then be garbage itself when its loop is over."""

    sampler: Sampler
    collections: Collections

    def __call__(self, step: int, meter: str, gained: float) -> Readings:
        self.collections.collect(step, meter, gained)
        self.sampler.read_again()
        return self.sampler.latest


def log_failure() -> None:
    """Call in an `except`. The log gets text, since a traceback would keep the job's objects."""
    import logging  # which adds an exit handler, so it must not come before the job's own imports

    logger = logging.getLogger("leakbench")
    if not logger.handlers:  # or Python would print it, though the report mentions it
        logger.addHandler(logging.NullHandler())
    logger.warning("leakbench failed:\n%s", scrub(traceback.format_exc()))
