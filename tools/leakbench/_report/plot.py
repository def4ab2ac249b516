"""The one plotter: memory against steps or versions, as an image or for the page."""

import contextlib
import io
import math
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .._base.errors import UsageError
from .._base.text import plain
from .._base.units import GIB, KIB, MIB
from .._meters.table import is_count, label_of
from .groups import Case, Group
from .remarks import curve_meter
from .text import clip

MOST_PANELS = 200
MOST_TICKS = 14
# A smaller range would blow the noise of a level curve up to look like a leak.
LEAST_RANGE_BYTES, LEAST_RANGE_COUNT = 16 * KIB, 4
# On the page, the style sheet's variables of these names take their place, for dark mode.
_COLOURS = {
    "leaky": "#c2410c",
    "other": "#0369a1",
    "aside": "#555d68",
    "rule": "#e2e5e9",
    "ink": "#1b1f24",
}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a `$` in a user's name is no formula
    "svg.fonttype": "none",
    "svg.hashsalt": "leakbench",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.titlecolor": "black",
    **dict.fromkeys(("axes.spines.top", "axes.spines.right"), False),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
    **dict.fromkeys(("text.color", "xtick.color", "ytick.color"), _COLOURS["aside"]),
    **dict.fromkeys(("axes.edgecolor", "axes.labelcolor"), _COLOURS["aside"]),
}
_UNDATED_SVG = dict.fromkeys(("Creator", "Date", "Format", "Type"))

Point = tuple[int, float]  # a step or the position of a version, and a reading


@dataclass(frozen=True)
class Subplot:
    """Readings of one meter. Without curves, it shows its note."""

    title: Sequence[str]  # lines
    meter: str = ""
    curves: Mapping[str, Sequence[Sequence[Point]]] = field(default_factory=dict)  # by variant
    peaks: Mapping[str, float] = field(default_factory=dict)  # which lie between the readings
    note: str = ""
    # For a history, whose axis is not steps:
    versions: Sequence[str] = ()  # the name at each position
    events: Mapping[int, str] = field(default_factory=dict)
    gaps: Sequence[int] = ()  # where a run measured nothing
    changes: Sequence[tuple[int, float, bool]] = ()  # points beyond noise, and whether they rose
    baselines: Mapping[str, float] = field(default_factory=dict)  # by variant


def image(panels: Sequence[Subplot | None], columns: int, image_format: str) -> bytes:
    """A grid, in which None leaves a place empty."""
    if len(panels) > MOST_PANELS:
        raise UsageError(
            f"a plot has at most {MOST_PANELS} panels, and these records need {len(panels)}: "
            "name fewer, or use `leakbench report --format html`"
        )
    rows = math.ceil(len(panels) / columns)
    width, height = (6.4, 3.6) if len(panels) == 1 else (3.9, 2.8)
    output = io.BytesIO()
    with _own_style():
        figure = Figure((width * columns, height * rows), layout="constrained")
        for number, panel in enumerate(panels, 1):
            if panel:
                axes = figure.add_subplot(rows, columns, number)
                lines = (textwrap.fill(clip(plain(line), 130), 46) for line in panel.title)
                axes.set_title(
                    "\n".join(lines), loc="left", fontsize=9, pad=16 if panel.versions else 6
                )
                _draw(axes, panel)
        metadata = _UNDATED_SVG if image_format == "svg" else None
        figure.savefig(output, format=image_format, dpi=150 if rows <= 4 else 80, metadata=metadata)
    return output.getvalue()


def inline_svg(panel: Subplot) -> str:
    """Without its title, and in the page's colours."""
    output = io.StringIO()
    with _own_style():
        figure = Figure((3.8, 2.6 if panel.versions else 2.3))
        place = (0.15, 0.26, 0.81, 0.64) if panel.versions else (0.15, 0.2, 0.81, 0.78)
        _draw(figure.add_axes(place), panel)
        figure.savefig(output, format="svg", transparent=True, metadata=_UNDATED_SVG)
    svg = "<svg" + output.getvalue().partition("<svg")[2]
    for name, colour in _COLOURS.items():
        svg = svg.replace(f": {colour}", f": var(--{name})")
    svg = svg.replace("<g id=", "<g class=")  # a page may use an id only once
    return re.sub(r"\s+", " ", re.sub(r"(\.\d\d)\d{4}\b", r"\1", svg))


@contextlib.contextmanager
def _own_style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()  # a user's matplotlibrc may hand all text to LaTeX
        matplotlib.rcParams.update(_STYLE)
        yield


def _draw(axes: Axes, panel: Subplot) -> None:
    points = [point for runs in panel.curves.values() for run in runs for point in run]
    if not points:
        note = textwrap.fill(clip(plain(panel.note), 240), 44)
        axes.text(0, 0.9, note, va="top", transform=axes.transAxes)
        axes.set_axis_off()
        return
    is_history = bool(panel.versions)
    counts = is_count(panel.meter)
    values = [0, *panel.peaks.values(), *panel.baselines.values(), *(value for _, value in points)]
    bottom, top = min(values), max(*values, LEAST_RANGE_COUNT if counts else LEAST_RANGE_BYTES)
    unit, size = ("", 1) if counts else _unit(max(top, -bottom))
    for variant, runs in panel.curves.items():
        is_leaky, name = variant in ("leaky", "observed"), clip(plain(variant), 20)
        colour = _COLOURS["leaky" if is_leaky else "other"]
        # One line for all runs, which a point that is not a number breaks between them.
        joined = [(x, y / size) for run in runs for x, y in (*run, (run[-1][0], math.nan))]
        axes.plot(
            *zip(*joined, strict=True),
            color=colour,
            # Dashes tell two variants apart in print, and for the colour-blind.
            linestyle="solid" if is_leaky or len(panel.curves) == 1 else "dashed",
            linewidth=1.8 if len(runs) == 1 and not is_history else 1.1,
            marker="." if is_history or len(runs[0]) == 1 else "",
            markersize=6 if len(panel.versions) < 3 * MOST_TICKS else 2,
            label=name,
            gid="curve leaky" if is_leaky else "curve other",
        )
        if variant in panel.baselines:
            level = panel.baselines[variant] / size
            axes.axhline(level, color=colour, linestyle="dotted", linewidth=1)
        if variant in panel.peaks:
            peak, place = panel.peaks[variant] / size, axes.get_yaxis_transform()
            axes.axhline(peak, color=colour, linestyle="dotted", linewidth=1)
            x, side = (0.01, "left") if is_leaky else (0.99, "right")
            axes.text(x, peak, f"{name} peak", transform=place, ha=side, va="bottom", size=8)
    margin = 0.04 * (top - bottom)
    axes.set_ylim((bottom - margin) / size, (top + 3 * margin) / size)
    axes.set_ylabel(clip(plain(label_of(panel.meter)), 32) + unit)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=counts, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", color=_COLOURS["rule"])
    # Each legend goes where it hides no curve.
    legend: dict[str, Any] = {"frameon": False, "ncols": 3, "columnspacing": 1}
    if is_history:
        _mark_versions(axes, panel, size)
        axes.legend(loc="lower right", bbox_to_anchor=(1.03, 0.95), **legend)
    else:
        axes.set_xlim(0, max(1, *(x for x, _ in points)))
        axes.set_xlabel("step", loc="left")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.legend(loc="upper right", bbox_to_anchor=(1.03, -0.1), **legend)


def _mark_versions(axes: Any, panel: Subplot, size: int) -> None:
    """Name as many versions as fit, and mark those at which something happened."""
    last = len(panel.versions) - 1
    axes.set_xlim(-max(0.5, last / 25), last + max(0.5, last / 25))
    stride = math.ceil(len(panel.versions) / MOST_TICKS)
    # A version at which the figure changed gets its name before any other does.
    ticks: list[int] = []
    for tick in [*(x for x, _, _ in panel.changes), last, *range(0, last, stride)]:
        if all(abs(tick - other) >= stride for other in ticks):
            ticks.append(tick)
    names = [clip(plain(panel.versions[tick]), 16) for tick in ticks]
    axes.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor", size=7.5)
    place = axes.get_xaxis_transform()
    ink = {"color": _COLOURS["ink"], "clip_on": False}
    if panel.gaps:
        label = "failed or skipped"
        axes.plot(panel.gaps, [0] * len(panel.gaps), "x", transform=place, label=label, **ink)
    for x, y, has_risen in panel.changes:
        axes.plot(x, y / size, "^" if has_risen else "v", markersize=6, **ink)
    for x, text in panel.events.items():
        axes.axvline(x, color=_COLOURS["aside"], linewidth=0.8, linestyle="dotted")
        axes.text(x, 0.5, plain(text), transform=place, rotation=90, ha="right", va="center")


def _unit(largest: float) -> tuple[str, int]:
    units = ((", GiB", GIB), (", MiB", MIB))
    return next((unit for unit in units if largest >= 2 * unit[1]), (", KiB", KIB))


RUNS_DRAWN = 5
MOST_POINTS = 240


def curves_image(cases: Sequence[Case], image_format: str) -> bytes:
    panels = [group_panel(case, group) for case in cases for group in case.groups]
    columns = min(len(panels), 2 if len(panels) == 4 else 3 if len(panels) <= 12 else 5)
    return image(panels, columns, image_format)


def group_panel(case: Case, group: Group) -> Subplot:
    title = [case.name, f"{case.label(group)}: {group.status}"]
    variants = sorted(group.measured.values(), key=lambda variant: variant["verdict"] != "leak")
    meter = next(filter(None, map(curve_meter, variants)), None)
    if meter is None:
        return Subplot(title, note=group.record["reason"] or "no readings")
    traces = defaultdict(list)
    for record in group.records:
        for name, variant in record["variants"].items():
            if (trace := variant["traces"].get(meter)) and trace["steps"]:
                traces[name].append(zip(trace["steps"], trace["values"], strict=True))
    curves = {
        name: [_thinned(list(run)) for run in runs[-RUNS_DRAWN:]] for name, runs in traces.items()
    }
    peaks = {
        name: median(values)
        for name in (curves if group.judged_figure == "peak_bytes" else ())
        if (values := group.figures.get((name, "peak_bytes"), {}).get(meter))
    }
    return Subplot(title, meter, curves, peaks)


def _thinned(points: list[Point]) -> list[Point]:
    """Each stretch keeps its lowest and highest reading, so that a sawtooth stays one."""
    width = -(-2 * len(points) // MOST_POINTS)
    kept = {points[0], points[-1]}
    for start in range(0, len(points), width):
        stretch = sorted(points[start : start + width], key=lambda point: point[1])
        kept |= {stretch[0], stretch[-1]}
    return sorted(kept)
