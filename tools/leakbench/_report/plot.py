"""Memory against steps as a PNG or SVG, a panel for each scenario on each backend."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .._base.errors import UsageError
from .._base.text import plain
from .curves import make_chart
from .groups import Case, Group
from .tables import clip

MOST_PANELS = 200
# Told apart by their dashes too, for print and for eyes that see no colour.
_LEAKY, _OTHER = ("#c2410c", "solid"), ("#0369a1", "dashed")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a `$` in a user's name is no formula
    "svg.fonttype": "none",
    "svg.hashsalt": "leakbench",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def plot_report(cases: Sequence[Case], image_format: str) -> bytes:
    panels = [(case, group) for case in cases for group in case.groups]
    if len(panels) > MOST_PANELS:
        raise UsageError(
            f"a plot has at most {MOST_PANELS} panels, and these records need {len(panels)}: "
            "name fewer, or use --format html"
        )
    columns = min(len(panels), 2 if len(panels) == 4 else 3 if len(panels) <= 12 else 5)
    rows = math.ceil(len(panels) / columns)
    width, height = (6.4, 3.6) if len(panels) == 1 else (3.6, 2.7)
    image = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()  # a user's matplotlibrc may hand all text to LaTeX
        matplotlib.rcParams.update(_STYLE)
        figure = Figure((width * columns, height * rows), layout="constrained")
        for number, (case, group) in enumerate(panels, 1):
            _draw(figure.add_subplot(rows, columns, number), case, group)
        undated = {"Date": None} if image_format == "svg" else None
        dpi = 150 if len(panels) <= 12 else 80
        figure.savefig(image, format=image_format, dpi=dpi, metadata=undated)
    return image.getvalue()


def _draw(axes: Axes, case: Case, group: Group) -> None:
    about = textwrap.wrap(clip(plain(f"{case.label(group)}: {group.status}"), 130), 46)
    axes.set_title("\n".join([clip(plain(case.name), 46), *about]), loc="left", fontsize=9)
    chart = make_chart(group)
    if chart is None:
        reason = textwrap.fill(clip(plain(group.record["reason"] or "no readings"), 240), 44)
        axes.text(0, 0.9, reason, va="top", color="#555555", transform=axes.transAxes)
        axes.set_axis_off()
        return
    for line in chart.lines:
        colour, dashes = _LEAKY if line.variant in ("leaky", "observed") else _OTHER
        name = clip(plain(line.variant), 20)
        for number, points in enumerate(line.runs):
            axes.plot(
                *zip(*points, strict=True),
                color=colour,
                linestyle=dashes,
                linewidth=1.8 if len(line.runs) == 1 else 1.1,
                marker="o" if len(points) == 1 else "",
                label=None if number else name,
            )
        if line.peak is not None:
            axes.axhline(line.peak, color=colour, linestyle="dotted", linewidth=1)
            place = axes.get_yaxis_transform()
            x, side = (0.01, "left") if line.variant == "leaky" else (0.99, "right")
            axes.text(x, line.peak, f"{name} peak", transform=place, ha=side, va="bottom", size=8)
    margin = 0.04 * (chart.top - chart.bottom)
    axes.set_ylim(chart.bottom - margin, chart.top + 3 * margin)
    axes.set_xlim(0, chart.last_step)
    axes.set(xlabel="step", ylabel=clip(plain(chart.axis_title), 40))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=not chart.unit))
    axes.grid(axis="y", color="#e5e5e5")
    axes.legend(frameon=False)
