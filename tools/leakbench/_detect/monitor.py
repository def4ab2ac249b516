"""One loop, from its steps to a result."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._base.harmless import collector_runs
from .._holders.moments import is_safe
from .._judge import limits
from .._judge.decision import Decision, decide, unexplained_rate
from .._judge.evidence import Ending, Evidence
from .._judge.growth import Growth
from .._judge.process import climbs, judge_process, recorder_allowance, resident_rise
from .._judge.trends import Trends, Verdict
from .._meters.table import METERS, by_resource
from .._meters.trace import Pace
from .result import Result, scrubbed
from .result_data import Measured
from .sampler import JobMeters, Roots, Sampler
from .search import LoopOptions, Search


class Monitor:
    def __init__(self, meters: JobMeters, pace: Pace, roots: Roots, options: LoopOptions) -> None:
        self.sampler = Sampler(meters, pace)
        self.search = Search(self.sampler, roots, options)
        self.unit = options.unit
        self.notes: list[str] = []
        self.has_new_line = False  # from tracing
        self._allow, self._epoch = options.allow, options.epoch
        self._resumed_at = self._step_seconds = 0.0  # the second is of all steps but the first
        self._judge_at = limits.JUDGED_AT[0]
        self._search_is_waiting = False  # it fell due at a moment that was not safe
        self._climbs_since = 0
        self._judged: tuple[int, Trends] | None = None
        self._rates: dict[str, float] = {}
        self._leak: Decision | None = None  # once confirmed

    @property
    def steps(self) -> int:
        return self.sampler.step

    def skip(self) -> bool:
        """Count a step if that is all there is to do, in a tenth of the time that `step` takes."""
        step = self.steps + 1
        if step >= self._judge_at or not self.sampler.is_idle(step) or self.needs_the_job:
            return False
        self.sampler.step = step
        return True

    def step(self, count: int = 1) -> bool:
        """Call after each step. Says whether the meters were read."""
        if self.steps:
            self._step_seconds += time.perf_counter() - self._resumed_at
        self.sampler.step += count
        if self.search.traced.is_due(self.steps) and is_safe():
            before = self._traced(self.steps - count)
            self.search.trace(self.steps)
            self.has_new_line |= self._traced(self.steps) != before
        was_read = self.sampler.sample(self.steps, force=self.steps >= self._judge_at)
        if was_read and (self._has_begun_to_climb() or self.search.is_at_trough(self.steps)):
            self._judge_at = self.steps
        self._resumed_at = time.perf_counter()
        return was_read

    def _traced(self, step: int) -> object:
        search = self.search
        return search.awaits_line(step), search.observer.lines_found, search.is_done

    @property
    def needs_the_job(self) -> bool:
        """Whether there is work that only a thread of the job's can do."""
        return self._search_is_waiting or self.search.traced.is_due(self.steps)

    @property
    def is_due(self) -> bool:
        return self.steps >= self._judge_at or (self._search_is_waiting and is_safe())

    def judge(self, *, search: bool = True, hurry: bool = False) -> Decision:
        """Judge the traces and, while they rise, take the search further."""
        self.sampler.sample(self.steps, force=True)
        later = (step for step in limits.JUDGED_AT if step > self.steps)
        self._judge_at = next(later, round(self.steps * limits.JUDGED_APART))
        self._search_is_waiting = search and not is_safe()
        if search and not self._search_is_waiting:
            self.search.go_on(self.steps, self._trends(), hurry=hurry)
        self._rates = self._trends().rising | self._rates | self._trends().growing
        decision = self.confirmed(self.decide())
        if self._climbs_since and not decision.provisional and not decision.is_expected:
            soon = self.steps + max(2, (self.steps - self._climbs_since) // 4)
            self._judge_at = min(self._judge_at, soon)
        if decision.trends.growing and self.search.is_marked(since=self.steps):
            self._judge_at = min(self._judge_at, self.steps + max(2, self.steps // 4))
        self._resumed_at = time.perf_counter()
        return decision

    def _has_begun_to_climb(self) -> bool:
        lasted = max((climb.lasted for climb in self._climbs().values()), default=0)
        is_new = bool(lasted) and not self._climbs_since
        self._climbs_since = max(self.steps - lasted, 1) if lasted else 0
        return is_new

    def _climbs(self, *, has_failed: bool = False) -> dict[str, Growth]:
        """Growth in the last few readings, which cannot wait for the whole trace."""
        recent = {name: self.sampler.recent(name) for name in self.sampler.latest}
        known: Mapping[str, Growth] = self._judged[1].growths if self._judged else {}
        found = {}
        for name, climb in climbs(recent, has_failed=has_failed).items():
            since = self._climbs_since or self.steps
            climb = replace(climb, lasted=max(climb.lasted, self.steps - since))
            in_a_cycle = (
                name in known and climb.gained <= limits.ABOVE_A_CYCLE * known[name].cycle.height
            )
            if (climb.per_step or 0) > self._allow and (has_failed or not in_a_cycle):
                found[name] = climb
        return found

    def _trends(self, *, has_failed: bool = False) -> Trends:
        if self._judged is None or self._judged[0] != self.steps:
            traces = self.sampler.traces()
            self._judged = self.steps, judge_process(traces, self._allow, self._epoch)
        trends = self._judged[1]
        for meter, climb in self._climbs(has_failed=has_failed).items():
            so_far = trends.growing.get(meter, 0)
            if meter in trends.limits and so_far < (climb.per_step or 0) / limits.ONE_JUMP:
                trends = trends.with_growth(meter, climb)
        return trends

    def decide(
        self, ending: Ending = "running", *, least_steps: int = 0, is_over: bool = False
    ) -> Decision:
        """`least_steps` is what either verdict takes, beyond the judge's own needs."""
        has_failed, sampler = ending == "out_of_memory", self.sampler
        trends = self.search.pages.left_out(self._trends(has_failed=has_failed))
        self.search.history.leave_out_cycle(trends.growth)
        outlook = sampler.meters.headroom.outlook(trends.growing)
        leak_steps = limits.RUNNING_LEAK_STEPS if ending == "running" else limits.LEAK_STEPS
        steep = [
            growth
            for growth in self._climbs(has_failed=has_failed).values()
            if growth.rule == "is_steep"
        ]
        evidence = Evidence(
            self.steps,
            ending,
            leak_steps=max(leak_steps, least_steps),
            clean_steps=max(0 if ending == "finished" else limits.CLEAN_STEPS, least_steps),
            cause=self.search.history.cause(self.steps),
            garbage=self.search.collections.garbage,
            steps_left=outlook.steps if outlook else math.inf,
            steep_steps=max((climb.lasted for climb in steep), default=0),
            set_up_bytes=limits.RECORDER_SET_UP if "collectives" in sampler.latest else 0,
            was_straight=self.search.was_straight,
            in_use=sampler.latest,
            blind=sampler.meters.blind,
            earlier_rates=self._rates,
            is_over=is_over,
            unit=self.unit,
        )
        return decide(trends, evidence)

    def confirmed(self, decision: Decision) -> Decision:
        """A leak stands until it is seen to stop, however poor the later readings are."""
        if decision.verdict is not Verdict.INCONCLUSIVE:
            self._leak = decision if decision.verdict is Verdict.LEAK else None
        return self._leak or decision

    def conclude(self, ending: Ending, *, lasts_the_job: bool = True) -> Result:
        """The result after the last step. More steps may follow.

        No reading is taken now: the loop's variables may be gone, or a failed step's still alive.
        Unless the loop `lasts_the_job`, what its function has freed by returning was given back.
        """
        search = self.search
        if search.traced.is_due(self.steps) and is_safe():
            search.trace(self.steps)
        has_holder = search.comparison and (
            search.comparison.holders or search.comparison.covers_process
        )
        if ending != "running" and not has_holder and search.is_marked() and is_safe():
            search.compare_at_end(self.steps, self._trends())
            if search.comparison and not search.comparison.holders:
                search.discard()  # they may be gone, which is not the same as native
        if ending == "finished" and is_safe():
            search.check_if_emptied(self.steps, lasts_the_job=lasts_the_job)
        search.history.note_end_of_task(self.steps)
        decision = self.decide(ending, is_over=ending != "running")
        is_open = decision.verdict is Verdict.INCONCLUSIVE
        return self.result(self._leak if is_open and self._leak else decision, ending=ending)

    def is_explained(self) -> bool:
        """Whether the search has said all that it can."""
        is_elsewhere = self._judged is not None and METERS[self._judged[1].meter].in_workers
        return self.search.is_done or is_elsewhere

    def _most_gained(self, trends: Trends) -> int:
        """Pages and caches also move in a healthy loop, so they count only while they rise."""
        gains = {
            name: highest - self.sampler.baseline[name]
            for name, highest in self.sampler.highest.items()
            if METERS[name].is_in_use or name in trends.shares
        }
        return round(max(by_resource(gains).values(), default=0))

    def result(
        self,
        decision: Decision,
        stopped: str = "",
        notes: Sequence[str] = (),
        ending: Ending = "running",
    ) -> Result:
        """`stopped` says why there are no more steps, and matters only without a verdict."""
        trends, sampler, search = decision.trends, self.sampler, self.search
        is_open = decision.verdict is Verdict.INCONCLUSIVE
        rises = decision.verdict is Verdict.LEAK or (trends.rising and not decision.is_expected)
        found, cause = search.comparison if rises else None, search.history.cause(self.steps)
        outlook = sampler.meters.headroom.outlook(trends.growing) if rises else None
        step_seconds, smallest = (
            self._step_seconds / max(self.steps - 1, 1),
            trends.growth.smallest,
        )
        if decision.is_expected and cause:  # a leak could hide in what the search cannot measure
            smallest = max(smallest or 0, unexplained_rate(trends, cause, self.unit))
        traces = sampler.traces()
        result = Result(
            verdict=decision.verdict,
            reason=f"{stopped}; {decision.reason}" if is_open and stopped else decision.reason,
            steps=self.steps,
            meter=trends.meter,
            bytes_per_step=trends.growth.per_step,
            smallest_leak=smallest,
            holders=search.history.holders(trends.bytes_per_step) if found else [],
            harmless=search.history.harmless(has_ended=not (rises or trends.rising)),
            kept_at=search.observer.unheld_lines if found and cause and not cause.is_named else (),
            collectable_bytes=search.collections.freed,
            steps_left=outlook.steps if outlook else None,
            seconds_left=outlook.steps * step_seconds if outlook else None,
            notes=[*self.notes, *sampler.meters.notes, *search.notes, *notes],
            most_gained=self._most_gained(trends),
            ending=ending,
            measured=Measured(
                decision=decision,
                unit=self.unit,
                backend=sampler.meters.backend,
                traces=traces,
                baseline=dict(sampler.baseline),
                latest=dict(sampler.latest),
                highest=dict(sampler.highest),
                searched="" if not found else "process" if found.covers_process else "names",
                explained=bool(found and cause and cause.is_named),
                is_python=bool(found and found.python_blocks > 0),
                has_garbage=search.collections.garbage is not None,
                garbage_class=search.collections.garbage_class,
                touches_pages=bool(search.pages.explained),
                is_collectable=search.collections.frees_much,
                collector_runs=collector_runs(),
                runs_out=outlook.resource.value if outlook else "",
                resident_rise=resident_rise(trends, traces),
                recorder_allowance=recorder_allowance(traces),
            ),
        )
        return scrubbed(result)
