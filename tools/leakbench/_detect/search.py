"""When to take a loop's snapshots, to try a collection and to trace; and what they have shown."""

import enum
import logging
import math
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from .._base.harmless import collector_runs, reraise_if_from_handler
from .._base.units import STEP, Unit
from .._holders import Holder, Observer, Searcher
from .._holders.holder import holder_evidence, shortlist, with_exemption
from .._holders.observe import LEVEL_STEPS, QuickMeter, Tracing
from .._judge import limits
from .._judge.growth import Growth
from .._judge.trends import Trends
from .._meters.table import METERS
from .._records.privacy import scrub
from .garbage import Collections
from .holder_history import Comparison, HolderHistory
from .pages import Pages
from .sampler import Roots, Sampler


class TracedSteps:
    def __init__(self) -> None:
        self._procedure: Tracing | None = None
        self._again: Callable[[], Tracing] | None = None
        self._first = self._latest = 0

    @property
    def is_planned(self) -> bool:
        return self._procedure is not None

    def plan(self, procedure: Callable[[], Tracing], first: int, *, is_rare: bool) -> None:
        self.stop()
        self._procedure, self._again = procedure(), None if is_rare else procedure
        self._first, self._latest = first, 0

    def is_due(self, step: int) -> bool:
        return self.is_planned and step >= self._first

    def has_just_begun(self, step: int) -> bool:
        return self.is_due(step) and step <= self._first + LEVEL_STEPS

    def resume(self, step: int) -> None:
        assert self._procedure
        before, self._latest = self._latest, step
        try:
            if before:
                self._procedure.send(step - before)
            else:
                self._first = step
                next(self._procedure)
        except StopIteration:
            self._procedure = None

    def interrupt(self, step: int) -> None:
        """The loop has ended for now. Only rare growth can come from what runs meanwhile."""
        if self._procedure and self._again:
            self.plan(self._again, step + 1, is_rare=False)

    def stop(self) -> None:
        procedure, self._procedure = self._procedure, None
        if procedure:
            procedure.close()


class Stage(enum.Enum):
    NAMES = "comparing what the user's names reach"
    PROCESS = "comparing the whole process"
    DONE = "more snapshots would add nothing, until the growth changes"
    FAILED = "the verdict stands without a holder"


@dataclass(frozen=True)
class _Baseline:
    """The readings at the snapshot that the next one is compared with."""

    step: int
    level: int
    python_bytes: int
    python_blocks: int


@dataclass(frozen=True)
class LoopOptions:
    """How one loop is judged and searched."""

    allow: float
    unit: Unit = STEP
    ignore: Sequence[str] = ()
    log_bytes: float = 0  # what a log of plain numbers may gain a step
    epoch: int = 0
    searches_flat_traces: bool = True  # a trace that swings, though nothing grows in it
    is_check: bool = False  # we run the steps, so may collect even where the collector is off


class Search:
    """Only for a thread of the job's, at a moment that is safe."""

    def __init__(self, sampler: Sampler, roots: Roots, options: LoopOptions) -> None:
        self.stage = Stage.NAMES
        self.collections = Collections(sampler.meters)
        self.pages, self.traced = Pages(sampler, roots), TracedSteps()
        self.was_straight = False  # the growth, before it was traced
        self._sampler, self._roots, self._options = sampler, roots, options
        self._searcher = Searcher()
        self.observer = Observer(self._searcher, roots, sampler.meters.exclude_own_memory)
        self.history = HolderHistory(sampler, roots, self._searcher, self.observer, options.unit)
        self._baseline: _Baseline | None = None
        self._widen_at = limits.WIDEN_BYTES
        self._failure = ""
        # A meter, the fall that marks its trough, and the step until which a snapshot awaits one.
        self._awaited: tuple[str, float, int] | None = None

    @property
    def comparison(self) -> Comparison | None:
        return self.history.comparison

    @property
    def notes(self) -> list[str]:
        no_line = "There is no line, since a debugger or a coverage tool was tracing the job."
        notes = [self._failure, self._searcher.cut_short]
        return list(
            filter(None, [*notes, no_line if self.comparison and self.observer.was_blocked else ""])
        )

    def is_at_trough(self, step: int) -> bool:
        """Whether the last reading is the one that a snapshot waits for, or that is overdue."""
        if not self._awaited:
            return False
        meter, fall, until = self._awaited
        before, now = self._sampler.recent(meter)["values"][-2:]
        return before - now >= fall or step >= until

    def is_marked(self, since: int = 0) -> bool:
        """Whether a snapshot from that step or later waits to be compared."""
        is_open = self.stage in (Stage.NAMES, Stage.PROCESS)
        return bool(is_open and self._baseline and self._baseline.step >= since)

    def go_on(self, step: int, trends: Trends, *, hurry: bool = False) -> None:
        """With `hurry` there are few steps to come, so the search waits for nothing."""
        if self.stage is not Stage.FAILED:
            self._attempt(lambda: self._go_on(step, trends, hurry))

    def compare_at_end(self, step: int, trends: Trends) -> None:
        """However recent the snapshot is."""
        self.history.replace(None)
        self.go_on(step, trends, hurry=not trends.growing)

    def check_if_emptied(self, step: int, *, lasts_the_job: bool) -> None:
        """Also after a failure, or a holder that was found before it would count as held."""
        self._attempt(lambda: self.history.check_if_emptied(step, lasts_the_job=lasts_the_job))

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            reraise_if_from_handler(error)
            self.stage = Stage.FAILED
            self.traced.stop()
            self._failure = f"The search failed with {type(error).__name__}; the logger has more."
            log_failure()

    def _go_on(self, step: int, trends: Trends, hurry: bool) -> None:
        collections, levels = self.collections, dict(self._sampler.latest)
        self.history.set_emptied(())  # the loop has gone on after all
        self.pages.follow(trends)
        trends = self.pages.left_out(trends)
        if "heap" in trends.growths:  # then it is the gaps between blocks, which are no holder's
            growths = {
                name: growth for name, growth in trends.growths.items() if name != "resident"
            }
            trends = replace(trends, growths=growths)
        if is_at_trough := self.is_at_trough(step):
            self._awaited = None
        if (garbage := collections.garbage) and not garbage.may_not_fit:
            is_flat = garbage.beneath(trends).growths[garbage.meter].trend == "flat"
            if (is_flat and not trends.rising) or not collections.is_due(step, hurry=hurry):
                return
            collections.collect(step, garbage.meter, trends.growths[garbage.meter].gained)
        if (garbage := collections.garbage) and not garbage.may_not_fit:
            trends = garbage.beneath(trends)
            levels[garbage.meter] = garbage.after_collections[-1][1]
        # The search cannot reach into other processes.
        here = [name for name in trends.rising if not METERS[name].in_workers]
        if self._options.searches_flat_traces and not (trends.rising or garbage):
            collections.sample(trends.meter)
        is_early = step < limits.SEARCH_FROM and not trends.growing
        is_hidden = self._options.searches_flat_traces and (
            (is_early and bool(here)) or (not trends.rising and _may_hide_a_leak(trends))
        )
        is_settled = is_hidden or not here or self.stage is Stage.DONE
        if (
            not trends.growing
            and is_settled
            and self._holder_still_grows(step, is_hidden=is_hidden)
        ):
            return
        if is_hidden:
            self._search_flat_trace(step, trends, levels[trends.meter], hurry)
        elif here and not is_early:
            meter = trends.meter if trends.meter in here else here[0]
            self._follow(step, trends, meter, levels[meter], hurry, is_at_trough)
        elif not trends.rising:
            self._on_flat_trace(step, trends, levels)

    def _search_flat_trace(self, step: int, trends: Trends, level: int, hurry: bool) -> None:
        """Nothing grows in the trace, but it swings so far that only snapshots can tell."""
        self.traced.stop()
        self.stage, self._awaited, baseline = Stage.NAMES, None, self._baseline
        if baseline is None or self._searcher.whole_process:
            self.history.replace(None)
            self._mark(step, level)
        elif step >= (1 if hurry else limits.COMPARED_APART) * baseline.step + 1:
            growth = replace(trends.growth, trend="flat", lasted=step - baseline.step, rhythm=None)
            found = self._compare(baseline, step, trends.meter, level, growth, rate=0)
            found.rate = sum(holder.bytes_per_step or 0 for holder in found.holders)
            if graphs := [
                holder for holder in found.holders if holder.has_graphs and not holder.is_expected
            ]:
                self._trace(graphs, step)

    def _trace(self, holders: list[Holder], step: int) -> None:
        procedure = partial(self.observer.trace, holders, None, is_named=True)
        self.traced.plan(procedure, step, is_rare=False)

    def _holder_still_grows(self, step: int, *, is_hidden: bool) -> bool:
        """Whether a holder goes on growing, though a cycle hides that in the trace."""
        found = self.comparison
        if not (
            found and (holders := [holder for holder in found.holders if not holder.is_expected])
        ):
            return False
        if step >= limits.MEASURED_APART * found.measured_at:
            self.history.measure_again(step)
        growing = [
            holder
            for holder in holders
            if found.may_grow(holder) and (is_hidden or found.still_grows(holder))
        ]
        if not self.traced.is_planned and any(
            found.still_grows(holder, times=2) for holder in growing
        ):
            self._trace(growing, step)
        return bool(growing)

    def _follow(
        self, step: int, trends: Trends, meter: str, level: int, hurry: bool, is_at_trough: bool
    ) -> None:
        """Until the growth is sure, the user's names are searched at times, and nothing else."""
        growth, rate = trends.growths[meter], trends.bytes_per_step
        is_clear = trends.rising[meter] > limits.CLEAR_OVER_SMALLEST * (growth.smallest or 0)
        is_due = hurry or growth.gained >= self._widen_at or step >= limits.WIDEN_FROM
        is_sure = (growth.trend == "growing" or is_clear) and is_due
        if self.history.may_be_in_cycle(growth):
            self.history.measure_again(step)
        if self.stage is Stage.DONE and growth.trend == "growing":
            self._reopen(step, growth, rate)
        apart = 2 if self.comparison and self.comparison.holders else limits.COMPARED_APART
        is_recent = self.comparison and step < apart * self.comparison.step
        if self.stage is Stage.DONE or (is_recent and not is_sure):
            return
        if not is_at_trough and self._awaits_trough(step, meter, growth):
            # Garbage has no trough for as long as the collector stays away, so ask it now.
            is_far = limits.RISES * growth.cycle.length > step
            if is_sure and is_far and self.collections.is_due(step):
                self.collections.collect(step, meter, growth.gained)
            return
        self._awaited, baseline = None, self._baseline
        if baseline is None or level < baseline.level:
            self._mark(step, level)
        elif level > baseline.level and _has_risen_since(baseline.step, growth):
            found = self._compare(baseline, step, meter, level, growth, rate)
            self._choose_stage(found, meter, level, growth, is_sure=is_sure)
            self._plan_tracing(found, meter, growth)
        if self.stage in (Stage.NAMES, Stage.PROCESS):
            self._awaits_trough(step, meter, growth)

    def _reopen(self, step: int, growth: Growth, rate: float) -> None:
        """Search again if what grows now may be something else."""
        assert self.comparison
        found, cause = (
            self.comparison,
            holder_evidence(self.history.shortlisted(), self.comparison.rate),
        )
        full_at = found.step + cause.steps_to_fill if cause.steps_to_fill else math.inf
        is_slower, is_doubled = rate < limits.SLOWER * found.rate, step >= 2 * found.step
        # A buffer has just filled, and the judged steps still hold the end of its rise.
        fading = limits.FADES_FOR if rate < found.rate / limits.STRAIGHT else limits.JUDGED_APART
        if full_at < step < fading * full_at and not cause.unexpected:
            return
        is_longer = growth.cycle.length > 2 * found.cycle + limits.SHARE_TO_STOP * found.step
        if step > full_at or is_longer:  # the baseline snapshot is stale
            self._forget()
            is_outdated = True
        elif cause.notes and not cause.unexpected:  # it could hide a leak, so recheck sooner
            is_outdated = is_doubled or is_slower or rate > limits.RATE_ERROR * found.rate
        elif found.covers_process:  # which is too slow to repeat for no reason
            is_outdated = is_doubled and (is_slower or rate > limits.FASTER * found.rate)
        else:
            is_outdated = is_doubled if is_slower else step >= limits.FASTER * found.step
        if is_outdated:
            self.stage = Stage.PROCESS if found.covers_process else Stage.NAMES

    def _awaits_trough(self, step: int, meter: str, growth: Growth) -> bool:
        """Snapshot at a cycle's low point, or its temporary memory looks like the leak."""
        cycle = growth.cycle
        if cycle.height <= limits.SMALL_CYCLE * (growth.per_step or 0) * step:
            return False
        fall = limits.END_OF_VALLEY * cycle.height
        self._awaited = self._awaited or (meter, fall, step + 2 * cycle.length)
        return True

    def _on_flat_trace(self, step: int, trends: Trends, levels: dict[str, int]) -> None:
        """Nothing grows now. A snapshot after one jump gives a second one its holder."""
        jumps = {
            name: rise
            for name, growth in trends.growths.items()
            if (rise := growth.last_rise)
            and rise.size > max(trends.limits[name].per_step * rise.end, growth.cycle.height / 2)
            and not METERS[name].in_workers
        }
        meter = next(iter(jumps), trends.meter)
        rise, baseline = jumps.get(meter), self._baseline
        if baseline and (
            (rise and baseline.step < rise.end)
            or self._searcher.whole_process
            or baseline.level > levels[meter] + trends.limits[meter].noise
        ):
            self._forget()
        self.traced.stop()
        self.history.replace(None)
        self.stage, self._awaited, self.was_straight = Stage.NAMES, None, False
        is_jump = (
            rise and rise.start >= limits.SEARCH_FROM and rise.end - rise.start < rise.start / 2
        )
        if is_jump and not self._baseline:
            self._mark(step, levels[meter])

    def _now(self, step: int, level: int) -> _Baseline:
        blocks = self._sampler.latest.get("python_blocks", 0)
        return _Baseline(step, level, self._sampler.meters.python_bytes, blocks)

    def _mark(self, step: int, level: int) -> None:
        self._baseline = None
        with self._sampler.meters.exclude_own_memory():
            self._searcher.mark(self._roots(), whole_process=self.stage is Stage.PROCESS)
        self._baseline = self._now(step, level)

    def _forget(self) -> None:
        if self._baseline:
            self._baseline = None
            with self._sampler.meters.exclude_own_memory():
                self._searcher.forget()

    def _compare(
        self, before: _Baseline, step: int, meter: str, level: int, growth: Growth, rate: float
    ) -> Comparison:
        covers_process, steps = self.stage is Stage.PROCESS, step - before.step
        if covers_process:  # or garbage would be taken for the holder
            self.collections.collect(step, meter, growth.gained)
        if _comes_in_jumps(growth):  # snapshots fall anywhere between them, so go by the gain
            steps = round((level - before.level) / (growth.per_step or 1))
        steps, now = max(steps, 1), self._now(step, level)
        is_python = meter == "heap" and now.python_bytes - before.python_bytes > rate * steps / 2
        blocks = (now.python_blocks - before.python_blocks) / steps if is_python else 0
        with self._sampler.meters.exclude_own_memory():
            roots, options = self._roots(), self._options
            holders = [
                with_exemption(
                    replace(holder, unit=options.unit), options.ignore, options.log_bytes
                )
                for holder in self._searcher.compare(roots, steps)
            ]
            found = Comparison(
                *(shortlist(holders, rate), covers_process, step, meter, step - growth.lasted),
                *(rate, growth.cycle.length, blocks),
            )
            found.meter_gain = 0 if METERS[meter].is_count else (level - before.level) / steps
            found.unmeasured = found.meter_gain - sum(holder.bytes for holder in holders) / steps
            found.measure_excess(holders, self.comparison)
            found.keep_smaller(holders, options.allow)
            self._baseline = now
            self.history.add(found, before.step)
            if not options.is_check:
                self.history.await_return(roots)
        return found

    def _choose_stage(
        self, found: Comparison, meter: str, level: int, growth: Growth, *, is_sure: bool
    ) -> None:
        collections, cause = self.collections, holder_evidence(found.holders, found.rate)
        seen = max(
            sum(holder.most_bytes_per_step for holder in found.holders), cause.expected_at_most
        )
        if found.covers_process:
            self.stage = Stage.DONE
            self._forget()
            if self._options.is_check and not collector_runs():
                collections.ask(meter, growth.gained)
        elif cause.is_named and seen >= (1 - limits.UNEXPLAINED_SHARE) * found.rate:
            self.stage = Stage.DONE
        elif is_sure:
            had_garbage = collections.garbage is not None
            collections.collect(found.step, meter, growth.gained)
            if collections.garbage and not had_garbage:
                self._forget()  # the next collection shows whether there is more to it
            elif cause.is_named and not cause.notes:
                self.stage = Stage.DONE
            else:
                self.stage, self._widen_at = Stage.PROCESS, 2 * self._widen_at
                self._mark(found.step, level)

    def _plan_tracing(self, found: Comparison, meter: str, growth: Growth) -> None:
        """Growth that comes in jumps is traced from shortly before the next."""
        holders = [holder for holder in found.followed if holder.bound or not holder.is_expected]
        cause = holder_evidence(found.holders, found.rate)
        level, is_named = None, cause.is_named
        if self.stage is Stage.DONE and (cause.unexpected or not is_named):
            level = QuickMeter.of(meter, growth.per_step or 0)
            if found.python_blocks > 0:
                level = QuickMeter(sys.getallocatedblocks, found.python_blocks)
        every, rise = round(growth.rhythm.every) if growth.rhythm else 0, growth.last_rise
        start = rise.start + round(limits.TRACE_FROM * every) if rise and every else 0
        self.was_straight = growth.is_straight
        procedure = partial(self.observer.trace, holders, level, is_named=is_named, every=every)
        self.traced.plan(procedure, max(start, found.step), is_rare=bool(every))
        self.trace(found.step)

    def trace(self, step: int) -> None:
        """Call after each step, and before a result."""
        if self.traced.is_due(step):
            self._attempt(lambda: self.traced.resume(step))

    def awaits_line(self, step: int) -> bool:
        """Whether a line should come within a few steps."""
        if not self.traced.has_just_begun(step):
            return False
        return not any(holder.kept_at for holder in self.history.shortlisted()[:1])

    @property
    def is_done(self) -> bool:
        return self.stage in (Stage.DONE, Stage.FAILED) and not self.traced.is_planned

    def discard(self) -> None:
        self.stage, self.history.comparison = Stage.NAMES, None
        self._forget()


def _may_hide_a_leak(trends: Trends) -> bool:
    growth, allowed = trends.growth, trends.limits[trends.meter].per_step
    moves = bool(growth.cycle.height or growth.last_rise)
    return moves and (growth.smallest or 0) > limits.HIDING_FACTOR * allowed


def _comes_in_jumps(growth: Growth) -> bool:
    return bool(growth.rhythm) or growth.trend == "unclear"


def _has_risen_since(step: int, growth: Growth) -> bool:
    return not (_comes_in_jumps(growth) and growth.last_rise and growth.last_rise.end <= step)


def log_failure() -> None:
    """Call in an `except`. The log gets text, since a traceback would keep the job's objects."""
    logger = logging.getLogger("leakbench")
    if not logger.handlers:  # or Python would print it, though the report mentions it
        logger.addHandler(logging.NullHandler())
    logger.warning("leakbench failed:\n%s", scrub(traceback.format_exc()))
