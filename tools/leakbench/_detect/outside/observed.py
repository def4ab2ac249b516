"""One process of the job as the command sees it, and the entries that it has earned."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..._base.harmless import suppress
from ..._base.units import format_bytes
from ..._judge.ledger import Ending
from ..._judge.limits import (
    ALIKE,
    FEWEST_STEPS,
    FIRST_COPIES,
    OUTSIDE_HEAP,
    QUARTER,
    UNEXPLAINED_BYTES,
)
from ..._meters import cuda
from ..._meters.errors import UnreadableError
from ..._meters.pages import Pages
from ..._meters.process import private_bytes
from ..._meters.table import Readings
from ..result import Result, make_record
from ..statement import StatedRecord, Statement, summary_of
from .entry import Entry, with_ending
from .stretch import Stretch

_NOT_PYTHON = "This program was measured only from outside, by its pages."
_NOT_LOADED = (
    "This Python could not load leakbench, so it was measured only from outside. It takes Python "
    "3.10 or later, without -E, -I or -S, and the environment that the command has set."
)
_NOT_STARTED = (
    "The job was measured only from outside, by its pages. Started again under `leakbench watch`, "
    "it would be judged by its steps, and the report would name the holder and the line."
)
_FELL_SILENT = "The process told nothing of this last stretch, so it was measured from outside."
_COPIES = (
    "A forked process copies its parent's pages as it reads the Python objects on them. If that "
    "is a data set, store it in arrays."
)
_UNSEEN_GPU = "No meter here can see this process's GPU memory."


def stated_entry(record: StatedRecord) -> Entry:
    statement = record["process"]
    plain = {key: value for key, value in record.items() if key != "process"}
    rank = statement["rank"]
    is_ranks_own = rank is not None and record["scenario"]
    return Entry(
        record=plain,  # type: ignore[arg-type]
        summary=statement,
        name=f"rank {rank}" if is_ranks_own else statement["name"],
        rank=rank,
        started=statement["began"],
        began=statement["began"],
        ended=statement["made"],
    )


def unexplained_entry(result: Result, name: str, started: float, ended: float) -> Entry:
    return Entry(
        record=make_record(result, environment=lambda _: {}),
        summary=summary_of(result),
        name=name,
        rank=None,
        started=started,
        began=started,
        ended=ended,
        is_explained=False,
    )


class Observed:
    """It lasts from a fork or an exec to the next exec, or to the end."""

    def __init__(
        self,
        pid: int,
        pages: Pages,
        now: float,
        parent: "Observed | None",
        *,
        allow: float,
        is_root: bool,
        is_attached: bool,
    ) -> None:
        self.pid = pid
        self.pages = self._first = pages
        self.record: StatedRecord | None = None  # its latest
        self.is_root = is_root
        self.ended = math.inf
        self.is_python = _runs_python(pid)
        self._parent = parent
        self._started = now
        self._allow = allow
        self._is_attached = is_attached  # it was running before the command was
        self._unexplained = Stretch(now, allow, pid)
        self._explained_peak = pages.peak if is_attached else pages.own
        self._copies: Stretch | None = None
        self._forks_own = 0  # the pages that a fork has for itself, when they were last read
        self._gpu: Readings = {}
        self._blind: list[str] = []

    @property
    def statement(self) -> Statement | None:
        return self.record["process"] if self.record else None

    @property
    def has_finished(self) -> bool:
        """Whether it has made its last statement, as a process that is killed has not."""
        return bool(self.statement and self.statement["is_final"])

    @property
    def private_bytes(self) -> int:
        """What its end would free. A fork shares most of its pages with its parent."""
        is_shared = self.pages.is_fork and self.is_python
        return self._forks_own if is_shared else self.pages.own

    @property
    def rank(self) -> int | None:
        if self.statement:
            return self.statement["rank"]
        return self._parent.rank if self._parent else None

    @property
    def has_grown(self) -> bool:
        """Whether it has gained more than pages wander by, since it last explained itself."""
        gained = max(self.pages.peak - self._explained_peak, self._unexplained.most_gained)
        return gained >= (UNEXPLAINED_BYTES if self._is_watched() else OUTSIDE_HEAP.noise)

    def _is_watched(self) -> bool:
        """Return True if it has a watcher of its own, be that asleep, as it is in a new fork."""
        is_watched_fork = self.pages.is_fork and self._parent and self._parent._is_watched()
        return not self._is_attached and bool(self.record or is_watched_fork)

    def add(self, now: float, pages: Pages) -> None:
        self.pages = pages
        self._unexplained.add(now, {"own_pages": pages.own} | self._gpu)

    def read_slow_meters(self, now: float) -> None:
        """Read its GPU memory and, of a fork, the pages that it has copied from its parent."""
        if self._gpu or cuda.has_context(self.pid):
            try:
                self._gpu = {"worker_gpu": cuda.driver_bytes([self.pid])}
            except UnreadableError:
                self._blind = [] if self._gpu else [_UNSEEN_GPU]
        if self.pages.is_fork and self.is_python:
            stated = self.statement["most_gained"] if self.statement else 0
            self._forks_own = private_bytes(self.pid)
            copied = self._forks_own - max(self.pages.own - self._first.own, stated)
            if copied > FIRST_COPIES:
                self._copies = self._copies or Stretch(now, self._allow, self.pid)
                self._copies.add(now, {"worker_pages": copied})

    def take(self, record: StatedRecord) -> None:
        """Take its newest record, which explains all that it has done until then."""
        self.record = record
        self.is_python = True
        if not self._is_attached:
            self._unexplained = Stretch(record["process"]["made"], self._allow, self.pid)
            self._explained_peak = record["process"]["peak_bytes"]

    def entries(self, ending: Ending | None) -> Iterator[Entry]:
        """Yield its own entry, and those from outside. `ending` is None if nothing is known."""
        statement = self.statement
        if self.record and statement:
            entry = self._placed(stated_entry(self.record))
            yield with_ending(entry, ending) if ending and self._is_news(ending) else entry
            if entry.has_growth or (self._is_attached and statement["harmless"]):
                return
        is_whole = not self._is_watched() and (self.is_python or self.is_root)
        if self._unexplained.readings and (self.has_grown or is_whole):
            outside = self._outside_entry(ending or "finished")
            yield from [outside] if outside.has_growth or (is_whole and not statement) else []
        if self._copies:
            copies = self._entry_of(self._copies.result(ending or "finished", [_COPIES]))
            # Workers that each epoch starts anew give their copies back.
            yield from [replace(copies, least_share=1 / ALIKE)] if copies.has_growth else []

    def _is_news(self, ending: Ending) -> bool:
        """Return True if the command knows more of how it ended than its record says."""
        assert self.record
        stated = self.record["ending"]
        if self.has_finished:
            return stated == "finished" and ending in ("error", "signal")
        return stated != ending and (stated != "running" or ending == "out_of_memory")

    def _outside_entry(self, ending: Ending) -> Entry:
        is_glimpse = self._unexplained.readings < FEWEST_STEPS
        gained = self.pages.peak - self._explained_peak
        notes = [self._why_from_outside()]
        notes += [f"It gained {format_bytes(gained)}."] if is_glimpse and self.has_grown else []
        blind = [] if self.record else self._blind
        entry = self._entry_of(self._unexplained.result(ending, notes, blind))
        if is_glimpse and gained >= UNEXPLAINED_BYTES and not self.has_finished:
            entry.summary["standing"]["has_growth"] = True
            entry.summary["most_gained"] = gained
        if self.is_python and not is_glimpse:
            return replace(entry, is_certain=True)
        return replace(entry, least_share=QUARTER)  # such as a compiler, or an unpacker

    def _why_from_outside(self) -> str:
        if not self.is_python:
            return _NOT_PYTHON
        if self._is_attached:
            return _NOT_STARTED
        return _FELL_SILENT if self._is_watched() else _NOT_LOADED

    def _entry_of(self, result: Result) -> Entry:
        name = self.statement["name"] if self.statement else self.pages.name
        return self._placed(unexplained_entry(result, name, self._started, self.ended))

    def _placed(self, entry: Entry) -> Entry:
        return replace(
            entry,
            name=f"{entry.name} (pid {self.pid})" if self._is_attached else entry.name,
            rank=self.rank,
            started=self._started,
            ended=self.ended,
            is_root=self.is_root,
        )


def _runs_python(pid: int) -> bool:
    with suppress(OSError):
        return Path(os.readlink(f"/proc/{pid}/exe")).name.startswith("python")  # noqa: PTH115
    return False
