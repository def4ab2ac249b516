"""What is known of a loop, as plain data: its text and its record are made from this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from .._base.units import Unit
from .._holders import Holder, Holding, SourceLine
from .._holders.garbage import Cycle
from .._judge.decision import Decision, Verdict
from .._judge.ledger import Ending
from .._judge.process import ResidentRise
from .._judge.trends import Traces
from .._lines import LineMemory


@dataclass(frozen=True)
class Measured:
    """What lies behind the answer. Readings have no baseline taken off."""

    decision: Decision
    unit: Unit
    backend: str
    traces: Traces
    baseline: Mapping[str, int]
    latest: Mapping[str, int]
    highest: Mapping[str, int]
    runs_out: str
    searched: Literal["", "names", "process"] = ""
    explained: bool = False  # the holders account for the growth
    package: str = ""  # that the line of the memory without a holder calls
    rest: str = ""  # where the growth is that their own bytes leave out
    is_python: bool = False  # most of the growth is Python's small objects
    has_garbage: bool = False  # that the running collector frees
    cycle: Cycle | None = None  # that keeps most of the garbage
    is_collectable: bool = False  # by a collection, whether or not the collector runs
    was_collected: bool = False
    collector_runs: bool = True
    resident_rise: ResidentRise | None = None
    recorder_allowance: float = 0


@dataclass(frozen=True)
class Outside:
    """Growth in a part of the job whose steps are not those of the verdict."""

    when: Literal["before", "between", "after"]  # those steps
    bytes: int
    holder: Holder | None


@dataclass(frozen=True)
class ResultData:
    """docs/check-and-watch.md describes each field. None of them keeps the user's objects alive."""

    verdict: Verdict
    reason: str
    steps: int
    next: str = ""  # what the user can do to get a verdict
    meter: str = "heap"
    bytes_per_step: float | None = None
    smallest_leak: float | None = None
    holders: list[Holder] = field(default_factory=list)
    harmless: list[Holder] = field(default_factory=list)  # they grew too, and are not the leak
    outside: Sequence[Outside] = ()
    kept_at: tuple[SourceLine, ...] = ()  # of the memory that no holder explains
    collectable_bytes: int | None = None
    steps_left: int | None = None
    seconds_left: float | None = None
    notes: Sequence[str] = ()
    lines: Sequence[LineMemory] = field(default=(), repr=False)
    name: str = field(default="step", repr=False)
    origin: str = field(default="check", repr=False)
    measured: Measured | None = field(default=None, repr=False)  # None when no step ran
    ending: Ending = field(default="finished", repr=False)
    holdings: Sequence[Holding] = field(default=(), repr=False)  # when memory ran out
    most_gained: int = field(default=0, repr=False)  # at any reading, over the first

    @property
    def decision(self) -> Decision | None:
        return self.measured.decision if self.measured else None
