"""A holder: the path to something that grows, and what it gains."""

from dataclasses import dataclass, field, replace
from typing import Literal

from .._base.units import STEP, Unit, format_bytes

# Why growth is no leak, besides a capacity: the user asked, it is a small log, or it was let go of.
Exemption = Literal["", "ignored", "log", "emptied"]
# What the advice and the exemptions go by, besides the evidence.
Trait = Literal["numbers", "shared", "hook", "linked", "atexit"]


@dataclass(frozen=True)
class Bound:
    """How many items a container can take."""

    capacity: int
    items: int  # when it was last searched
    items_per_step: float

    @property
    def steps_to_fill(self) -> float:
        return (self.capacity - self.items) / self.items_per_step


@dataclass(frozen=True)
class SourceLine:
    file: str
    number: int
    text: str


@dataclass(frozen=True)
class Holding:
    """What one path holds at one moment."""

    path: str
    bytes: int
    device: str


@dataclass(frozen=True)
class Holder:
    path: str
    steps: int  # in which it gained what follows
    counts: tuple[tuple[int, str], ...]  # such as (14, "node")
    bytes: float  # only those that were seen, so a lower bound
    evidence: str
    bound: Bound | None = None  # a capacity that the container states
    limit: Bound | None = None  # a number that the keeping code compares its length with
    # The line that keeps the memory; then, if that is a library's, the calls that led there.
    kept_at: tuple[SourceLine, ...] = ()
    outcome: str = field(default="", repr=False)  # a sentence on why its growth is no leak
    # With what the search cannot measure, at a generous guess. It is compared, and never shown.
    most_bytes_per_step: float = field(default=0, repr=False)
    length: tuple[int, float] = field(default=(0, 0), repr=False)  # its container's, and the gain
    owner: str = field(default="", repr=False)  # the search's path of what the job adds to
    size: tuple[int, float] = field(default=(0, 0), repr=False)  # of all it holds, and the gain
    bytes_without_graphs: float = field(default=0, repr=False)  # that detaching would still leave
    traits: tuple[Trait, ...] = field(default=(), repr=False)
    exemption: Exemption = field(default="", repr=False)
    unit: Unit = field(default=STEP, repr=False)

    def __str__(self) -> str:
        return self.path

    @property
    def bytes_per_step(self) -> float | None:
        return self.bytes / self.steps if self.bytes >= self.steps else None

    @property
    def is_steady(self) -> bool:
        """Whether it gains something at least every other step."""
        return 2 * max((count for count, _ in self.counts), default=0) >= self.steps

    @property
    def is_expected(self) -> bool:
        """Whether its growth is no leak."""
        return bool(self.bound or self.exemption) or self.evidence == "test-capture"

    @property
    def has_graphs(self) -> bool:
        return any(noun == "node" for _, noun in self.counts)

    @property
    def gain(self) -> str:
        """Such as `+14 nodes, +2.7 MiB a step`. What is rare is given as it was seen."""
        units = self.steps * self.unit.per_step
        is_rate = not self.counts or 2 * max(count for count, _ in self.counts) >= units
        per = units if is_rate else 1
        parts = [_counted(count / per, noun) for count, noun in self.counts]
        if self.bytes >= per or not parts:
            parts.append(format_bytes(self.bytes / per, signed=True))
        period = f"a {self.unit.name}" if is_rate else f"in {self.unit.span(self.steps)}"
        return f"{', '.join(parts)} {period}"

    def scaled(self, share: float) -> "Holder":
        """Bytes that are far too many were estimated from a sample, and so were the counts."""
        counts = tuple((max(round(count * share), 1), noun) for count, noun in self.counts)
        return replace(
            self, bytes=self.bytes * share, counts=counts if share < 0.5 else self.counts
        )

    def describe(self) -> str:
        return f"{self.path}: {self.gain}"


def _counted(rate: float, noun: str) -> str:
    number = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
    return f"+{number} {noun}{'' if number == '1' else 's'}"
