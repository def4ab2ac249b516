"""Find the lines that keep a loop's memory, by tracing a few of its steps at a time."""

import os
import re
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from types import CodeType

from .._base.source import shown_lines
from .holder import Bound, Holder, SourceLine
from .levels import MeterProbe, QuickMeter
from .origin import is_general_file, is_user_file
from .raw import loaded_namespace
from .scopes import instructions_on
from .searcher import Searcher
from .tracing import Stack, Tracer, is_taken

_HOLDERS_TRACED, _TRIES = 3, 3
# One step finds a line, and the next the length tests around it. Steady growth shows within eight.
_FEWEST_STEPS, _STEADY_STEPS = 2, 8
LEVEL_STEPS = 4
_NO_HOLDER = ""
_LONGEST_LINE = 200
_HAS_F_STRING = re.compile(r"""\b[rR]?[fF][rR]?['"]""")  # whose names are hidden

# Is sent the number of steps that have passed since it was last, which may be none.
Tracing = Generator[None, int, None]


class Observer:
    """Traces the holders and then, if the largest has no line or there is none, a meter."""

    def __init__(
        self,
        searcher: Searcher,
        roots: Callable[[], Mapping[str, object]],
        exclude: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """What is allocated inside `exclude` is left out of the meters."""
        self.lost: list[Holder] = []  # objects that only tracing shows
        self.was_blocked = False  # for a debugger or a coverage tool
        self._searcher, self._roots, self._exclude = searcher, roots, exclude
        self._lines: dict[str, tuple[SourceLine, ...]] = {}  # by the holder's owner
        self._limits: dict[str, int] = {}
        self._in_hooks: set[str] = set()
        self._tries: Counter[object] = Counter()

    @property
    def lines_found(self) -> int:
        return len(self._lines)

    @property
    def unheld_lines(self) -> tuple[SourceLine, ...]:
        """After which the memory stays higher that no holder explains."""
        return () if self.lost else self._lines.get(_NO_HOLDER, ())

    def completed(self, holder: Holder) -> Holder:
        """With what tracing has shown of it."""
        limit, (items, items_per_step) = self._limits.get(holder.owner, 0), holder.length
        holds = limit > 0 and items <= limit + 1 and items_per_step > 0
        return replace(
            holder,
            kept_at=self._lines.get(holder.owner, ()),
            limit=Bound(limit, items, items_per_step) if holds else None,
            traits=(*holder.traits, "hook") if holder.owner in self._in_hooks else holder.traits,
        )

    def trace(
        self, holders: Sequence[Holder], level: QuickMeter | None, *, is_named: bool, every: int = 0
    ) -> Tracing:
        """`level` is the growth, which may come only `every` so many steps."""
        wanted = [it for it in holders[:_HOLDERS_TRACED] if self._is_wanted(it.owner)]
        owner = holders[0].owner if holders and is_named else _NO_HOLDER
        self.was_blocked = bool(wanted or level) and is_taken()
        if wanted and not self.was_blocked:
            yield from self._trace_holders(wanted, every)
        if level and self._is_wanted(owner, "level") and not is_taken():
            is_cycle = is_named and holders[0].evidence == "unrooted"
            yield from self._trace_level(MeterProbe(level, is_cycle=is_cycle), owner, every)

    def _is_wanted(self, owner: str, how: str = "marks") -> bool:
        self._tries[owner, how] += 1
        return owner not in self._lines and self._tries[owner, how] <= _TRIES

    def _trace_holders(self, holders: list[Holder], every: int) -> Tracing:
        probe = self._searcher.probe(self._roots(), holders)
        if not probe.watched:
            return
        rare = [it.steps for it in holders[:1] if not it.is_steady]
        steps, most = 0, max(_STEADY_STEPS, 2 * every, *rare)
        stacks: dict[str, Stack] = {}
        with Tracer(probe) as tracer:
            while tracer.is_running and steps < most:
                steps += yield
                tracer.end_step()
                for place, stack, limit in probe.found():
                    if stacks.get(place.owner) != stack:
                        stacks[place.owner] = stack
                        self._note(place.owner, stack, tracer)
                    self._limits[place.owner] = limit
                is_enough = len(stacks) == len(probe.watched) or steps >= _STEADY_STEPS
                if steps >= _FEWEST_STEPS and stacks and is_enough:
                    return
                if probe.was_cut_short and not stacks:
                    break
        if probe.was_cut_short and not stacks and self._is_wanted(holders[0].owner):
            yield from self._trace_holders(holders, every)

    def _trace_level(self, probe: MeterProbe, owner: str, every: int) -> Tracing:
        with Tracer(probe) as tracer:
            while tracer.is_running and probe.steps < max(_STEADY_STEPS, every):
                tracer.only_inside = probe.found
                steps = yield
                tracer.end_step()
                if tracer.is_running and steps:
                    probe.end_steps(steps)
                if probe.found != tracer.only_inside:
                    self._note(owner, probe.found, tracer)
        if owner == _NO_HOLDER and probe.lost:
            self.lost = probe.lost
            self._note(owner, probe.found, tracer)

    def _note(self, owner: str, stack: Stack, tracer: Tracer) -> None:
        with self._exclude():
            self._lines[owner] = _source_lines(stack, tracer.codes)
            if any(_calls_a_hook(tracer.codes[code], abs(line)) for code, line in stack[:-1]):
                self._in_hooks.add(owner)


def _calls_a_hook(code: CodeType, line: int) -> bool:
    is_torchs = code.co_filename.endswith(os.path.join("nn", "modules", "module.py"))  # noqa: PTH118
    return is_torchs and any("hook" in it.argrepr.split(", ") for it in instructions_on(code, line))


def _source_lines(stack: Stack, codes: Mapping[int, CodeType]) -> tuple[SourceLine, ...]:
    """The innermost line, then the library that called torch or Python there, then the user."""
    frames = [(codes[code], abs(line)) for code, line in reversed(stack)]
    chosen = frames[:1]
    for code, line in frames[1:]:
        file, last = code.co_filename, chosen[-1][0].co_filename
        if is_user_file(last):
            break
        is_librarys_call = is_general_file(last) and not is_general_file(file)
        if is_librarys_call or (is_user_file(file) and file != "<string>"):
            chosen.append((code, line))
    return tuple(SourceLine(_file_name(code), line, _text(code, line)) for code, line in chosen)


def _file_name(code: CodeType) -> str:
    """A notebook's cell has a made-up file, and is known to its user by its number."""
    shell = loaded_namespace("IPython.core.getipython").get("get_ipython", lambda: None)()
    cell = getattr(shell and shell.compile, "format_code_name", lambda _: None)(code.co_filename)
    return " ".join(cell) if cell else code.co_filename


def _text(code: CodeType, line: int) -> str:
    """Nothing if the file has been edited since it was loaded, and so has other names there."""
    text = "".join(shown_lines(code.co_filename, line)[line - 1 : line]).strip()
    names = {
        instruction.argval
        for instruction in instructions_on(code, line)
        if re.fullmatch(r"(LOAD|STORE)_(NAME|GLOBAL|FAST|DEREF|ATTR|METHOD)", instruction.opname)
    }
    # A private name is mangled, and a comprehension's variable may be on another line.
    words = re.findall(r"\w+", text)
    missing = [name for name in names if name.isidentifier() and not name.endswith(tuple(words))]
    return (
        text[:_LONGEST_LINE] if len(missing) <= len(names) / 3 or _HAS_F_STRING.search(text) else ""
    )
