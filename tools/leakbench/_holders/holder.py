"""A holder: the path to something that grows, what it gains, and what that tells the judge."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from .._base.units import STEP, Unit, format_bytes
from .._judge.evidence import HolderEvidence
from .._judge.limits import (
    CAPTURE_COPIES,
    EXPLAINED_SHARE,
    FEWEST_ITEMS,
    HOLDER_SHARE,
    RARE_HOLDER_SHARE,
    UNEXPLAINED_SHARE,
)
from .._meters.table import METERS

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
        """Where a sample gave far too many bytes, its counts are too high as well."""
        counts = self.counts
        if self.is_estimate and share < 0.5:
            counts = tuple((max(round(count * share), 1), noun) for count, noun in counts)
        return replace(self, bytes=self.bytes * share, counts=counts)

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
    is_log = "numbers" in holder.traits and holder.bytes < log_bytes * holder.steps
    return replace(holder, exemption="log") if is_log and not holder.bound else holder


def shortlist(holders: Sequence[Holder], rate: float) -> list[Holder]:
    """Those that matter beside growth of `rate` bytes a step, the unexpected ones first."""
    expected = [holder for holder in holders if holder.is_expected]
    others = [holder for holder in holders if not holder.is_expected]
    least = HOLDER_SHARE * max((holder.most_bytes_per_step for holder in others), default=0)
    # Some table or other gains a few entries between any two snapshots.
    rare = max(least, RARE_HOLDER_SHARE * (rate - sum(map(most_gain, expected))))
    return [
        holder
        for holder in others
        if holder.most_bytes_per_step >= (least if _is_many(holder) else rare)
    ] + [
        holder
        for holder in expected
        if most_gain(holder) >= HOLDER_SHARE * rate or holder.exemption == "ignored"
    ]


def _is_many(holder: Holder) -> bool:
    return holder.is_steady and max(count for count, _ in holder.counts) >= FEWEST_ITEMS


def holder_evidence(holders: Sequence[Holder], rate: float) -> HolderEvidence:
    """`rate` is the growth that the meters saw meanwhile, in bytes a step."""
    expected = [holder for holder in holders if holder.is_expected]
    others = [holder for holder in holders if not holder.is_expected]
    bounds = [holder.bound for holder in expected if holder.bound and not holder.exemption]
    seen = sum(holder.bytes_per_step or 0 for holder in expected)
    at_most = sum(map(most_gain, expected))
    beyond, unexpected = max(rate - at_most, 0), sum(map(most_gain, others))
    # A batch that happens to be larger looks like a holder, but the meters do not bear it out.
    is_real = rate - seen > UNEXPLAINED_SHARE * unexpected
    counted = [holder for holder in others if is_real or holder.is_steady]
    measured_share = rate / max(sum(holder.most_bytes_per_step for holder in holders), 1)
    return HolderEvidence(
        is_named=(bool(others) and unexpected >= EXPLAINED_SHARE * beyond)
        or (bool(expected) and beyond < UNEXPLAINED_SHARE * rate),
        unexpected=sum(map(most_gain, counted)),
        expected=seen,
        expected_at_most=at_most,
        expected_counts=[
            name
            for name, meter in METERS.items()
            if any(holder.evidence in meter.counts for holder in expected)
        ],
        steps_to_fill=max((bound.steps_to_fill for bound in bounds), default=0),
        length_tested=sum(most_gain(holder) for holder in counted if holder.limit),
        steps_to_limit=max(
            (holder.limit.steps_to_fill for holder in counted if holder.limit), default=0
        ),
        steady=sum(
            most_gain(holder)
            for holder in counted
            if holder.is_steady and "numbers" not in holder.traits
        ),
        notes=[_why_expected(holder, measured_share) for holder in expected],
    )


def most_gain(holder: Holder) -> float:
    return holder.most_bytes_per_step * (CAPTURE_COPIES if holder.evidence == "test-capture" else 1)


def _why_expected(holder: Holder, measured_share: float) -> str:
    if holder.exemption == "ignored":
        return f"{holder.path} is ignored, as asked: {holder.gain}."
    if holder.exemption == "log":
        return f"{holder.path} is a log of plain numbers, too small to count: {holder.gain}."
    if holder.exemption == "emptied":
        return f"{holder.path} grew, and had been let go of by the end."
    if not holder.bound:
        return f"{holder.path} is pytest's own capture, and ends with the test."
    # The meters see all of an item and the search only a part, but they may see more besides.
    measured = holder.most_bytes_per_step * measured_share if measured_share <= 1 else 0
    gain = max(measured, holder.bytes_per_step or 0)
    size = format_bytes(holder.bound.capacity * gain / holder.bound.items_per_step)
    return f"{holder.path} stops at {holder.bound.capacity:,} items, about {size}."


def scaled_to(bytes_per_step: float, holders: Sequence[Holder]) -> list[Holder]:
    """So that together they gain no more than the meters saw. Estimates can overlap.

    The meters' rate may be that of what is left after a holder was emptied.
    """
    seen = sum(holder.bytes_per_step or 0 for holder in holders if holder.exemption != "emptied")
    share = bytes_per_step / seen if seen > bytes_per_step > 0 else 1
    return [holder.scaled(1 if holder.exemption == "emptied" else share) for holder in holders]
