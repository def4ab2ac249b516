"""The one wording of what is known of a result, for the terminal, for reports and for a job."""

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from .._base.units import STEP, Unit, format_bytes
from .._meters.table import is_count, label_of
from .._records.record import (
    GROWTH,
    HolderRecord,
    HoldingRecord,
    LineRecord,
    OutsideRecord,
    Record,
    VariantRecord,
)
from .text import ending_text, growing_counts

HOLDERS_SHOWN, HOLDINGS_SHOWN, LINES_SHOWN = 3, 8, 3
NO_HOLDER = "no Python object that the search reached grows"


class Topic(Enum):
    """Each has a label for the terminal, and one for a report."""

    REASON = "reason", "Reason"
    NEXT = "next", "To get a verdict"
    ENDED = "ended", "Ended"
    HOLDS = "holds", "Held"
    COUNTS = "counts", "Counts"
    HOLDER = "holder", "Holder"
    HARMLESS = "harmless", "Grew, and is no leak"
    OUTSIDE = "also", "Outside the counted steps"
    LINE = "line", "Kept at"
    CALLER = "from", "Called at"
    MAKER = "line", "Allocated at"  # of memory that has no holder
    FILLER = "filled", "Filled at"  # the line of a harmless holder
    PACKAGE = "calls", "Calls"
    REST = "rest", "The rest"
    AT_PEAK = "at peak", "Alive at the peak"
    GC = "gc", "gc.collect()"
    RANKS = "rank peaks", "Peak of each rank"
    MEMORY = "memory", "Memory"
    LASTS = "lasts", "Lasts"
    TREND = "trend", "Lowest reading in each quarter of the run"
    LIMITS = "limits", "Limits"
    FIX = "fix", "Fix"
    ADVICE = "advice", "Advice"
    LIKE = "like", "Like"
    NOTE = "note", "Note"
    SKIPPED = "skipped", "Not measured"
    RECORD = "record", "Record"

    def __init__(self, label: str, title: str) -> None:
        self.label, self.title = label, title


class Remark(NamedTuple):
    topic: Topic
    text: str = ""
    code: str = ""  # a piece of the user's program
    place: str = ""  # its file and line
    variant: str = ""  # named only if it is not the one that the result is about

    @property
    def title(self) -> str:
        return self.topic.title + (f" ({self.variant})" if self.variant else "")

    def __str__(self) -> str:
        said = "  ".join(
            filter(None, [self.place, ": ".join(filter(None, [self.code, self.text]))])
        )
        return f"in {self.variant}, {said}" if self.variant else said


def holder_remarks(
    holders: Sequence[HolderRecord], topic: Topic = Topic.HOLDER
) -> Iterator[Remark]:
    for holder in holders[:HOLDERS_SHOWN]:
        yield Remark(topic, holder["gain"], holder["path"])
        first = Topic.FILLER if topic is Topic.HARMLESS else Topic.LINE
        yield from line_remarks(holder.get("kept_at", []), first)


def outside_remarks(growths: Sequence[OutsideRecord]) -> Iterator[Remark]:
    for growth in growths[:HOLDERS_SHOWN]:
        holder = growth["holder"]
        text = f"{format_bytes(growth['bytes'])} gained {growth['when']} the counted steps"
        yield Remark(Topic.OUTSIDE, text, holder["path"] if holder else "")
        yield from line_remarks(holder.get("kept_at", []) if holder else [])


def line_remarks(lines: Sequence[LineRecord], first: Topic = Topic.LINE) -> Iterator[Remark]:
    for depth, line in enumerate(lines[:LINES_SHOWN]):
        topic = Topic.CALLER if depth else first
        place = f"{line['file']}:{line['number']}"
        yield Remark(topic, code=line["text"].strip(), place=place)


def holding_remarks(holdings: Sequence[HoldingRecord]) -> Iterator[Remark]:
    for held in holdings[:HOLDINGS_SHOWN]:
        yield Remark(
            Topic.HOLDS, f"{format_bytes(held['bytes'])} on {held['device']}", held["path"]
        )


def smallest_leak_text(bytes_per_step: float, unit: Unit = STEP) -> str:
    return f"a leak above {unit.rate(bytes_per_step)} would have shown"


def record_remarks(record: Record, *, brief: bool = False) -> list[Remark]:
    """The answers to what a maintainer asks next. With `brief`, only those that are news."""
    found = [Remark(Topic.ENDED, ending)] if brief and (ending := ending_text(record)) else []
    found += [Remark(Topic.REASON, record["reason"])] if record["reason"] else []
    for name, variant in record["variants"].items():
        if variant["verdict"] and (name != "fixed" or variant["verdict"] != "clean"):
            about = [Remark(Topic.NEXT, variant["next"])] if "next" in variant else []
            about += [*_holders(variant, brief), *_collection(variant, brief)]
            about += _rank_peaks(variant)
            about += _trend(variant, brief) if record["kind"] == "growth" else []
            found += [remark._replace(variant=name if name == "fixed" else "") for remark in about]
    return found + [Remark(Topic.NOTE, note) for note in record["notes"]]


def _holders(variant: VariantRecord, brief: bool) -> Iterator[Remark]:
    holders = variant["holders"]
    if brief and (counts := growing_counts(variant)):  # a report's headline has them
        yield Remark(Topic.COUNTS, ", ".join(counts))
    if holders is None and variant["growing"] and variant["verdict"] == "leak" and not brief:
        yield Remark(Topic.HOLDER, "no search was made")
    yield from holder_remarks(holders or ())
    if holders == [] and variant["verdict"] != "clean":
        yield Remark(Topic.HOLDER, NO_HOLDER)
    yield from line_remarks(variant.get("kept_at", []), Topic.MAKER)
    yield from outside_remarks(variant.get("outside", ()))
    yield from holding_remarks(variant.get("holdings", ()))
    others = [holder for holder in variant.get("harmless", ()) if holder not in (holders or ())]
    yield from holder_remarks(others, Topic.HARMLESS)


def _rank_peaks(variant: VariantRecord) -> Iterator[Remark]:
    if peaks := variant.get("rank_peak_bytes"):
        yield Remark(Topic.RANKS, ", ".join(map(format_bytes, peaks)))


def _collection(variant: VariantRecord, brief: bool) -> Iterator[Remark]:
    freed, kept, meters = variant["collectable_bytes"], variant["kept_bytes"], variant["meters"]
    if brief and not (variant["growing"] and kept and freed and freed > kept / 4):
        return
    if freed is None:
        yield Remark(Topic.GC, f"skipped: {variant['skipped']['collectable_bytes']}")
        return
    meter, text = meters["collectable_bytes"], f"frees {format_bytes(freed)}"
    if kept is not None and kept >= freed and meters["kept_bytes"] == meter:
        text += f" of the {format_bytes(kept)} kept"
    yield Remark(Topic.GC, f"{text} ({label_of(meter)})")


def curve_meter(variant: VariantRecord) -> str | None:
    """The meter of the memory kept, unless only a count grows."""
    growing, meters, traces = variant["growing"], variant["meters"], variant["traces"]
    only_counts = sorted(growing) if all(map(is_count, growing)) else []
    choices = (*only_counts, meters.get("kept_bytes"), meters.get(GROWTH))
    return next((name for name in choices if name in traces and traces[name]["steps"]), None)


def _trend(variant: VariantRecord, brief: bool) -> Iterator[Remark]:
    """Whether it levels off. Lowest readings, since a sawtooth's tops prove nothing."""
    if (meter := curve_meter(variant)) is None:
        return
    steps, values = variant["traces"][meter]["steps"], variant["traces"][meter]["values"]
    first, length = min(steps), max(steps) - min(steps) + 1
    quarters: list[list[int]] = [[], [], [], []]
    for step, value in zip(steps, values, strict=True):
        quarters[4 * (step - first) // length].append(value)
    if all(quarters) and not brief:  # the terminal draws the curve
        show = str if is_count(meter) else format_bytes
        floors = " → ".join(show(min(quarter)) for quarter in quarters)
        yield Remark(Topic.TREND, f"{floors} ({label_of(meter)})")
    if variant["verdict"] == "clean" and (smallest := variant["smallest_leak_bytes_per_step"]):
        yield Remark(
            Topic.LIMITS, f"{smallest_leak_text(smallest)}, unless it is rare or starts later"
        )


def fix_topic(record: Record) -> Topic:
    return Topic.FIX if "fixed" in record["variants"] else Topic.ADVICE
