"""One loop's search: its snapshots, and the tracing that finds the lines of what they show."""

from collections.abc import Callable
from functools import partial

from .._judge.findings import Findings
from .._judge.ledger import Books
from .._judge.limits import HELD_BYTES, QUARTER, RISES
from .bookkeeper import Bookkeeper, Job
from .explanation import Explanation, explain
from .holder import Holder
from .losses import QuickMeter
from .observe import LEVEL_STEPS, Observer, Tracing


class TracedSteps:
    """Runs a tracing procedure over the steps from a planned one on."""

    def __init__(self) -> None:
        self._procedure: Tracing | None = None
        self._again: Callable[[], Tracing] | None = None
        self._first = self._latest = 0

    @property
    def is_planned(self) -> bool:
        return self._procedure is not None

    @property
    def has_begun(self) -> bool:
        return self.is_planned and self._latest > 0

    def plan(self, procedure: Callable[[], Tracing], first: int, *, is_rare: bool) -> None:
        self.stop()
        self._procedure = procedure()
        self._again = None if is_rare else procedure
        self._first = first
        self._latest = 0

    def is_due(self, step: int) -> bool:
        return self.is_planned and step >= self._first

    def has_just_begun(self, step: int) -> bool:
        return self.is_due(step) and step <= self._first + LEVEL_STEPS

    def resume(self, step: int) -> None:
        """Call after each step, and before a result."""
        if not (self._procedure and self.is_due(step)):
            return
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
        """Start again after a pause in the loop. Only rare growth can come from what runs then."""
        if self._procedure and self._again:
            self.plan(self._again, step + 1, is_rare=False)

    def stop(self) -> None:
        procedure, self._procedure = self._procedure, None
        if procedure:
            procedure.close()


class Search:
    """Only for a thread of the job's, at a moment that is safe."""

    def __init__(self, job: Job) -> None:
        self.keeper = Bookkeeper(job)
        self.observer = Observer(self.keeper.searcher, job.roots, job.exclude)
        self.traced = TracedSteps()

    def books(self, keeper: Bookkeeper | None = None) -> Books:
        """Return a copy of the books, with what tracing has shown of the code's length tests."""
        keeper = keeper or self.keeper
        books = keeper.copy_of_books()
        for number, account in enumerate(books["holders"]):
            if limit := self.observer.completed(keeper.holders[number]).limit:
                step = books["snapshots"][keeper.gained_at[number]]["step"]
                account["trimmed_at"] = max(step + round(limit.steps_to_fill), 1)
        return books

    def explain(self, seen: Findings, keeper: Bookkeeper | None = None) -> Explanation:
        return explain(seen, keeper or self.keeper, self.observer)

    def seek_lines(self, step: int, seen: Findings, python_share: float | None = None) -> None:
        """Plan to trace what has no line yet. Rare growth is traced from shortly before it is due.

        `python_share` is the part of the growth in Python's small objects, if that is known.
        """
        if self.traced.has_begun:
            return
        found = self.explain(seen)
        growth = seen.shown.growth
        holders = [holder for holder in found.holders if holder.is_steady or growth.rises > 1]
        holders += self._piles(seen, holders)
        every = round(growth.period)
        meter = None
        if seen.has_growth and growth.trend == "growing" and self.keeper.has_searched_process:
            name = seen.shown.meter
            beyond = seen.remainders[name].growth if name in seen.remainders else growth
            meter = QuickMeter.of(name, beyond.per_step or 0, every, python_share)
        start = growth.last_rise + round((1 - QUARTER) * every) if every else step
        is_named = found.is_named
        if (meter and not is_named) or not all(holder.kept_at for holder in holders):
            procedure = partial(self.observer.trace, holders, meter, is_named=is_named, every=every)
            self.traced.plan(procedure, max(start, step), is_rare=bool(every))
            self.traced.resume(step)

    def _piles(self, seen: Findings, named: list[Holder]) -> list[Holder]:
        """Return the other holders that are piling up now. A report names them if they stop."""
        keeper = self.keeper
        latest = len(keeper.books["snapshots"]) - 1
        owners = {holder.owner for holder in named}
        piles = [
            self.observer.completed(keeper.holders[each.number])
            for each in sorted(seen.holders, key=lambda each: -each.peak)
            if keeper.gained_at[each.number] == latest and each.state != "exempt"
            if each.peak >= HELD_BYTES / RISES or each.account["bounded_until"]
        ]
        return [holder for holder in piles if holder.is_steady and holder.owner not in owners]

    @property
    def notes(self) -> list[str]:
        no_line = "There is no line, since a debugger or a coverage tool was tracing the job."
        notes = [self.keeper.searcher.cut_short, no_line if self.observer.was_blocked else ""]
        return list(filter(None, notes))
