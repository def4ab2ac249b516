"""A holder: the path to something that grows, and what it gains."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from .._base.units import STEP, Unit, format_bytes
from .._judge.ledger import Exemption
from .._judge.limits import CAPTURE_COPIES
from .paths import UNROOTED_PREFIX

# What the advice and the exemptions go by, besides the evidence.
Trait = Literal["numbers", "shared", "hook", "linked", "atexit", "opaque"]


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
    bytes_without_graphs: float = field(default=0, repr=False)  # that detaching would still leave
    traits: tuple[Trait, ...] = field(default=(), repr=False)
    exemption: Exemption = field(default="", repr=False)
    is_estimate: bool = field(default=False, repr=False)  # from a sample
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
        return bool(self.bound or self.exemption)

    @property
    def is_filling(self) -> bool:
        """Whether it states a capacity, and had not reached that when it last gained."""
        return self.bound is not None and self.bound.items < self.bound.capacity

    @property
    def is_unrooted(self) -> bool:
        return self.path.startswith(UNROOTED_PREFIX)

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
        """Where a sample gave far too many bytes, its counts are too high as well."""
        counts = self.counts
        if share < 0.5:
            counts = tuple((max(round(count * share), 1), noun) for count, noun in counts)
        return replace(self, bytes=self.bytes * share, counts=counts)

    def spread_over(self, steps: int) -> "Holder":
        """Return the same gain over more steps."""
        steps = max(steps, self.steps)
        most = self.most_bytes_per_step * self.steps / steps
        return replace(self, steps=steps, most_bytes_per_step=most)

    def describe(self) -> str:
        return f"{self.path}: {self.gain}"


def _counted(rate: float, noun: str) -> str:
    number = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
    return f"+{number} {noun}{'' if number == '1' else 's'}"


def with_exemption(holder: Holder, ignore: Sequence[str], log_bytes: float) -> Holder:
    """`log_bytes` is what a log of plain numbers may gain a step."""
    # `log` stands for `log[*]` and `log.rows`, and not for `logits`.
    if any(re.match(rf"{re.escape(path)}(?!\w)", holder.path) for path in ignore):
        return replace(holder, exemption="ignored")
    if holder.evidence == "test-capture":
        return replace(holder, exemption="capture")
    is_log = "numbers" in holder.traits and holder.bytes < log_bytes * holder.steps
    return replace(holder, exemption="log") if is_log and not holder.bound else holder


def most_gain(holder: Holder) -> float:
    return holder.most_bytes_per_step * (CAPTURE_COPIES if holder.exemption == "capture" else 1)


def scaled_to(bytes_per_step: float, holders: Sequence[Holder]) -> list[Holder]:
    """Scale the holders that were estimated down to what the meters saw. Estimates can overlap."""
    seen = sum(holder.bytes_per_step or 0 for holder in holders if holder.is_estimate)
    share = bytes_per_step / seen if seen > bytes_per_step > 0 else 1
    return [holder.scaled(share) if holder.is_estimate else holder for holder in holders]
