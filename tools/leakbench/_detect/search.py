"""When to take a loop's snapshots, to try a collection and to trace; and what they have shown."""

import enum
import logging
import math
import sys
import traceback
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from .._base.interrupts import reraise_if_from_handler
from .._base.units import STEP, Unit
from .._holders import Holder, Observer, Searcher, paths, tracing
from .._holders.cause import cause_of, shortlist, with_exemption
from .._holders.holder import Exemption
from .._holders.levels import Level
from .._holders.observe import LEVEL_STEPS, Tracing
from .._holders.returns import follow_variable
from .._judge import limits
from .._judge.evidence import Cause
from .._judge.growth import Growth
from .._judge.verdict import Finding
from .._meters.table import METERS
from .._records.privacy import scrub
from . import pages
from .found import Found
from .garbage import Collections, collector_runs
from .pages import UntouchedPages
from .sampler import Roots, Sampler

_MOST_HOLDERS = 10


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
class Options:
    """How one loop is judged and searched."""

    allow: float
    unit: Unit = STEP
    ignore: Sequence[str] = ()
    log_bytes: float = 0  # what a log of plain numbers may gain a step
    epoch: int = 0
    looks_beneath: bool = True  # a trace that swings, though nothing grows in it
    is_check: bool = False  # we run the steps, so may collect even where the collector is off


class Search:
    """Only for a thread of the job's, at a moment that is safe."""

    def __init__(self, sampler: Sampler, roots: Roots, options: Options) -> None:
        self.stage = Stage.NAMES
        self.found: Found | None = None
        self.collections = Collections(sampler.sensors)
        self.pages = {meter: UntouchedPages(sampler, roots, meter) for meter in pages.METERS}
        self.was_straight = False  # the growth, before it was traced
        self._sampler, self._roots, self._options = sampler, roots, options
        self._searcher = Searcher()
        self.observer = Observer(self._searcher, roots, sampler.sensors.exclude_own_memory)
        self._baseline: _Baseline | None = None
        # By owner: those that grew and are no leak, each with what it gained.
        self._past: dict[str, tuple[Holder, float]] = {}
        self._weights: dict[str, list[tuple[int, int]]] = {}
        self._widen_at = limits.WIDEN_BYTES
        self._failure = ""
        # A meter, the fall that marks its trough, and the step until which a snapshot awaits one.
        self._awaited: tuple[str, float, int] | None = None
        self._tracing: Tracing | None = None
        self._trace_again: Callable[[], Tracing] | None = None
        self._trace_from = self._traced_to = 0

    @property
    def notes(self) -> list[str]:
        no_line = "There is no line, since a debugger or a coverage tool was tracing the job."
        notes = [self._failure, self._searcher.cut_short]
        return list(
            filter(None, [*notes, no_line if self.found and self.observer.stood_aside else ""])
        )

    def cause(self, step: int) -> Cause | None:
        if not (found := self.found):
            return None
        holders = self._holders()
        cause, since = cause_of(holders, found.rate), step - found.step
        growing = [it for it in holders if found.may_grow(it)]
        steady = [it for it in growing if found.still_grows(it, times=2)]
        rate = sum(map(found.overall_rate, steady or growing))
        return replace(
            cause,
            steps_to_fill=max(cause.steps_to_fill - since, 0),
            steps_to_limit=cause.steps_to_limit - since,
            has_slowed=any(map(found.has_slowed, holders[:1])),
            weighed=(found.meter, rate, bool(steady)) if rate else None,
        )

    def holders(self, bytes_per_step: float) -> list[Holder]:
        """Together they gain no more than the meters saw."""
        holders = self._holders()[:_MOST_HOLDERS]
        seen = sum(holder.bytes_per_step or 0 for holder in holders)
        share = bytes_per_step / seen if seen > bytes_per_step > 0 else 1
        return [holder.scaled(share) for holder in holders]

    def _holders(self) -> list[Holder]:
        if not self.found:
            return []
        lost = [replace(it, unit=self._options.unit) for it in self.observer.lost]
        holders = shortlist([*lost, *self.found.holders], self.found.rate)
        return list(map(self.observer.completed, holders))

    def harmless(self, *, has_ended: bool) -> list[Holder]:
        """All that grew and is no leak, largest first. What was last found may have `ended` too."""
        past = self._past | (self._outcomes(has_ended=has_ended) if self.found else {})
        if not has_ended:
            leaking = {it.owner for it in self._holders() if not it.is_expected}
            past = {owner: entry for owner, entry in past.items() if owner not in leaking}
        entries = sorted(past.values(), key=lambda entry: -entry[1])[:_MOST_HOLDERS]
        return [self.observer.completed(holder) for holder, _ in entries]

    def _outcomes(self, *, has_ended: bool) -> dict[str, tuple[Holder, float]]:
        assert self.found
        found, holders, outcomes = self.found, self._holders(), {}
        cause, trace = cause_of(holders, found.rate), self._sampler.trace(found.meter)
        notes = iter(cause.notes)
        for holder in holders:
            gained, note = found.outcome(holder, trace)
            if holder.is_expected:
                outcomes[holder.owner] = replace(holder, outcome=next(notes)), gained
            elif has_ended and cause.is_named and gained >= limits.CLIMB_BYTES / 2:
                outcomes[holder.owner] = replace(holder, outcome=note), gained
        return outcomes

    def _replace_found(self, found: Found | None) -> None:
        for owner, entry in (self._outcomes(has_ended=True) if self.found else {}).items():
            if entry[0].is_expected or entry[1] > self._past.get(owner, (None, 0))[1]:
                self._past[owner] = entry
        self.found = found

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

    def go_on(self, step: int, finding: Finding, *, hurry: bool = False) -> None:
        """With `hurry` there are few steps to come, so the search waits for nothing."""
        if self.stage is not Stage.FAILED:
            self._attempt(lambda: self._go_on(step, finding, hurry))

    def compare_at_end(self, step: int, finding: Finding) -> None:
        """The user's names only, however recent the snapshot."""
        self._replace_found(None)
        self.go_on(step, finding, hurry=not finding.rising)

    def look_back(self, step: int, *, lasts_the_job: bool) -> None:
        """After the last step: see whether the holders still hold what they gained."""
        if self.found and self.found.holders and self.stage is not Stage.FAILED:
            self._attempt(lambda: self._look_back(step, lasts_the_job))

    def _look_back(self, step: int, lasts_the_job: bool) -> None:
        assert self.found
        found, trace = self.found, self._sampler.trace(self.found.meter)
        if all(holder.is_expected and holder.exemption != "emptied" for holder in found.holders):
            return
        self._weigh(step)
        level = self._sampler.sensors.read_afresh().get(found.meter, trace["values"][-1])
        self._set_emptied(found.emptied(step, trace, level, lasts_the_job=lasts_the_job))

    def _set_emptied(self, owners: Collection[str]) -> None:
        for index, holder in enumerate(self.found.holders if self.found else ()):
            if self.found and holder.exemption in ("", "emptied"):
                exemption: Exemption = "emptied" if holder.owner in owners else ""
                self.found.holders[index] = replace(holder, exemption=exemption)

    def _weigh(self, step: int) -> None:
        assert self.found
        with self._sampler.sensors.exclude_own_memory():
            self.found.add_weights(step, self._searcher.ranks(self._roots(), self.found.holders))

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            reraise_if_from_handler(error)
            self.stage, self._tracing = Stage.FAILED, None
            self._failure = f"The search failed with {type(error).__name__}; the logger has more."
            log_failure()

    def _go_on(self, step: int, finding: Finding, hurry: bool) -> None:
        collections, levels = self.collections, dict(self._sampler.latest)
        self._set_emptied(())  # the loop has gone on after all
        finding = self._follow_pages(finding)
        if is_at_trough := self.is_at_trough(step):
            self._awaited = None
        if (garbage := collections.garbage) and not garbage.may_not_fit:
            is_flat = garbage.beneath(finding).growths[garbage.meter].trend == "flat"
            if (is_flat and not finding.rising) or not collections.is_due(step, hurry=hurry):
                return
            collections.collect(step, garbage.meter, finding.growths[garbage.meter].gained)
        if (garbage := collections.garbage) and not garbage.may_not_fit:
            finding = garbage.beneath(finding)
            levels[garbage.meter] = garbage.after_collections[-1][1]
        # The search cannot reach into other processes.
        here = [name for name in finding.rising if not METERS[name].in_workers]
        if here:
            meter = finding.meter if finding.meter in here else here[0]
            if (
                not finding.growing
                and self.stage is Stage.DONE
                and self._grows_unseen(step, is_hidden=False)
            ):
                return
            self._follow(step, finding, meter, levels[meter], hurry, is_at_trough)
        elif finding.rising or self._grows_unseen(step, is_hidden=_may_hide_a_leak(finding)):
            return
        elif self._options.looks_beneath and _may_hide_a_leak(finding):
            self._look_beneath(step, finding, levels[finding.meter], hurry)
        else:
            self._rest(step, finding, levels)

    def _look_beneath(self, step: int, finding: Finding, level: int, hurry: bool) -> None:
        """Nothing grows in the trace, but it swings so far that only snapshots can tell."""
        self.stop_tracing()
        self.stage, self._awaited, baseline = Stage.NAMES, None, self._baseline
        if baseline is None or self._searcher.whole_process:
            self._replace_found(None)
            self._mark(step, level)
        elif step >= (1 if hurry else limits.COMPARED_APART) * baseline.step + 1:
            growth = replace(finding.growth, lasted=step - baseline.step, rhythm=None)
            found = self._compare(baseline, step, finding.meter, level, growth, rate=0)
            found.rate = sum(holder.bytes_per_step or 0 for holder in found.holders)

    def _follow_pages(self, finding: Finding) -> Finding:
        for meter, buffers in self.pages.items():
            # Well before it is judged, since that takes two readings.
            is_early = meter == "unexplained" and _pages_rise(self._sampler) and buffers.has_risen
            if meter in finding.rising or is_early:
                buffers.follow()
        return self.without_touched_pages(finding)

    def without_touched_pages(self, finding: Finding) -> Finding:
        touched = [meter for meter, buffers in self.pages.items() if buffers.explain_growth]
        growths = {name: it for name, it in finding.growths.items() if name not in touched}
        return replace(finding, growths=growths)

    def _grows_unseen(self, step: int, *, is_hidden: bool) -> bool:
        """Whether a holder goes on growing, though a cycle hides that in the trace."""
        found = self.found
        if not (found and (holders := [it for it in found.holders if not it.is_expected])):
            return False
        if step >= limits.WEIGHED_APART * found.weighed_at:
            self._weigh(step)
        growing = [
            it for it in holders if found.may_grow(it) and (is_hidden or found.still_grows(it))
        ]
        if not self._tracing and any(found.still_grows(it, times=2) for it in growing):
            self._trace(growing, None, is_named=True)
        return bool(growing)

    def _follow(
        self, step: int, finding: Finding, meter: str, level: int, hurry: bool, is_at_trough: bool
    ) -> None:
        """Until the growth is sure, the user's names are searched at times, and nothing else."""
        growth, rate = finding.growths[meter], finding.bytes_per_step
        is_clear = finding.rising[meter] > limits.CLEAR_OVER_SMALLEST * (growth.smallest or 0)
        is_due = hurry or growth.gained >= self._widen_at or step >= limits.WIDEN_FROM
        is_sure = (growth.trend == "growing" or is_clear) and is_due
        if self.stage is Stage.DONE and growth.trend == "growing":
            self._reopen(step, growth, rate)
        is_early = step < limits.SEARCH_FROM and growth.trend != "growing" and not self._baseline
        apart = 2 if self.found and self.found.holders else limits.COMPARED_APART
        is_recent = self.found and step < apart * self.found.step
        if self.stage is Stage.DONE or (not is_sure and (is_early or is_recent)):
            return
        if not is_at_trough and self._awaits_trough(step, meter, growth):
            # Garbage has no trough for as long as the collector stays away, so ask it now.
            if is_sure and self.collections.is_due(step):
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
        assert self.found
        found, cause = self.found, cause_of(self._holders(), self.found.rate)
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

    def _rest(self, step: int, finding: Finding, levels: dict[str, int]) -> None:
        """Nothing grows now. A snapshot after one jump gives a second one its holder."""
        jumps = {
            name: rise
            for name, growth in finding.growths.items()
            if (rise := growth.last_rise)
            and rise.size > max(finding.limits[name].per_step * rise.end, growth.cycle.height / 2)
            and not METERS[name].in_workers
        }
        meter = next(iter(jumps), finding.meter)
        rise, baseline = jumps.get(meter), self._baseline
        if baseline and (
            (rise and baseline.step < rise.end)
            or self._searcher.whole_process
            or baseline.level > levels[meter] + finding.limits[meter].noise
        ):
            self._forget()
        self.stop_tracing()
        self._replace_found(None)
        self.stage, self._awaited, self.was_straight = Stage.NAMES, None, False
        is_jump = (
            rise and rise.start >= limits.SEARCH_FROM and rise.end - rise.start < rise.start / 2
        )
        if is_jump and not self._baseline:
            self._mark(step, levels[meter])

    def _now(self, step: int, level: int) -> _Baseline:
        blocks = self._sampler.latest.get("python_blocks", 0)
        return _Baseline(step, level, self._sampler.sensors.python_bytes, blocks)

    def _mark(self, step: int, level: int) -> None:
        self._baseline = None
        with self._sampler.sensors.exclude_own_memory():
            self._searcher.mark(self._roots(), whole_process=self.stage is Stage.PROCESS)
        self._baseline = self._now(step, level)

    def _forget(self) -> None:
        if self._baseline:
            self._baseline = None
            with self._sampler.sensors.exclude_own_memory():
                self._searcher.forget()

    def _compare(
        self, before: _Baseline, step: int, meter: str, level: int, growth: Growth, rate: float
    ) -> Found:
        covers_process, steps = self.stage is Stage.PROCESS, step - before.step
        if covers_process:  # or garbage would be taken for the holder
            self.collections.collect(step, meter, growth.gained)
        if _comes_in_jumps(growth):  # snapshots fall anywhere between them, so go by the gain
            steps = round((level - before.level) / (growth.per_step or 1))
        steps, now = max(steps, 1), self._now(step, level)
        is_python = meter == "heap" and now.python_bytes - before.python_bytes > rate * steps / 2
        blocks = (now.python_blocks - before.python_blocks) / steps if is_python else 0
        with self._sampler.sensors.exclude_own_memory():
            roots, options = self._roots(), self._options
            holders = [
                with_exemption(replace(it, unit=options.unit), options.ignore, options.log_bytes)
                for it in self._searcher.compare(roots, steps)
            ]
            found = Found(
                *(shortlist(holders, rate), covers_process, step, meter, step - growth.lasted),
                *(rate, growth.cycle.length, blocks, self._weights, step),
            )
            ranks = {it.owner: it.rank for it in found.holders}
            then = {owner: round(rank - gain * steps) for owner, (rank, gain) in ranks.items()}
            found.add_weights(before.step, then)
            found.add_weights(step, {owner: rank for owner, (rank, _) in ranks.items()})
            self._baseline = now
            self._replace_found(found)
            name = paths.steps(found.holders[0].owner)[0] if found.holders else ""
            if name in roots and not options.is_check:
                on_return = partial(_note_return, weakref.ref(found), weakref.ref(self._sampler))
                found.is_global = follow_variable(roots[name], on_return)
        return found

    def _choose_stage(
        self, found: Found, meter: str, level: int, growth: Growth, *, is_sure: bool
    ) -> None:
        collections, cause = self.collections, cause_of(found.holders, found.rate)
        seen = max(sum(it.most_bytes_per_step for it in found.holders), cause.expected_at_most)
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

    def _plan_tracing(self, found: Found, meter: str, growth: Growth) -> None:
        """Growth that comes in jumps is traced from shortly before the next."""
        holders = [it for it in found.holders if it.bound or not it.is_expected]
        cause = cause_of(found.holders, found.rate)
        level, is_named = None, cause.is_named
        if self.stage is Stage.DONE and (cause.unexpected or not is_named):
            level = Level.of(meter, growth.per_step or 0)
            if found.python_blocks > 0:
                level = Level(sys.getallocatedblocks, found.python_blocks)
        every, rise = round(growth.rhythm.every) if growth.rhythm else 0, growth.last_rise
        start = rise.start + round(limits.TRACE_FROM * every) if rise and every else 0
        self.was_straight = growth.is_straight
        self._trace(holders, level, is_named=is_named, every=every, start=start)

    def _trace(
        self,
        holders: list[Holder],
        level: Level | None,
        *,
        is_named: bool,
        every: int = 0,
        start: int = 0,
    ) -> None:
        self.stop_tracing()
        plan = partial(self.observer.trace, holders, level, is_named=is_named, every=every)
        self._tracing, self._trace_again = plan(), None if every else plan
        self._trace_from, self._traced_to = max(start, self._sampler.step), 0
        self.trace(self._sampler.step)

    def trace(self, step: int) -> None:
        """Call after each step, and before a result, while `is_tracing`."""
        if self.is_tracing(step):
            self._attempt(lambda: self._resume(step))

    def _resume(self, step: int) -> None:
        assert self._tracing
        last, self._traced_to = self._traced_to, step
        try:
            if last:
                self._tracing.send(step - last)
            else:
                self._trace_from = step
                next(self._tracing)
        except StopIteration:
            self._tracing = None

    def interrupt_tracing(self, step: int) -> None:
        """The loop has ended for now. Only growth in jumps can come from what runs meanwhile."""
        if self._tracing and self._trace_again:
            self.stop_tracing()
            self._tracing, self._trace_from, self._traced_to = self._trace_again(), step + 1, 0

    def is_tracing(self, step: int) -> bool:
        return self._tracing is not None and step >= self._trace_from

    def awaits_line(self, step: int) -> bool:
        """Whether a line should come within a few steps."""
        is_soon = self.is_tracing(step) and step <= self._trace_from + LEVEL_STEPS
        return is_soon and not any(holder.kept_at for holder in self._holders()[:1])

    @property
    def is_done(self) -> bool:
        return self.stage in (Stage.DONE, Stage.FAILED) and self._tracing is None

    def discard(self) -> None:
        self.stage, self.found = Stage.NAMES, None
        self._forget()

    def stop_tracing(self) -> None:
        procedure, self._tracing = self._tracing, None
        if procedure:
            procedure.close()


def _may_hide_a_leak(finding: Finding) -> bool:
    growth, allowed = finding.growth, finding.limits[finding.meter].per_step
    moves = bool(growth.cycle.height or growth.last_rise)
    return moves and (growth.smallest or 0) > limits.BLURRED * allowed


def _pages_rise(sampler: Sampler) -> bool:
    """As the heap falls, what it leaves unexplained rises too. Then the resident set does not."""
    return all(
        meter in sampler.latest and (values := sampler.recent(meter)["values"])[-1] > values[0]
        for meter in ("unexplained", "resident")
    )


def _note_return(found: "weakref.ref[Found]", sampler: "weakref.ref[Sampler]") -> None:
    if (finding := found()) and (loop := sampler()) and not tracing.is_paused():
        with tracing.paused():
            level = loop.sensors.read_afresh().get(finding.meter)
        finding.returned = None if level is None else (loop.step, level)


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
