"""A report, or a night, as one HTML page with no script and nothing to fetch."""

import itertools
from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from .._base.text import plain
from .._meters.table import label_of
from .._records.changes import TRACKED
from .._records.record import Record, is_as_expected, series_of
from .comparison import series_name
from .groups import Case, in_order, split
from .history import Timeline, make_timelines
from .history_plot import history_panels
from .morning import Morning
from .outline import Block, Script, outline
from .plot import MOST_PANELS, Subplot, group_panel, inline_svg
from .tables import TITLES, group_table
from .text import code_lines

HISTORY_ROWS = 60


def html_report(
    cases: Sequence[Case], past: Sequence[Record], script: Script | None, lead: Sequence[Block]
) -> str:
    """`past` has the cases' records and any earlier ones, of which each case shows its own."""
    by_subject = split(make_timelines(in_order(past)), lambda timeline: timeline.series[:3])
    histories = {same[0].series[:3]: same for same in by_subject}
    drawn = itertools.count()

    def history(case: Case) -> list[Timeline]:
        series = series_of(case.lead.record)
        # Checked functions that share a name need not share anything else.
        return [
            timeline
            for timeline in histories[series[:3]]
            if timeline.rows[1:] and series.origin != "check"
        ]

    def draw(panel: Subplot | None) -> tuple[str, Markup] | None:
        if not (panel and panel.curves) or next(drawn) >= MOST_PANELS:
            return None
        return label_of(panel.meter), Markup(inline_svg(panel))

    def history_chart(case: Case, timeline: Timeline) -> tuple[str, Markup] | None:
        return draw(history_panels(timeline).get(case.lead.judged_figure))

    cases = [case.current() for case in cases]
    return _render(
        "page.jinja",
        cases=cases,
        blocks=outline(cases, script, lead=lead),
        history_rows=HISTORY_ROWS,
        group_table=group_table,
        history=history,
        chart=lambda case, group: draw(group_panel(case, group)),
        history_chart=history_chart,
    )


def morning_page(morning: Morning, timelines: Sequence[Timeline]) -> str:
    """Return a night's page: its summary, then the curves, those with an alarm first."""
    by_series = {timeline.series: timeline for timeline in timelines}
    curves = []
    # A healthy workload's peak is what a night is for, so those come before the known leaks.
    for standing in sorted(
        morning.standings, key=lambda it: (not it.alarms, "healthy" not in it.record["variants"])
    ):
        series = series_of(standing.record)
        alike = (timeline for key, timeline in by_series.items() if key.without_device == series)
        timeline = by_series.get(series) or next(alike, None)
        panels = history_panels(timeline, standing.baseline) if timeline else {}
        changed = {change.what for change in standing.pair.changes} if standing.pair else set()
        curves += [
            (series_name(standing.record), TITLES[figure], bool(standing.alarms), panel)
            for figure, panel in panels.items()
            if figure == "peak_bytes" or (standing.alarms and TRACKED[figure] in changed)
        ]
    return _render(
        "morning.jinja",
        morning=morning,
        curves=[(*about, Markup(inline_svg(panel))) for *about, panel in curves[:MOST_PANELS]],
        not_drawn=len(curves[MOST_PANELS:]),
    )


def _render(template: str, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("leakbench._report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else plain(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["as_expected"] = is_as_expected
    templates.globals["code_lines"] = code_lines
    return templates.get_template(template).render(values)
