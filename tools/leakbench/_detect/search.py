"""The search for holders, spread over a loop's steps: snapshots, and what grew between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from .._holders import Holder, Searcher, Snapshot
from .._holders.cause import cause_of, is_excused
from .._judge.evidence import Cause
from .._judge.growth import Growth
from .._judge.verdict import Finding
from .garbage import Collections, collector_runs
from .sensors import Sensors

Roots = Callable[[], Mapping[str, object]]


@dataclass(frozen=True)
class _Base:
    """When the snapshot was taken that the next one is compared with, and the reading then."""

    step: int
    level: int


@dataclass(frozen=True)
class Found:
    holders: list[Holder]
    cause: Cause
    covers_process: bool  # and not only the user's names
    step: int
    rate: float  # the growth that the holders were to explain
    cycle: int

    def is_outdated(self, step: int, rate: float) -> bool:
        """Whether what grows now may be something else. An excuse is held to more."""
        if self.cause.excuses and not self.cause.open_ended:
            return step >= 2 * self.step or not 0.7 * self.rate <= rate <= 1.1 * self.rate
        if self.covers_process:  # which is too slow to repeat for no reason
            return step >= 2 * self.step and not 0.7 * self.rate <= rate <= 4 * self.rate
        return step >= (4 if rate >= 0.7 * self.rate else 2) * self.step

    def is_fading(self, step: int, rate: float) -> bool:
        """Whether a buffer has just filled, and the judged steps still hold the end of its rise."""
        if not self.cause.steps_to_fill or self.cause.open_ended:
            return False
        full_at = self.step + self.cause.steps_to_fill
        return full_at < step < (2 if rate < 0.95 * self.rate else 1.15) * full_at

    def is_spoilt(self, step: int, growth: Growth) -> bool:
        """Whether its snapshot is no base for another: a buffer has filled, or a tooth fallen."""
        has_filled = 0 < self.cause.steps_to_fill < step - self.step
        return has_filled or growth.cycle.length > 2 * self.cycle + self.step / 8


def _gained(growth: Growth) -> float:
    return (growth.per_step or 0) * growth.lasted


def _has_risen_since(base: _Base, growth: Growth) -> bool:
    return growth.last_rise is None or growth.last_rise.end > base.step


class Search:
    def __init__(self, sensors: Sensors, roots: Roots, exempt: Sequence[str]) -> None:
        self.found: Found | None = None
        self.is_done = False  # more snapshots would add nothing
        self.failure = ""
        self.excuses: Sequence[str] = ()  # of the last holders found, which hold once they are full
        self.collections = Collections(sensors)
        self._sensors, self._roots, self._exempt = sensors, roots, exempt
        self._searcher = Searcher()
        self._base: _Base | None = None
        # Made and freed only where the meters look aside, so nothing else may refer to it.
        self._before: Snapshot | None = None
        self._whole_process = False

    @property
    def notes(self) -> list[str]:
        failure = self.failure and f"The search for a holder failed with {self.failure}."
        return [note for note in (failure, self._searcher.cut_short) if note]

    def cause(self, step: int) -> Cause | None:
        if not self.found:
            return None
        to_fill = max(self.found.cause.steps_to_fill - (step - self.found.step), 0)
        return replace(self.found.cause, steps_to_fill=to_fill)

    def holders(self, bytes_per_step: float) -> list[Holder]:
        """Those without an excuse first. Together they gain no more than the meters saw."""
        holders = self.found.holders if self.found else []
        seen = sum(it.bytes_per_step or 0 for it in holders)
        if seen > bytes_per_step > 0:
            holders = [it.scaled(bytes_per_step / seen) for it in holders]
        return sorted(holders, key=lambda it: is_excused(it, self._exempt))

    def is_due(self, step: int, finding: Finding, meter: str, *, is_sure: bool) -> bool:
        """Until growth `is_sure`, the user's names are searched once, and nothing else."""
        growth, found = finding.growths[meter], self.found
        if self.is_done and found and growth.trend == "growing":
            rate = finding.bytes_per_step
            if found.is_fading(step, rate):
                return False
            if found.is_spoilt(step, growth):
                self._drop_base()
                self.is_done = False
            elif not self._searcher.cut_short:  # a search that is out of budget would find less
                self.is_done = not found.is_outdated(step, rate)
        return not (self.is_done or self.failure) and (is_sure or found is None)

    def advance(
        self, step: int, finding: Finding, meter: str, level: int, *, is_sure: bool
    ) -> None:
        """Compare with the last snapshot, once there is a gain since then to account for."""
        base, growth = self._base, finding.growths[meter]
        if base is None or level < base.level:
            return self.mark(step, level)
        in_jumps = growth.rhythm or growth.trend == "unclear"
        if level == base.level or (in_jumps and not _has_risen_since(base, growth)):
            return None
        rate = finding.bytes_per_step
        found = self._compare(base, step, meter, level, growth, rate)
        if found is None:
            return None
        seen = sum(it.most_bytes_per_step for it in found.holders)
        is_whole = max(seen, found.cause.excused_at_most) >= 0.75 * rate
        if found.covers_process or (found.cause.is_named and is_whole):
            return self._finish(meter, growth)
        if not is_sure:
            return None
        had_garbage = self.collections.garbage is not None
        self.collect(step, meter, growth)
        if self.collections.garbage and not had_garbage:
            return self._drop_base()  # the next collection shows whether there is more to it
        if found.cause.is_named and not found.cause.excuses:
            return self._finish(meter, growth)
        self._whole_process = True
        return self.mark(step, level)

    def collect(self, step: int, meter: str, growth: Growth) -> None:
        self.collections.collect(step, meter, _gained(growth))

    def mark(self, step: int, level: int) -> None:
        """Take the snapshot that later growth is compared with."""
        with self._sensors.aside():
            self._before = None
            self._before = self._snapshot()
            self._base = _Base(step, level) if self._before else None

    @property
    def is_marked(self) -> bool:
        return self._base is not None

    def rest(self, rose_at: int, level: float) -> None:
        """Nothing grows now. A snapshot since the last rise will show the next one."""
        base = self._base
        if base and (base.step < rose_at or self._whole_process or base.level > level):
            self._drop_base()
        self.found, self.is_done, self._whole_process = None, False, False

    def _compare(
        self, base: _Base, step: int, meter: str, level: int, growth: Growth, rate: float
    ) -> Found | None:
        if self._whole_process:  # or garbage would be taken for the holder
            self.collect(step, meter, growth)
        steps = step - base.step
        if growth.rhythm or growth.trend == "unclear":
            # Snapshots fall anywhere between jumps, so go by the steps that such a gain takes.
            steps = max(round((level - base.level) / (growth.per_step or 1)), 1)
        with self._sensors.aside():
            after = self._snapshot()
            if after is None or self._before is None:
                return None
            holders = self._searcher.holders(self._before, after, steps)
            sizes = (it.most_bytes_per_step for it in holders if not is_excused(it, self._exempt))
            distraction = max(sizes, default=0) / 100
            holders = [
                it
                for it in holders
                if it.most_bytes_per_step >= (rate / 100 if it.bound else distraction)
            ]
            cause = cause_of(holders, rate, self._exempt)
            self.found = Found(holders, cause, self._whole_process, step, rate, growth.cycle.length)
            self.excuses = cause.excuses
            self._base, self._before = _Base(step, level), after
        return self.found

    def _snapshot(self) -> Snapshot | None:
        try:
            return self._searcher.snapshot(self._roots(), whole_process=self._whole_process)
        except Exception as error:  # the verdict stands without a holder
            self.failure = type(error).__name__
            return None

    def _finish(self, meter: str, growth: Growth) -> None:
        self.is_done = True
        if self._whole_process:
            self._drop_base()
        if self._whole_process and not collector_runs():
            self.collections.ask(meter, _gained(growth))

    def _drop_base(self) -> None:
        if self._base:
            with self._sensors.aside():
                self._base = self._before = None
