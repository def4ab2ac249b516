"""Find the lines that keep a loop's memory, by tracing a few of its steps at a time.

| The memory is                    | Its line is the one that            | Seen by       |
|----------------------------------|-------------------------------------|---------------|
| in a container, or a chain       | adds to it                          | `HolderProbe` |
| a thread's                       | starts the thread                   | `ThreadProbe` |
| in objects that no name reaches  | closes their cycle, or makes them   | `CycleProbe`  |
| in nothing that Python can see   | leaves a meter higher               | `MeterProbe`  |
"""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace

from . import paths
from .births import CycleProbe, ThreadProbe
from .blame import REPEATS
from .holder import Bound, Holder, SourceLine
from .losses import MeterProbe, QuickMeter
from .searcher import Searcher
from .source import is_inside_a_hook, says_something, source_lines
from .tracing import Stack, Tracer, is_taken
from .whole_process import thread_names_in

_HOLDERS_TRACED = 3
_TRIES = 3
_STEADY_STEPS = 8  # within which steady growth repeats
LEVEL_STEPS = 4
_NO_HOLDER = ""

# Is sent the number of steps that have passed since it was last, which may be none.
Tracing = Generator[None, int, None]


class Observer:
    """Traces the holders and then, if they do not explain the growth, a meter."""

    def __init__(
        self,
        searcher: Searcher,
        roots: Callable[[], Mapping[str, object]],
        exclude: Callable[[], AbstractContextManager[object]] = nullcontext,
        entrances: Collection[str] = (),
    ) -> None:
        """What is allocated inside `exclude` is left out of the meters.

        Under a test runner, `entrances` are the files of the code that it runs.
        """
        self._entrances = entrances
        self.lost: list[Holder] = []  # objects that only tracing shows
        self.package = ""  # that the line of the memory without a holder calls
        self.was_blocked = False  # for a debugger or a coverage tool
        self._searcher = searcher
        self._roots = roots
        self._exclude = exclude
        self._lines: dict[str, tuple[SourceLine, ...]] = {}  # by the holder's owner
        self._limits: dict[str, int] = {}
        self._in_hooks: set[str] = set()
        self._tries: Counter[str] = Counter()

    @property
    def lines_found(self) -> int:
        return len(self._lines)

    @property
    def unheld_lines(self) -> tuple[SourceLine, ...]:
        """The line that loses the memory which no holder explains."""
        return () if self.lost else self._lines.get(_NO_HOLDER, ())

    def completed(self, holder: Holder) -> Holder:
        """Return a holder with what tracing has shown of it."""
        limit = self._limits.get(holder.owner, 0)
        items, items_per_step = holder.length
        holds = limit > 0 and items <= limit + 1 and items_per_step > 0
        return replace(
            holder,
            kept_at=self._lines.get(holder.owner, ()),
            limit=Bound(limit, items, items_per_step) if holds else None,
            traits=(*holder.traits, "hook") if holder.owner in self._in_hooks else holder.traits,
        )

    def trace(
        self, holders: Sequence[Holder], meter: QuickMeter | None, *, is_named: bool, every: int = 0
    ) -> Tracing:
        """Trace the holders and, unless they name the growth, its `meter`.

        The growth may come only `every` so many steps.
        """
        holders = [holder for holder in holders if holder.owner != _NO_HOLDER]
        wanted = [holder for holder in holders[:_HOLDERS_TRACED] if self._is_wanted(holder.owner)]
        self.was_blocked |= bool(wanted or (meter and not is_named)) and is_taken()
        threads = [holder for holder in wanted if holder.evidence == "threads"]
        unrooted = [holder for holder in wanted if _gains_unrooted_instances(holder)]
        others = [holder for holder in wanted if holder not in (*threads, *unrooted)]
        # Beside a larger holder, unrooted objects mostly hang from what that one has.
        for holder in (*threads[:1], *(each for each in unrooted if each is holders[0])):
            if not is_taken():
                yield from self._trace_births(holder, meter, every)
        if others and not is_taken():
            yield from self._trace_additions(others, every)
        if meter and not is_named and self._is_wanted(_NO_HOLDER) and not is_taken():
            yield from self._trace_meter(MeterProbe(meter), _NO_HOLDER)

    def _is_wanted(self, owner: str) -> bool:
        self._tries[owner] += 1
        return owner not in self._lines and self._tries[owner] <= _TRIES

    def _trace_additions(self, holders: list[Holder], every: int) -> Tracing:
        probe = self._searcher.probe(self._roots(), holders)
        if not probe.watched:
            return
        repeats = {holder.owner: _repeats(holder) for holder in holders}
        stacks: dict[str, Stack] = {}
        steps = 0
        with Tracer(probe, self._entrances) as tracer:
            while tracer.is_running and not _has_waited(holders[0], every, steps, tracer):
                steps += yield
                tracer.end_step()
                for owner, stack, limit in probe.found(repeats):
                    if stacks.get(owner) != stack:
                        stacks[owner] = stack
                        self._note(owner, stack, tracer)
                    self._limits[owner] = limit
                has_first = holders[0].owner in stacks and tracer.steps >= _STEADY_STEPS
                # The step after a line's first shows the length tests around it.
                if steps > 1 and (len(stacks) == len(probe.watched) or has_first):
                    return
                if probe.was_cut_short and not stacks:
                    break
        if probe.was_cut_short and not stacks and self._is_wanted(holders[0].owner):
            yield from self._trace_additions(holders, every)

    def _trace_births(self, holder: Holder, meter: QuickMeter | None, every: int) -> Tracing:
        probe: ThreadProbe | CycleProbe
        if holder.evidence == "threads":
            probe = ThreadProbe(thread_names_in(holder.owner))
        else:
            probe = CycleProbe(
                self._searcher.classes_of(holder), self._reached, has_graphs=holder.has_graphs
            )
        steps = 0
        with Tracer(probe, self._entrances) as tracer:
            while tracer.is_running and not _has_waited(holder, every, steps, tracer):
                steps += yield
                tracer.end_step()
                if stack := probe.found(tracer.steps, _repeats(holder)):
                    return self._note(holder.owner, stack, tracer)
        # What no variable ever has is made and lost within one line, and the meter shows which.
        if meter and isinstance(probe, CycleProbe) and not (probe.has_seen_any or is_taken()):
            yield from self._trace_meter(MeterProbe(meter), holder.owner)

    def _trace_meter(self, probe: MeterProbe, owner: str) -> Tracing:
        found: Stack = ()
        with ExitStack() as undo:
            undo.callback(probe.release)  # on this thread too, if another has stopped the tracer
            tracer = undo.enter_context(Tracer(probe, self._entrances))
            while tracer.is_running and probe.rounds_without_news < _STEADY_STEPS:
                tracer.only_inside = probe.suspected
                steps = yield
                tracer.end_step()
                if tracer.is_running and steps:
                    probe.end_steps(tracer, steps)
                if probe.found != found and says_something(probe.found, tracer.codes):
                    found = probe.found
                    self._note(owner, found, tracer)
                    self.package = probe.package
                self.lost = probe.lost if owner == _NO_HOLDER else self.lost

    def _reached(self) -> set[int]:
        return self._searcher.reached(self._roots())

    def _note(self, owner: str, stack: Stack, tracer: Tracer) -> None:
        with self._exclude():
            self._lines[owner] = source_lines(stack, tracer.codes)
            if is_inside_a_hook(stack, tracer.codes):
                self._in_hooks.add(owner)


def _gains_unrooted_instances(holder: Holder) -> bool:
    return holder.evidence == "unrooted" and holder.owner == paths.root_of(holder.owner)


def _repeats(holder: Holder) -> int:
    """Return the steps in which a line must add to a holder. A rare addition is seen only once."""
    return REPEATS if holder.is_steady else 1


def _has_waited(holder: Holder, every: int, steps: int, tracer: Tracer) -> bool:
    """Return True if a line should have shown by now. Several steps may pass between two looks."""
    needed = max(2 * every, 0 if holder.is_steady else holder.steps)
    return tracer.steps >= _STEADY_STEPS and steps >= needed
