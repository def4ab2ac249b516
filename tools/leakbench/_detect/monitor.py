"""One loop, from its steps to a result."""

import math
import time
from collections.abc import Sequence

from .._judge.decision import Decision, decide
from .._judge.ending import Ending
from .._judge.evidence import Evidence
from .._judge.limits import (
    CLEAN_STEPS,
    LEAK_STEPS,
    RECORDER_SET_UP,
    RUNNING_LEAK_STEPS,
)
from .._judge.process import judge_process
from .._judge.verdict import Finding, Verdict
from .._meters.pacing import Pace
from .._meters.table import METERS
from .answer import Measured
from .headroom import Outlook
from .result import Result
from .sampler import Sampler
from .schedule import Schedule
from .search import Roots, Search
from .sensors import Sensors
from .surge import Surge

_EARLY_LOOKS = (16, 32, 64, 128, CLEAN_STEPS, 300, 400, 500, LEAK_STEPS)
_LOOKS_APART = 1.15  # ever wider, so that looking costs nothing in a long run


class Monitor:
    def __init__(
        self,
        sensors: Sensors,
        pace: Pace,
        roots: Roots,
        allow: float,
        unit: str = "step",
        exempt: Sequence[str] = (),
        epoch: int = 0,
    ) -> None:
        self.sampler = Sampler(sensors, pace)
        self.search = Search(sensors, roots, exempt)
        self._schedule = Schedule(self.search, self.sampler)
        self._surge = Surge(self.sampler, allow)
        self.unit = unit
        self.notes: list[str] = []
        self.steps = 0
        self._resumed_at = 0.0
        self._step_seconds = 0.0  # of all steps but the first
        self._allow, self._epoch = allow, epoch
        self._look_at = _EARLY_LOOKS[0]
        self._judged: tuple[int, Finding] | None = None
        self._leak: Decision | None = None  # once confirmed

    def step(self, count: int = 1) -> bool:
        """Call after each step. Says whether the meters were read."""
        if self.steps:
            self._step_seconds += time.perf_counter() - self._resumed_at
        self.steps += count
        was_read = self.sampler.sample(self.steps, force=self.look_is_due)
        # A surge, or the trough that a snapshot waits for, brings the next look forward.
        if was_read and (self._surge.has_begun(self.steps) | self._schedule.has_reached_trough()):
            self._look_at = self.steps
        self._resumed_at = time.perf_counter()
        return was_read

    @property
    def look_is_due(self) -> bool:
        return self.steps >= self._look_at

    def look(self, *, search: bool = True, hurry: bool = False) -> Decision:
        """Judge the traces and, while they rise, take the search further.

        With `hurry` there are few steps to come, so the search waits for nothing.
        """
        self.sampler.sample(self.steps, force=True)
        later = (step for step in _EARLY_LOOKS if step > self.steps)
        self._look_at = next(later, round(self.steps * _LOOKS_APART))
        if search:
            self._schedule.go_on(self.steps, self._finding(), hurry=hurry)
        decision = self._confirmed(self.decide())
        if self._surge.since and not decision.provisional and not decision.is_excused:
            soon = self.steps + max(2, (self.steps - self._surge.since) // 4)
            self._look_at = min(self._look_at, soon)
        self._resumed_at = time.perf_counter()
        return decision

    def _finding(self, *, has_failed: bool = False) -> Finding:
        if self._judged is None or self._judged[0] != self.steps:
            traces = self.sampler.traces()
            self._judged = self.steps, judge_process(traces, self._allow, self._epoch)
            self._surge.teeth = {n: it.cycle.height for n, it in self._judged[1].growths.items()}
        finding = self._judged[1]
        for meter, climb in self._surge.climbs(self.steps, has_failed=has_failed).items():
            so_far = finding.growing.get(meter, 0)
            if meter in finding.limits and so_far < (climb.per_step or 0) / 2:
                finding = finding.with_growth(meter, climb)
        return finding

    def decide(self, ending: Ending = "running", *, least_steps: int = 0) -> Decision:
        """`least_steps` is what either verdict takes, beyond the judge's own needs."""
        has_failed = ending == "out_of_memory"
        finding = self._finding(has_failed=has_failed)
        outlook = self.outlook(finding)
        climbs = self._surge.climbs(self.steps, has_failed=has_failed).values()
        evidence = Evidence(
            self.steps,
            ending,
            leak_steps=max(RUNNING_LEAK_STEPS if ending == "running" else LEAK_STEPS, least_steps),
            clean_steps=max(0 if ending == "finished" else CLEAN_STEPS, least_steps),
            cause=self.search.cause(self.steps),
            garbage=self.search.collections.garbage,
            steps_left=outlook.steps if outlook else math.inf,
            surge_steps=max((it.lasted for it in climbs), default=0),
            set_up_bytes=RECORDER_SET_UP if "collectives" in self.sampler.latest else 0,
            in_use=self.sampler.latest,
            blind=self.sampler.sensors.blind,
        )
        return decide(finding, evidence)

    def _confirmed(self, decision: Decision) -> Decision:
        """A leak stands until it is seen to stop, however poor the later readings are."""
        if decision.verdict is not Verdict.INCONCLUSIVE:
            self._leak = decision if decision.verdict is Verdict.LEAK else None
        return self._leak or decision

    def conclude(self, ending: Ending) -> Result:
        """The result after the last step. More steps may follow.

        No reading is taken now: the loop's variables may be gone, or a failed step's still alive.
        """
        if self.steps and not self.search.found and self.search.is_marked:
            self._schedule.go_on(self.steps, self._finding(), hurry=False)
            if self.search.found and not self.search.found.holders:
                self.search.found = None  # they may be gone, which is not the same as native
        decision = self.decide(ending)
        is_open = decision.verdict is Verdict.INCONCLUSIVE
        return self.result(self._leak if is_open and self._leak else decision, ending=ending)

    def is_named(self) -> bool:
        """Whether the search has said all that it can."""
        is_elsewhere = self._judged is not None and METERS[self._judged[1].meter].in_workers
        return self.search.is_done or bool(self.search.failure) or is_elsewhere

    def outlook(self, finding: Finding) -> Outlook | None:
        return self.sampler.sensors.headroom.outlook(finding.growing) if finding.growing else None

    def result(
        self,
        decision: Decision,
        stopped: str = "",
        notes: Sequence[str] = (),
        ending: Ending = "running",
    ) -> Result:
        """`stopped` says why there are no more steps, and matters only without a verdict."""
        finding, sampler, search = decision.finding, self.sampler, self.search
        is_open = decision.verdict is Verdict.INCONCLUSIVE
        rises = bool(finding.rising) and not decision.is_excused
        found = search.found if rises else None
        outlook = self.outlook(finding) if rises else None
        step_seconds = self._step_seconds / max(self.steps - 1, 1)
        return Result(
            verdict=decision.verdict,
            reason=f"{stopped}; {decision.reason}" if is_open and stopped else decision.reason,
            steps=self.steps,
            meter=finding.meter,
            bytes_per_step=finding.growth.per_step,
            smallest_leak=self._smallest(decision),
            holders=search.holders(finding.bytes_per_step) if found else [],
            collectable_bytes=search.collections.freed,
            steps_left=outlook.steps if outlook else None,
            seconds_left=outlook.steps * step_seconds if outlook else None,
            notes=[*search.excuses, *self.notes, *sampler.sensors.notes, *search.notes, *notes],
            ending=ending,
            measured=Measured(
                decision=decision,
                unit=self.unit,
                backend=sampler.sensors.backend,
                traces=sampler.traces(),
                baseline=dict(sampler.baseline),
                latest=dict(sampler.latest),
                highest=dict(sampler.highest),
                searched="" if not found else "process" if found.covers_process else "names",
                explained=bool(found and found.cause.is_named),
                has_garbage=search.collections.garbage is not None,
                is_collectable=search.collections.frees_much,
                runs_out=outlook.resource if outlook else "",
            ),
        )

    def _smallest(self, decision: Decision) -> float | None:
        """Beside a holder that is excused, a leak could hide in what the search cannot weigh."""
        finding, cause = decision.finding, self.search.cause(self.steps)
        if not (decision.is_excused and cause):
            return finding.growth.smallest
        return max(finding.growth.smallest or 0, finding.bytes_per_step - cause.excused)
