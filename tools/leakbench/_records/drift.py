"""Which of the judge's drifts applies to a record's figure."""

from .._judge.kinds import GROWTH
from .._judge.limits import (
    DEFAULT_HEAP,
    EXACT_DRIFT,
    EXACT_HEAP,
    LIMITS,
    RATE_DRIFT,
    RESIDENT,
    RESIDENT_DRIFT,
    THREADED_DRIFT,
    XLA_HEAP,
    XLA_HEAP_DRIFT,
    Drift,
    Limits,
)
from .._meters.table import METERS, Noise
from .record import Record, VariantRecord, get_figure

TRACKED = {"peak_bytes": "peak", GROWTH: "growth/step", "kept_bytes": "kept"}
# The least share of a run that a rate is read over. asv's stored figures are floored by it.
_JUDGED_SHARE = 3 / 8


def drift_of(record: Record, variant: VariantRecord, figure: str) -> Drift:
    level, limits = _of_meter(record, variant, variant["meters"].get(figure, ""))
    if figure != GROWTH:
        return level
    # The least growth that the judge could find, but for the scatter of this one trace.
    span = max(variant["steps"] * _JUDGED_SHARE, 1)
    least = round(max(limits.per_step, limits.noise / span))
    return Drift(least, max(level.relative, RATE_DRIFT))


def _of_meter(record: Record, variant: VariantRecord, meter: str) -> tuple[Drift, Limits]:
    noise = METERS[meter].noise if meter in METERS else Noise.HEAP
    if noise is Noise.PAGES:
        return RESIDENT_DRIFT, RESIDENT
    if noise is Noise.SEGMENTS:
        return RESIDENT_DRIFT, LIMITS[noise]
    if record["backend"] == "xla":
        return XLA_HEAP_DRIFT, XLA_HEAP
    if noise is Noise.EXACT:
        return EXACT_DRIFT, LIMITS[noise]
    if variant["meters"].get("peak_bytes") == "heap":
        return THREADED_DRIFT if _has_threads(variant) else EXACT_DRIFT, EXACT_HEAP
    return THREADED_DRIFT, DEFAULT_HEAP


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
    drifts = [drift_of(it, it["variants"][name], figure) for it in (before, after)]
    read = [get_figure(it["variants"][name], figure) or 0 for it in (before, after)]
    if figure == GROWTH:
        floored = [tracked_value(it, name, figure) or 0 for it in (before, after)]
        if max(floored) <= max(it.absolute for it in drifts):
            return False
    return all(it.is_exceeded(*read) for it in drifts)
