"""Releases side by side, and what a bisection found, in the terminal."""

from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._base.text import plain
from .._meters.table import label_of
from .._records.drift import TRACKED
from .._records.record import Record, figure_text
from .._report.terminal import status_style
from .search import DECISIVE, Bisection
from .versions import Release

Column = tuple[Release, Record]

_GAP = 2


def print_side_by_side(console: Console, by_release: Mapping[Release, Sequence[Record]]) -> None:
    """A table for each scenario and backend, with a column for each record."""
    groups: dict[str, list[Column]] = {}
    for release, records in by_release.items():
        for record in records:
            title = f"{record['scenario']} on {record['backend']}"
            groups.setdefault(title, []).append((release, record))
    for title, columns in groups.items():
        rows = _figure_rows([record for _, record in columns])
        labels = [Text(plain(title), "bold"), Text("status"), *(Text(_label(*it)) for it in rows)]
        cells = [_cells(column, rows) for column in columns]
        room = console.width - _width(labels)
        at_once = max(1, room // (max(map(_width, cells)) + _GAP))
        for start in range(0, len(cells), at_once):
            console.print(_table(labels, cells[start : start + at_once]))
            console.print()


def _figure_rows(records: Sequence[Record]) -> list[tuple[str, str, str]]:
    """Variant, figure and meter: figures from different meters never share a row."""
    rows = {
        (name, figure, variant["meters"][figure]): None
        for figure in TRACKED
        for record in records
        for name, variant in record["variants"].items()
        if figure in variant["meters"]
    }
    return sorted(rows, key=lambda row: row[0] != "leaky")


def _label(variant: str, figure: str, meter: str) -> str:
    return f"{variant} {TRACKED[figure]} ({label_of(meter)})"


def _cells(column: Column, rows: Sequence[tuple[str, str, str]]) -> list[Text]:
    release, record = column
    imported = record["environment"].get(release.package) if release.package == "torch" else None
    title = f"{release.package} {imported or release.version}"
    cells = [Text(plain(title), "bold"), Text(record["status"], status_style(record))]
    for name, figure, meter in rows:
        variant = record["variants"][name]
        other_meter = variant["meters"].get(figure, meter) != meter
        cells.append(Text("" if other_meter else figure_text(variant, figure)))
    return cells


def _width(cells: Sequence[Text]) -> int:
    return max(cell.cell_len for cell in cells)


def _table(labels: Sequence[Text], columns: Sequence[Sequence[Text]]) -> Table:
    table = Table.grid(padding=(0, _GAP))
    table.add_column(overflow="fold")
    for _ in columns:
        table.add_column(justify="right", no_wrap=True)
    for row in zip(labels, *columns, strict=True):
        table.add_row(*row)
    return table


def describe_search(search: Bisection, releases: Sequence[Release]) -> str:
    """The answer, which claims nothing of a release that gave none."""
    before, after, statuses = search.before, search.after, search.statuses
    if search.outcome == "undecided_end":
        end = next(it for it, status in statuses.items() if status not in DECISIVE)
        return (
            f"No answer: the status on {releases[end]} is {statuses[end]}, and a search "
            "needs a verdict at both ends."
        )
    if search.outcome == "unchanged":
        between = " Releases between them were not run." if after - before > 1 else ""
        return (
            f"No change: the status is {statuses[before]} on both {releases[before]} and "
            f"{releases[after].version}.{between}"
        )
    change = f"The status changes from {statuses[before]} to {statuses[after]}"
    if search.outcome == "found":
        return (
            f"{change} in {releases[after]}; the release before it is {releases[before].version}."
        )
    unknown = ", ".join(
        f"{releases[it].version} ({statuses[it]})" for it in range(before + 1, after)
    )
    return (
        f"{change} after {releases[before]} and no later than {releases[after].version}. "
        f"No release can be named, as these gave no verdict: {unknown}."
    )
