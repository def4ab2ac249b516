"""A report as one HTML page, with no script and nothing to fetch."""

import itertools
from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from .._base.text import plain
from .._meters.table import label_of
from .._records.record import Record, is_as_expected, series_of
from .groups import Case, Group, in_order, split
from .history import Timeline, make_timelines
from .outline import Script, outline
from .plot import MOST_PANELS, group_panel, inline_svg
from .tables import group_table
from .text import code_lines

HISTORY_ROWS = 60


def html_report(cases: Sequence[Case], past: Sequence[Record], script: Script | None) -> str:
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

    def chart(case: Case, group: Group) -> tuple[str, Markup] | None:
        panel = group_panel(case, group)
        if not panel.curves or next(drawn) >= MOST_PANELS:
            return None
        return label_of(panel.meter), Markup(inline_svg(panel))

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("leakbench._report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else plain(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["as_expected"] = is_as_expected
    cases = [case.current() for case in cases]
    return templates.get_template("page.jinja").render(
        cases=cases,
        blocks=outline(cases, script),
        history_rows=HISTORY_ROWS,
        group_table=group_table,
        history=history,
        chart=chart,
        code_lines=code_lines,
    )
