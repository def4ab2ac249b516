"""A scenario's figures against the versions of the code."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise

from .._records.changes import TRACKED
from .._records.record import Record, get_figure, measured_commit
from .groups import split
from .history import Key, Row, Timeline, version_of
from .plot import Subplot, image
from .tables import TITLES

MOST_RELEASE_MARKS = 12  # torch's nightly builds change every night


def history_image(timelines: Sequence[Timeline], image_format: str) -> bytes:
    """Draw a row of panels for each series, one for each figure and meter."""
    panels: list[Subplot | None] = []
    for timeline in timelines:
        panels += _panels(timeline, baseline=None).values()
        panels += [None] * (-len(panels) % 3)
    return image(panels, 3, image_format)


def history_panels(timeline: Timeline, baseline: Record | None = None) -> dict[str, Subplot]:
    """Return a panel for each figure, on the meter that the newest version was read on."""
    panels = _panels(timeline, baseline)
    return {
        figure: panels[figure, meter] for row in timeline.rows for _, figure, meter in row.figures
    }


def _axis(rows: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """Return the name of each place on the axis, and its rows. Repeats share a place."""
    versions = [list(own) for _, own in groupby(rows, lambda row: version_of(row.record))]
    if len(versions) == 1:  # only time tells these apart
        return [(f"{row.time:%m-%d %H:%M}", [row]) for row in rows]
    has_commits = len({measured_commit(row.record) for row in rows}) > 1

    def name(row: Row) -> str:
        release = str(row.record["environment"].get("chosen_package") or "").partition("==")[2]
        commit = str(measured_commit(row.record)) if has_commits else row.torch
        return release or commit or f"{row.time:%m-%d %H:%M}"

    return [(name(own[0]), own) for own in versions]


def _panels(timeline: Timeline, baseline: Record | None) -> dict[tuple[str, str], Subplot]:
    axis = _axis(timeline.rows)
    names = [name for name, _ in axis]
    placed = [(x, row) for x, (_, rows) in enumerate(axis) for row in rows]
    known = [(x, row.torch) for x, row in placed if row.torch]
    events = {
        x: f"torch {torch}"
        for (_, earlier), (x, torch) in pairwise(known)
        if torch not in (earlier, names[x])
    }
    # A line between runs with other settings would claim that memory changed.
    comparable = split(placed, lambda item: item[1].work)
    keys: dict[tuple[str, str], list[Key]] = defaultdict(list)
    for key in timeline.columns:
        keys[key[1:]].append(key)

    def curve(key: Key) -> list[list[tuple[int, float]]]:
        runs = (
            [(x, row.figures[key]) for x, row in run if key in row.figures] for run in comparable
        )
        return list(filter(None, runs))

    return {
        (figure, meter): Subplot(
            title=[timeline.title, TITLES[figure]],
            meter=meter,
            curves={key[0]: curve(key) for key in own},
            versions=names,
            events=events if len(events) <= MOST_RELEASE_MARKS else {},
            gaps=[x for x, row in placed if not row.figures],
            changes=[
                (x, row.figures[change.variant, figure, meter], change.finding == "regression")
                for x, row in placed
                for change in (row.step.changes if row.step else ())
                if change.what == TRACKED[figure]
                and change.finding != "note"
                and (change.variant, figure, meter) in row.figures
            ],
            baselines={
                name: get_figure(variant, figure) or 0
                for name, variant in (baseline["variants"].items() if baseline else ())
                if variant["meters"].get(figure) == meter
            },
        )
        for (figure, meter), own in keys.items()
    }
