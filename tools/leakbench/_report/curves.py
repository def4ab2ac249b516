"""What the plotter is given: a group's memory against steps, and a series' figures over time."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from .groups import Case, Group, split
from .history import Timeline
from .plot import Point, Subplot, image
from .remarks import curve_meter
from .tables import TITLES

RUNS_DRAWN = 5
MOST_POINTS = 240
MOST_RELEASE_MARKS = 12  # torch's nightly builds change every night


def curves_image(cases: Sequence[Case], image_format: str) -> bytes:
    panels = [group_panel(case, group) for case in cases for group in case.groups]
    columns = min(len(panels), 2 if len(panels) == 4 else 3 if len(panels) <= 12 else 5)
    return image(panels, columns, image_format)


def group_panel(case: Case, group: Group) -> Subplot:
    title = [case.name, f"{case.label(group)}: {group.status}"]
    variants = sorted(group.measured.values(), key=lambda it: it["verdict"] != "leak")
    meter = next(filter(None, map(curve_meter, variants)), None)
    if meter is None:
        return Subplot(title, note=group.record["reason"] or "no readings")
    traces = defaultdict(list)
    for record in group.records:
        for name, variant in record["variants"].items():
            if (trace := variant["traces"].get(meter)) and trace["steps"]:
                traces[name].append(zip(trace["steps"], trace["values"], strict=True))
    curves = {
        name: [_thinned(list(it)) for it in runs[-RUNS_DRAWN:]] for name, runs in traces.items()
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


def history_image(timelines: Sequence[Timeline], image_format: str) -> bytes:
    """Each series starts a row, with a panel for each figure and meter."""
    panels: list[Subplot | None] = []
    for timeline in timelines:
        panels += _history_panels(timeline)
        panels += [None] * (-len(panels) % 3)
    return image(panels, 3, image_format)


def _history_panels(timeline: Timeline) -> list[Subplot]:
    known = [it for it in timeline.rows if it.torch]
    firsts = [later for earlier, later in pairwise(known) if later.torch != earlier.torch]
    events = {it.time: f"torch {it.torch}" for it in firsts if len(firsts) <= MOST_RELEASE_MARKS}
    gaps = [it.time for it in timeline.rows if not it.figures]
    # A line between runs with other settings would claim that memory changed.
    comparable = split(timeline.rows, lambda it: it.work)
    curves: dict[tuple[str, str], dict[str, list[list[Point]]]] = defaultdict(dict)
    for key in timeline.columns:
        runs = (
            [(it.time, it.figures[key]) for it in rows if key in it.figures] for rows in comparable
        )
        variant, figure, meter = key
        curves[figure, meter][variant] = list(filter(None, runs))
    return [
        Subplot([timeline.title, TITLES[figure]], meter, lines, events=events, gaps=gaps)
        for (figure, meter), lines in curves.items()
    ]
