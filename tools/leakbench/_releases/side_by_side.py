"""`leakbench run`: the same plans on each release in turn, or on what is installed."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._base.text import plain, say
from .._envs.builder import PackageIndex
from .._meters.table import label_of
from .._records.changes import TRACKED
from .._records.record import Record, figure_text, is_as_expected
from .._report.terminal import print_record, status_style
from .._runner.plan import Options, Plan
from .runs import runs_on
from .versions import Release


def run_and_show(
    releases: Sequence[Release],
    index: PackageIndex,
    plans: Sequence[Plan],
    options: Options,
    folder: Path,
    as_json: bool,
) -> int:
    """The command's exit code."""
    runs: list[list[Record]] = []
    order = [(plan.backend, plan.scenario.name) for plan in plans]
    try:
        for run in runs_on(releases, index, plans, options, folder):
            runs.append([])
            with contextlib.closing(run):
                runs[-1].extend(run)
    finally:  # after Ctrl-C too, what has finished is shown
        for records in runs:
            records.sort(key=lambda record: order.index((record["backend"], record["scenario"])))
        every = [record for records in runs for record in records]
        if as_json:
            print(json.dumps(every))
        elif every:
            console = Console()
            console.print()
            on_torch = any(release.package == "torch" for release in releases)
            for record in every:
                print_record(
                    console, record, release=on_torch and bool(record["environment"]["torch"])
                )
            if len(releases) > 1:
                print_side_by_side(console, dict(zip(releases, runs, strict=False)))
        if every:
            say(f"Figures are above the baseline. Records: {folder}")
    return 0 if all(map(is_as_expected, every)) else 1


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
        labels = [Text(plain(title), "bold"), Text("status"), *(Text(_label(*row)) for row in rows)]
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
