"""How far a figure moves between two runs of the same code."""

from dataclasses import dataclass

from .._base.units import KIB, MIB
from .._judge.growth import JUDGED, WINDOWS, Limits
from .._judge.verdict import DEFAULT_HEAP, DEVICE, EXACT_HEAP, RESIDENT, XLA_HEAP
from .._records.record import Record, VariantRecord, get_figure

GROWTH = "growth_bytes_per_step"
TRACKED = {"peak_bytes": "peak", GROWTH: "growth/step", "kept_bytes": "kept"}


@dataclass(frozen=True)
class Noise:
    """A change counts when it is above both."""

    absolute: float
    relative: float


_EXACT = Noise(64 * KIB, 0.05)
_THREADED = Noise(1 * MIB, 0.15)  # what is live at once depends on how the threads interleave
_XLA_HEAP = Noise(8 * MIB, 0.25)
RESIDENT_NOISE = Noise(16 * MIB, 0.5)  # a resident peak can vary by a third
_GROWTH_RELATIVE = 0.2  # a rate is read from a few steps' floors


def noise_of(record: Record, variant: VariantRecord, figure: str) -> Noise:
    level, limits = _meter_noise(record, variant, variant["meters"].get(figure, ""))
    if figure != GROWTH:
        return level
    # The least growth that the judge could find, but for the scatter of this one trace.
    span = max(variant["steps"] * (JUDGED - 1) / WINDOWS, 1)
    least = round(max(limits.per_step, limits.noise / span))
    return Noise(least, max(level.relative, _GROWTH_RELATIVE))


def _meter_noise(record: Record, variant: VariantRecord, meter: str) -> tuple[Noise, Limits]:
    if meter in ("resident", "tree"):
        return RESIDENT_NOISE, RESIDENT
    if meter == "cuda_allocated":
        return _EXACT, DEVICE
    if record["backend"] == "xla":
        return _XLA_HEAP, XLA_HEAP
    if variant["meters"].get("peak_bytes") == "heap":
        return _THREADED if _has_threads(variant) else _EXACT, EXACT_HEAP
    return _THREADED, DEFAULT_HEAP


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
    floor = noise_of(record, variant, figure).absolute
    if figure == GROWTH and variant["meters"].get(figure) not in variant["growing"]:
        return floor  # the judge found no growth, so this rate is scatter
    return max(value, floor)


def moved(before: Record, after: Record, name: str, figure: str) -> bool:
    """Whether a figure that both records have, on one meter, changed beyond noise."""
    noises = [noise_of(it, it["variants"][name], figure) for it in (before, after)]
    read = [get_figure(it["variants"][name], figure) or 0 for it in (before, after)]
    if figure == GROWTH:
        floored = [tracked_value(it, name, figure) or 0 for it in (before, after)]
        if max(floored) <= max(it.absolute for it in noises):
            return False
    low, high = sorted(read)
    return all(high - low > max(it.absolute, it.relative * low) for it in noises)
