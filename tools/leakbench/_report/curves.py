"""Memory against steps, ready for either the page or the image to draw."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._base.units import GIB, KIB, MIB
from .._records.record import VariantRecord
from .groups import Group
from .tables import judged_figure, meter_name

RUNS_DRAWN = 5
MOST_POINTS = 240
# A smaller range would blow the noise of a level curve up to look like a leak.
LEAST_RANGE_BYTES = 16 * KIB

Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    variant: str
    runs: Sequence[Sequence[Point]]
    peak: float | None  # where the peak is what is judged: it lies between the readings


@dataclass(frozen=True)
class Chart:
    """All values are in `unit`, which is empty for a count."""

    meter: str
    unit: str
    lines: Sequence[Line]
    last_step: float
    bottom: float
    top: float

    @property
    def axis_title(self) -> str:
        return f"{self.meter}, {self.unit}" if self.unit else self.meter


def curve_meter(variant: VariantRecord) -> str | None:
    """The meter of the memory kept, unless only a count grows."""
    growing, kept = variant["growing"], variant["meters"].get("kept_bytes")
    only_counts = list(growing) if all(name in variant["counts"] for name in growing) else []
    choices = (*only_counts, kept, variant["meters"].get("growth_bytes_per_step"))
    traces = variant["traces"]
    return next((name for name in choices if name in traces and traces[name]["steps"]), None)


def make_chart(group: Group) -> Chart | None:
    """None where nothing was read."""
    variants = sorted(group.measured.values(), key=lambda it: it["verdict"] != "leak")
    meter = next(filter(None, map(curve_meter, variants)), None)
    if meter is None:
        return None
    runs: dict[str, list[list[Point]]] = {}
    for record in group.records:
        for name, variant in record["variants"].items():
            if (trace := variant["traces"].get(meter)) and trace["steps"]:
                points: list[Point] = list(zip(trace["steps"], trace["values"], strict=True))
                runs.setdefault(name, []).append(_thinned(points))
    peaks = {
        name: spread.median
        for name in runs
        for spread in group.figures.get((name, "peak_bytes"), ())
        if judged_figure(group.record) == "peak_bytes" and spread.meter == meter
    }
    drawn = [point for curves in runs.values() for curve in curves[-RUNS_DRAWN:] for point in curve]
    values = [0, *peaks.values(), *(value for _, value in drawn)]
    is_count = any(meter in variant["counts"] for variant in variants)
    top = max(*values, 4 if is_count else LEAST_RANGE_BYTES)
    unit, size = ("", 1) if is_count else _unit(max(top, -min(values)))
    lines = [
        Line(
            name,
            [[(step, value / size) for step, value in curve] for curve in curves[-RUNS_DRAWN:]],
            peaks[name] / size if name in peaks else None,
        )
        for name, curves in runs.items()
    ]
    last_step = max(1, *(step for step, _ in drawn))
    return Chart(meter_name(meter), unit, lines, last_step, min(values) / size, top / size)


def _unit(largest: float) -> tuple[str, int]:
    return next(
        (it for it in (("GiB", GIB), ("MiB", MIB)) if largest >= 2 * it[1]),
        ("KiB", KIB),
    )


def _thinned(points: list[Point]) -> list[Point]:
    """Each stretch keeps its lowest and highest reading, so that a sawtooth stays one."""
    width = -(-2 * len(points) // MOST_POINTS)
    kept = {points[0], points[-1]}
    for start in range(0, len(points), width):
        stretch = sorted(points[start : start + width], key=lambda point: point[1])
        kept |= {stretch[0], stretch[-1]}
    return sorted(kept)
