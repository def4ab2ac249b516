"""What changed beyond noise between two records of one scenario."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .._base.units import format_bytes
from .._judge.limits import (
    EXACT_DRIFT,
    RATE_DRIFT,
    RESIDENT_DRIFT,
    THREADED_DRIFT,
    XLA_HEAP_DRIFT,
    Drift,
    heap_limits,
    limits_of,
)
from .._meters.table import METERS, Noise, label_of
from .record import GROWTH, Record, VariantRecord, figure_text, get_figure, is_measured

TRACKED = {"peak_bytes": "peak", GROWTH: "growth/step", "kept_bytes": "kept"}
# The least share of a run that a rate is read over. asv's stored figures are floored by it.
_JUDGED_SHARE = 3 / 8


def drift_of(record: Record, variant: VariantRecord, figure: str) -> Drift:
    meter = variant["meters"].get(figure, "")
    meter = meter if meter in METERS else "heap"  # a later release may have more
    on_xla, is_tuned = record["backend"] == "xla", variant["meters"].get("peak_bytes") == "heap"
    if not METERS[meter].is_in_use:
        level = RESIDENT_DRIFT
    elif on_xla:
        level = XLA_HEAP_DRIFT
    elif METERS[meter].noise is Noise.EXACT or (is_tuned and not _has_threads(variant)):
        level = EXACT_DRIFT
    else:
        level = THREADED_DRIFT
    if figure != GROWTH:
        return level
    # The least growth that the judge could find, but for the scatter of this one trace.
    limits = limits_of(meter, heap_limits(on_xla=on_xla, is_tuned=is_tuned))
    span = max(variant["steps"] * _JUDGED_SHARE, 1)
    least = round(max(limits.per_step, limits.noise / span))
    return Drift(least, max(level.relative, RATE_DRIFT))


def _has_threads(variant: VariantRecord) -> bool:
    if "threads" not in variant["counts"]:
        return False
    count = variant["counts"]["threads"]
    during = variant["traces"]["threads"]["values"] if "threads" in variant["traces"] else []
    return max([count["end"], *during]) > count["baseline"]


def tracked_value(record: Record, name: str, figure: str) -> float | None:
    """The figure, raised to its noise: by ratio, 0 to 4 KiB of noise would be a regression."""
    variant = record["variants"][name]
    value = get_figure(variant, figure)
    if value is None:
        return None
    floor = drift_of(record, variant, figure).absolute
    if figure == GROWTH and variant["meters"].get(figure) not in variant["growing"]:
        return floor  # the judge found no growth, so this rate is scatter
    return max(value, floor)


def moved(before: Record, after: Record, name: str, figure: str) -> bool:
    """Whether a figure that both records have, on one meter, changed beyond noise."""
    drifts = [drift_of(record, record["variants"][name], figure) for record in (before, after)]
    read = [get_figure(record["variants"][name], figure) or 0 for record in (before, after)]
    if figure == GROWTH:
        floored = [tracked_value(record, name, figure) or 0 for record in (before, after)]
        if max(floored) <= max(drift.absolute for drift in drifts):
            return False
    return all(drift.is_exceeded(*read) for drift in drifts)


Meaning = Literal["regression", "improvement", "changed verdict", "no longer runs", "note"]
ALARMS = ("regression", "changed verdict", "no longer runs")


@dataclass(frozen=True)
class RecordChange:
    variant: str
    what: str
    before: str
    after: str
    finding: Meaning
    ratio: float | None = None
    meter: str = ""  # the label of the one that both figures were read on

    @property
    def is_of_peak(self) -> bool:
        return self.what.startswith("peak") and self.finding != "note"

    @property
    def hides_peak(self) -> bool:
        """Whether the peak was read on two meters, so that a rise could not show."""
        return self.what == "peak" and self.finding == "note"


@dataclass(frozen=True)
class Pair:
    before: Record
    after: Record

    @property
    def changes(self) -> list[RecordChange]:
        return [*self._status(), *self._variants()]

    @property
    def loses_tracked_peak(self) -> bool:
        """Return True if a `peak` scenario's figure moved to a meter on which no rise can be told.

        Starting a thread or a process can do that.
        """
        return self.after["kind"] == "peak" and any(change.hides_peak for change in self.changes)

    def _status(self) -> Iterator[RecordChange]:
        before, after = self.before["status"], self.after["status"]
        if before != after:
            finding: Meaning = "note"
            if is_measured(self.before):
                finding = "changed verdict" if is_measured(self.after) else "no longer runs"
            yield RecordChange("", "status", before, after, finding)

    def _variants(self) -> Iterator[RecordChange]:
        if not (is_measured(self.before) and is_measured(self.after)):
            return
        for name, new in self.after["variants"].items():
            if (old := self.before["variants"].get(name)) is None:
                continue
            # One status can stand for two pairs of verdicts.
            if old["verdict"] != new["verdict"] and self.before["status"] == self.after["status"]:
                verdicts = str(old["verdict"]), str(new["verdict"])
                yield RecordChange(name, "verdict", *verdicts, "changed verdict")
            for figure in TRACKED:
                yield from self._figure(name, figure, old, new)
            yield from self._ranks(name, old, new)

    def _ranks(self, name: str, old: VariantRecord, new: VariantRecord) -> Iterator[RecordChange]:
        """Yield the ranks whose peak moved while the sum over all ranks did not move that way."""
        earlier = old.get("rank_peak_bytes", [])
        later = new.get("rank_peak_bytes", [])
        if not earlier or len(earlier) != len(later):
            return
        drifts = [drift_of(self.before, old, "peak_bytes"), drift_of(self.after, new, "peak_bytes")]
        has_sum_moved = moved(self.before, self.after, name, "peak_bytes")
        for rank, (before, after) in enumerate(zip(earlier, later, strict=True)):
            is_shown_by_sum = has_sum_moved and (after > before) == (sum(later) > sum(earlier))
            if all(drift.is_exceeded(before, after) for drift in drifts) and not is_shown_by_sum:
                yield RecordChange(
                    variant=name,
                    what=f"peak of rank {rank}",
                    before=format_bytes(before),
                    after=format_bytes(after),
                    finding="regression" if after > before else "improvement",
                    ratio=after / before if before > 0 else None,
                    meter=meter_name(new, "peak_bytes"),
                )

    def _figure(
        self, name: str, figure: str, old: VariantRecord, new: VariantRecord
    ) -> Iterator[RecordChange]:
        before, after = get_figure(old, figure), get_figure(new, figure)
        if before is None and after is None:
            return
        if (
            before is None
            or after is None
            or old["meters"].get(figure) != new["meters"].get(figure)
        ):
            yield RecordChange(
                name, TRACKED[figure], _metered(old, figure), _metered(new, figure), "note"
            )
        elif moved(self.before, self.after, name, figure):
            finding: Meaning = "regression" if after > before else "improvement"
            # A ratio to a rate that is scatter means nothing.
            has_ratio = before > 0 and (figure != GROWTH or bool(old["growing"]))
            yield RecordChange(
                name,
                TRACKED[figure],
                figure_text(old, figure),
                figure_text(new, figure),
                finding,
                after / before if has_ratio else None,
                meter_name(new, figure),
            )


def meter_name(variant: VariantRecord, figure: str) -> str:
    return label_of(variant["meters"].get(figure, ""))


def _metered(variant: VariantRecord, figure: str) -> str:
    text, meter = figure_text(variant, figure), meter_name(variant, figure)
    return f"{text} ({meter})" if meter else text
