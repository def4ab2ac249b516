"""Readings of memory that no process explains, by the second, and the verdict on them."""

from collections.abc import Sequence

from ..._base.harmless import suppress
from ..._base.units import TICK
from ..._judge.decision import Decision, Verdict, judge
from ..._judge.ledger import Ending, ledger_of, plain_terms
from ..._judge.limits import CLEAN_STEPS, RUNNING_LEAK_STEPS, limits_of
from ..._judge.process import before_exit
from ..._judge.trends import Traces
from ..._meters import shm
from ..._meters.process import free_memory
from ..._meters.table import Readings, Resource, by_resource
from ..result import Result
from ..result_data import Measured
from ..sampler import Track


class Stretch:
    def __init__(self, started: float, allow: float, pid: int | None = None) -> None:
        """`pid` is the process whose limits on memory apply, if they are not ours."""
        self.readings = 0
        self.rose_at = started  # the time of the highest reading
        self._started = started
        self._allow = allow
        self._pid = pid
        self.steps = 0
        self._first: Readings = {}
        self._latest: Readings = {}
        self._highest: Readings = {}
        self._tracks: dict[str, Track] = {}

    @property
    def most_gained(self) -> int:
        return max((self._highest[name] - first for name, first in self._first.items()), default=0)

    def add(self, now: float, readings: Readings) -> None:
        self.readings += 1
        self.steps = max(self.steps + 1, round((now - self._started) / TICK.per_step))
        self._latest.update(readings)
        for name, value in readings.items():
            if name not in self._tracks:
                self._tracks[name] = Track(name, self._latest)
                self._first[name] = self._highest[name] = value
            if value > self._highest[name]:
                self._highest[name] = value
                self.rose_at = now
            self._tracks[name].add(self.steps)

    def result(self, ending: Ending, notes: Sequence[str], blind: Sequence[str] = ()) -> Result:
        """Judge the readings. `blind` has a sentence on each kind of memory that is not read."""
        traces = {name: before_exit(track.whole()) for name, track in self._tracks.items()}
        limits = {name: limits_of(name, allow=self._allow) for name in traces}
        terms = plain_terms(self.steps, dict(limits))
        terms["unit"] = TICK
        # Pages cannot show whether they hold a data set or a cache, so even an end proves nothing.
        terms["leak_steps"] = RUNNING_LEAK_STEPS
        terms["clean_steps"] = CLEAN_STEPS
        terms["blind"] = list(blind)
        with suppress(OSError):
            terms["room"][Resource.MEMORY.name] = max(free_memory(self._pid), 0)
            terms["room"][Resource.SHM.name] = shm.free_bytes()
        return self._result(judge(ledger_of(terms), traces, ending), traces, notes)

    def _result(self, decision: Decision, traces: Traces, notes: Sequence[str]) -> Result:
        seen = decision.findings
        room = seen.ledger["room"]
        lasts = [
            (room[resource.name] / rate, resource.value)
            for resource, rate in by_resource(seen.shown.growing).items()
            if resource.name in room and decision.verdict is not Verdict.CLEAN
        ]
        steps_left, runs_out = min(lasts, default=(None, ""))
        return Result(
            verdict=decision.verdict,
            reason=decision.reason,
            next=decision.next,
            steps=self.steps,
            meter=seen.shown.meter,
            bytes_per_step=seen.shown.growth.per_step,
            smallest_leak=seen.smallest_leak and seen.smallest_leak[0],
            steps_left=None if steps_left is None else int(steps_left),
            seconds_left=None if steps_left is None else steps_left * TICK.per_step,
            notes=notes,
            name="",
            origin="watch",
            most_gained=self.most_gained,
            ending=seen.ending,
            measured=Measured(
                decision=decision,
                unit=TICK,
                backend="cuda" if "worker_gpu" in traces else "cpu",
                traces=traces,
                baseline=dict(self._first),
                latest={name: trace["values"][-1] for name, trace in traces.items()},
                highest=dict(self._highest),
                runs_out=runs_out,
            ),
        )
