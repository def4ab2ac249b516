"""One loop, from its steps to a result."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from .._judge.decision import Decision, decide
from .._judge.ending import Ending
from .._judge.evidence import Evidence
from .._judge.growth import Growth
from .._judge.limits import (
    CLEAN_STEPS,
    LEAK_STEPS,
    RECORDER_SET_UP,
    RUNNING_LEAK_STEPS,
    SURGE_PER_STEP,
)
from .._judge.process import can_surge, judge_process, surges
from .._judge.verdict import Finding, Verdict
from .._meters.pacing import Pace
from . import headroom
from .answer import Measured
from .result import Result
from .sampler import Sampler
from .search import Roots, Search
from .sensors import Sensors

_EARLY_LOOKS = (16, 32, 64, 128, CLEAN_STEPS, 300, 400, 500, LEAK_STEPS)
_LOOKS_APART = 1.15  # ever wider, so that looking costs nothing in a long run
_SEARCH_FROM = 128  # steps; growth before that is mostly warm-up, unless it is a surge
_WIDEN_FROM = 500  # so that the whole process has been searched by LEAK_STEPS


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
        self.unit = unit
        self.notes: list[str] = []
        self.steps = 0
        self.stepped_at = self._resumed_at = 0.0
        self._step_seconds = 0.0  # of all steps but the first
        self._allow, self._epoch = allow, epoch
        self._look_at = _EARLY_LOOKS[0]
        self._judged: tuple[int, Finding] | None = None
        self._surge_from = 0  # the step at which the present surge began, if there is one
        # A meter, the fall that marks its trough, and the step until which a snapshot awaits one.
        self._awaited: tuple[str, float, int] | None = None
        self._is_at_trough = False
        self._leak: Decision | None = None  # once confirmed
        self._excuses: Sequence[str] = ()

    def step(self, count: int = 1) -> bool:
        """Call after each step. Says whether the meters were read."""
        self.stepped_at = time.perf_counter()
        if self.steps:
            self._step_seconds += self.stepped_at - self._resumed_at
        self.steps += count
        was_read = self.sampler.sample(self.steps, force=self.look_is_due)
        if was_read:
            self._notice()
        self._resumed_at = time.perf_counter()
        return was_read

    def _notice(self) -> None:
        """A surge, or the trough that a snapshot waits for, brings the next look forward."""
        if climbs := self._surges():
            lasted = max(it.lasted for it in climbs.values())
            if not self._surge_from:
                self._surge_from, self._look_at = self.steps - lasted, self.steps
        else:
            self._surge_from = 0
        if self._awaited:
            meter, fall, _ = self._awaited
            *_, before, now = 0, 0, *self.sampler.recent(meter)["values"]
            if before - now >= fall:
                self._is_at_trough, self._look_at = True, self.steps

    def _surges(self, *, has_failed: bool = False) -> dict[str, Growth]:
        recent = {
            name: self.sampler.recent(name) for name in self.sampler.latest if can_surge(name)
        }
        known = self._judged[1].growths if self._judged else {}
        lasted = self.steps - self._surge_from if self._surge_from else 0
        return {
            name: replace(climb, lasted=max(climb.lasted, lasted))
            for name, climb in surges(recent, has_failed=has_failed).items()
            if (climb.per_step or 0) > self._allow
            # The flank of a tooth like those that were given back is none.
            and (
                has_failed
                or name not in known
                or (climb.per_step or 0) * max(climb.lasted, lasted) > 2 * known[name].cycle.height
            )
        }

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
            self._investigate(hurry)
        decision = self._confirmed(self.decide())
        if self._surge_from and not decision.provisional and not decision.is_excused:
            soon = self.steps + max(2, (self.steps - self._surge_from) // 4)
            self._look_at = min(self._look_at, soon)
        self._resumed_at = time.perf_counter()
        return decision

    def _investigate(self, hurry: bool) -> None:
        search, collections = self.search, self.search.collections
        garbage = collections.garbage
        garbage = None if garbage and garbage.may_not_fit else garbage
        is_at_trough, self._is_at_trough = self._is_at_trough, False
        decision = self.decide()
        if garbage:
            is_open = self._finding().rising or decision.verdict is not Verdict.CLEAN
            if not is_open or self.steps < (1.1 if hurry else 1.5) * collections.step:
                return
            search.collect(self.steps, garbage.meter, decision.finding.growths[garbage.meter])
            decision = self.decide()
        finding = decision.finding if garbage else self._finding()
        if not finding.rising:
            self._awaited = None
            return self._rest(finding)
        meter = finding.meter if finding.shares else next(iter(finding.rising))
        growth = finding.growths[meter]
        is_clear = growth.trend == "growing" or finding.rising[meter] > 16 * (growth.smallest or 0)
        is_steep = sum(finding.shares.values()) >= SURGE_PER_STEP
        is_sure = is_clear and (hurry or is_steep or self.steps >= _WIDEN_FROM)
        if meter == "workers" or not (is_sure or self.steps >= _SEARCH_FROM):
            return None
        if not search.is_due(self.steps, finding, meter, is_sure=is_sure):
            return None
        level = self.sampler.latest[meter]
        if garbage and collections.garbage and garbage.meter == meter:
            level = collections.garbage.after_collections[-1][1]
        elif not is_at_trough and self._waits_for_trough(meter, growth):
            return None
        self._awaited = None
        search.advance(self.steps, finding, meter, level, is_sure=is_sure)
        if is_at_trough and not search.is_done:
            self._waits_for_trough(meter, growth)
        return None

    def _waits_for_trough(self, meter: str, growth: Growth) -> bool:
        """Between any other two moments, a tooth would be taken for the holder."""
        cycle = growth.cycle
        if cycle.height <= (growth.per_step or 0) * self.steps / 64:
            return False
        if self._awaited is None:
            self._awaited = meter, cycle.height / 4, self.steps + 2 * cycle.length
        return self.steps < self._awaited[2]

    def _rest(self, finding: Finding) -> None:
        """After one jump a snapshot is taken, so that a second one has its holder."""
        jumps = {
            name: rise
            for name, growth in finding.growths.items()
            if (rise := growth.last_rise)
            and rise.size > max(finding.limits[name].per_step * rise.end, growth.cycle.height / 2)
        }
        meter = next(iter(jumps), finding.meter)
        rise, level = jumps.get(meter), self.sampler.latest[meter]
        self._excuses = self.search.found.cause.excuses if self.search.found else self._excuses
        self.search.rest(rise.end if rise else 0, level + finding.limits[meter].noise)
        is_jump = rise and rise.start >= _SEARCH_FROM and rise.end - rise.start < rise.start / 2
        if is_jump and not self.search.is_marked:
            self.search.mark(self.steps, level)

    def _finding(self, *, has_failed: bool = False) -> Finding:
        if self._judged is None or self._judged[0] != self.steps:
            traces = self.sampler.traces()
            self._judged = self.steps, judge_process(traces, self.steps, self._allow, self._epoch)
        finding = self._judged[1]
        for meter, climb in self._surges(has_failed=has_failed).items():
            so_far = finding.growing.get(meter, 0)
            if meter in finding.limits and so_far < (climb.per_step or 0) / 2:
                finding = finding.with_growth(meter, climb)
        return finding

    def decide(self, ending: Ending = "running", *, least_steps: int = 0) -> Decision:
        """`least_steps` is what either verdict takes, beyond the judge's own needs."""
        has_failed = ending == "out_of_memory"
        finding = self._finding(has_failed=has_failed)
        outlook = self.outlook(finding)
        climbs = self._surges(has_failed=has_failed).values()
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
            self._investigate(hurry=False)
            if self.search.found and not self.search.found.holders:
                self.search.found = None  # they may be gone, which is not the same as native
        decision = self.decide(ending)
        return self.result(self._leak or decision if decision.reason else decision, ending=ending)

    def is_named(self) -> bool:
        """Whether the search has said all that it can."""
        is_elsewhere = self._judged is not None and self._judged[1].meter == "workers"
        return self.search.is_done or bool(self.search.failure) or is_elsewhere

    def outlook(self, finding: Finding) -> headroom.Outlook | None:
        return headroom.outlook(finding.growing) if finding.growing else None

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
        excuses = search.found.cause.excuses if search.found else self._excuses
        return Result(
            verdict=decision.verdict,
            reason=f"{stopped}; {decision.reason}" if is_open and stopped else decision.reason,
            steps=self.steps,
            meter=finding.meter,
            bytes_per_step=finding.growth.per_step,
            smallest_leak=self._smallest(decision),
            holders=search.holders(sum(finding.shares.values())) if found else [],
            collectable_bytes=search.collections.freed,
            steps_left=outlook.steps if outlook else None,
            seconds_left=outlook.steps * step_seconds if outlook else None,
            notes=[*excuses, *self.notes, *sampler.sensors.notes, *search.notes, *notes],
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
        return max(
            finding.growth.smallest or 0, cause.excused_at_most - sum(finding.shares.values())
        )
