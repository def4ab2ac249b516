"""A report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Sequence
from pathlib import Path

from .._base.units import format_bytes
from .._records.record import backend_label, is_as_expected
from .curves import make_chart
from .escape import code_lines
from .findings import LEGEND, finding, overall_finding, remarks
from .groups import Case, Group, subject
from .markup import Markup, tag
from .repeat import repeat_commands
from .svg import chart_figure
from .tables import (
    TITLES,
    Table,
    environment_table,
    group_table,
    growing_counts,
    history_table,
    judged_figure,
    lines_table,
    meter_name,
)

HISTORY_ROWS = 60
# A shape for each status, so that none depends on colour.
_SIGNS = {
    "reproduced": "▲",
    "clean": "●",
    "unexpected_leak": "◆",
    "inconclusive": "?",
    "skipped": "○",
    "failed": "✕",
}
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


def html_report(cases: Sequence[Case], history: Sequence[Case]) -> str:
    """`history` has these records and any earlier ones, of which each scenario shows its own."""
    cases = [case.current() for case in cases]
    past = {subject(case.lead.record): case for case in history}
    baselines = {it.record["baseline"]: None for case in cases for it in case.groups if it.measured}
    body = tag(
        "main",
        tag("h1", "leakbench report", id="top"),
        tag("p", overall_finding(cases), class_="finding"),
        _glance(cases),
        tag("p", LEGEND, class_="aside"),
        *(
            _section(number, case, past[subject(case.lead.record)], alone=len(cases) == 1)
            for number, case in enumerate(cases)
        ),
        _folded(
            "Environment",
            _table(environment_table(cases)),
            *(tag("p", f"Baseline: {text}.", class_="aside") for text in baselines if text),
        ),
    )
    title = cases[0].name if len(cases) == 1 else f"{len(cases)} scenarios"
    style = Markup(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))
    return f"{_HEAD}{tag('title', f'leakbench: {title}')}\n{tag('style', style)}\n{body}\n</html>\n"


def _glance(cases: Sequence[Case]) -> Markup:
    """Scenarios against backends."""
    labels = {backend_label(group.record) for case in cases for group in case.groups}
    backends = sorted(labels)
    rows = []
    for number, case in enumerate(cases):
        cells = [tag("th", tag("a", *_breakable(case.name), href=f"#case-{number}"), scope="row")]
        for backend in backends:
            groups = [it for it in case.groups if backend_label(it.record) == backend]
            entries = [_entry(case, it, named=len(groups) > 1) for it in groups]
            cells.append(tag("td", *entries or [tag("span", "not run", class_="aside")]))
        rows.append(tag("tr", *cells))
    head = tag("tr", *(tag("th", it, scope="col") for it in ("scenario", *backends)))
    return _scrolling(tag("table", tag("thead", head), tag("tbody", *rows), class_="glance"))


def _breakable(name: str) -> list[str]:
    """On a phone, a long name wraps after an underscore."""
    first, *rest = name.split("_")
    return [first, *(piece for part in rest for piece in (Markup("_<wbr>"), part))]


def _entry(case: Case, group: Group, *, named: bool) -> Markup:
    figure, notes = judged_figure(group.record), []
    if named:
        notes.append(", ".join([f"torch {group.torch}", *case.marks(group)]))
    for name in list(group.measured)[:1]:
        if counts := growing_counts(group):
            notes.append(counts)
        for spread in group.figures.get((name, figure), ())[:1]:
            size = format_bytes(spread.median, signed="per_step" in figure)
            what = TITLES[figure].removeprefix("growth ").removesuffix(" at the end")
            notes.append(f"{size} {what}, {meter_name(spread.meter)}")
    return tag("div", _status(group), *(tag("small", note) for note in notes))


def _status(group: Group) -> Markup:
    status = group.record["status"]
    style = f"status {status}" + ("" if all(map(is_as_expected, group.records)) else " alarm")
    return tag("span", f"{_SIGNS[status]} {group.status}", class_=style)


def _section(number: int, case: Case, past: Case, *, alone: bool) -> Markup:
    record = case.lead.record
    parts = [tag("h2", case.name)]
    if not alone:
        parts.append(tag("p", finding(case), class_="finding"))
    parts += [tag("p", record["summary"]), *(_card(case, group) for group in case.groups)]
    if record["fix"] or record["diff"]:
        title = "Fix" if "fixed" in record["variants"] else "Advice"
        parts += [tag("h3", title), tag("p", record["fix"])]
    if record["diff"]:
        parts.append(_code(record["diff"], diff=True))
    if record["source"]:
        parts.append(tag("p", f"Source: {record['source']}", class_="aside"))
    parts += [tag("h3", "To repeat it"), _code("\n".join(repeat_commands(case)))]
    parts.append(_history(past))
    if not alone:
        parts.append(tag("p", tag("a", "Back to the top", href="#top")))
    return tag("section", *parts, id=f"case-{number}")


def _card(case: Case, group: Group) -> Markup:
    parts = [tag("h3", f"{case.label(group)}: ", _status(group))]
    if group.figures:
        chart = make_chart(group)
        picture = [chart_figure(chart)] if chart else []
        parts.append(tag("div", *picture, _table(group_table(group)), class_="pair"))
    said = [
        tag("li", tag("b", f"{label}: "), *([tag("code", code), ": "] if code else []), text)
        for label, text, code in remarks(group)
    ]
    parts.append(tag("ul", *said))
    parts += [
        _folded(f"The lines of {name} that use most", _table(lines_table(variant["lines"])))
        for name, variant in group.measured.items()
        if variant["lines"]
    ]
    return tag("article", *parts)


def _history(case: Case) -> Markup:
    table = history_table(case)
    shown = Table(table.header, table.rows[:HISTORY_ROWS], table.right)
    title = f"History: {len(table.rows)} {'entry' if len(table.rows) == 1 else 'entries'}"
    if len(table.rows) > HISTORY_ROWS:
        title += f", of which the newest {HISTORY_ROWS} are here"
    return _folded(title, _table(shown))


def _code(text: str, *, diff: bool = False) -> Markup:
    styles = {"+": "added", "-": "removed"} if diff else {}
    lines = (
        tag("span", it, Markup("\n"), class_=styles.get(it[:1], "")) for it in code_lines(text)
    )
    return tag("pre", *lines, class_="diff" if diff else "command", tabindex=0)


def _table(table: Table) -> Markup:
    def row(kind: str, cells: Sequence[str]) -> Markup:
        styles = ("number" if column in table.right else "" for column in range(len(cells)))
        return tag("tr", *(tag(kind, it, class_=s) for it, s in zip(cells, styles, strict=True)))

    body = tag("tbody", *(row("td", cells) for cells in table.rows))
    return _scrolling(tag("table", tag("thead", row("th", table.header)), body))


def _scrolling(table: Markup) -> Markup:
    return tag("div", table, class_="scroll", tabindex=0)


def _folded(title: str, *parts: Markup) -> Markup:
    return tag("details", tag("summary", title), *parts)
