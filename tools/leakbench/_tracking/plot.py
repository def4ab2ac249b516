"""One scenario's records over time, as a plot."""

import io
import math
from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise
from typing import Any

from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from .._base.text import plain
from .._records.record import Record, get_figure
from .changes import is_measured
from .history import Series, meters_of
from .index import parse_time
from .noise import TRACKED
from .pairing import same_work

_COLOURS = {"leaky": "#d55e00"}
_OTHER_COLOUR = "#0072b2"
_MOST_RELEASE_MARKS = 12  # torch's nightly builds change every night


def history_plot(series: Series, file_format: str) -> bytes:
    """A row for each series that has figures, and a panel for each tracked figure."""
    drawn = {title: it for title, it in series.items() if any(map(is_measured, it))}
    figure = Figure(figsize=(13, 3.4 * len(drawn)), layout="constrained")
    rows = figure.subfigures(len(drawn), squeeze=False)[:, 0]
    for row, (title, records) in zip(rows, drawn.items(), strict=True):
        row.suptitle(plain(title), parse_math=False, fontweight="bold")
        panels = row.subplots(1, len(TRACKED))
        for axes, name in zip(panels, TRACKED, strict=True):
            _draw(axes, records, name)
        panels[-1].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    image = io.BytesIO()
    figure.savefig(image, format=file_format, dpi=110)
    return image.getvalue()


def _draw(axes: Any, records: Sequence[Record], figure: str) -> None:
    times = [parse_time(record["created"]) for record in records]
    names = dict.fromkeys(name for record in records for name in record["variants"])
    values = {name: [_value(record, name, figure) for record in records] for name in names}
    top = max((abs(it) for line in values.values() for it in line if not math.isnan(it)), default=0)
    power = min(int(math.log(max(top, 1), 1024)), 3)
    for name, line in values.items():
        points = []
        for position, (time, value) in enumerate(zip(times, line, strict=True)):
            if position and not same_work(records[position - 1], records[position]):
                points.append((time, math.nan))  # a line would claim that memory changed
            points.append((time, value / 1024**power))
        style = {"color": _COLOURS.get(name, _OTHER_COLOUR), "marker": ".", "linewidth": 1}
        axes.plot(*zip(*points, strict=True), label=plain(name).replace("$", r"\$"), **style)
    missing = [time for time, it in zip(times, records, strict=True) if not is_measured(it)]
    if missing:
        style = {"color": "black", "label": "failed or skipped", "clip_on": False}
        axes.plot(missing, [0] * len(missing), "x", transform=axes.get_xaxis_transform(), **style)
    _mark_releases(axes, records)
    axes.set_title(plain(f"{TRACKED[figure]}: {meters_of(records, figure)}"), parse_math=False)
    axes.set_ylabel(("B", "KiB", "MiB", "GiB")[power])
    axes.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    if times[0] == times[-1]:
        axes.set_xlim(times[0] - timedelta(days=1), times[0] + timedelta(days=1))
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.spines[["top", "right"]].set_visible(False)


def _value(record: Record, name: str, figure: str) -> float:
    value = get_figure(record["variants"][name], figure) if name in record["variants"] else None
    return math.nan if value is None else value


def _mark_releases(axes: Any, records: Sequence[Record]) -> None:
    known = [(it["created"], torch) for it in records if (torch := it["environment"].get("torch"))]
    firsts = [later for earlier, later in pairwise(known) if later[1] != earlier[1]]
    for created, torch in firsts if len(firsts) <= _MOST_RELEASE_MARKS else ():
        time = parse_time(created)
        axes.axvline(time, color="0.6", linewidth=0.8, linestyle=":")
        style = {"rotation": 90, "ha": "right", "va": "center", "size": "small", "color": "0.4"}
        label = plain(f"torch {torch}")
        axes.text(time, 0.5, label, transform=axes.get_xaxis_transform(), parse_math=False, **style)
