"""`leakbench run`: the same plans on each version in turn, or on what is installed."""

import json
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._base.text import plain, say
from .._meters.table import label_of
from .._records.changes import TRACKED
from .._records.record import Record, figure_text, is_as_expected, is_measured
from .._report.history import steps_along
from .._report.terminal import print_record, print_step, status_style
from .commits import GitCommit
from .runs import CodeVersion, VersionRunner
from .versions import Release

EXIT_UNEXPECTED = 1
EXIT_FAILED = 3  # 2 is for a wrong call
MOST_SHOWN_IN_FULL = 4  # versions; more get a row each, and no more

Column = tuple[CodeVersion, Record]

_GAP = 2


def run_and_show(versions: Sequence[CodeVersion], runner: VersionRunner, as_json: bool) -> int:
    """Run and print, and return the command's exit code."""
    runs: list[list[Record]] = []
    order = [(plan.backend, plan.scenario.name) for plan in runner.plans]
    try:
        for run in runner.run_each(versions):
            runs.append([])
            runs[-1].extend(run)
    finally:  # after Ctrl-C too, what has finished is shown
        runner.close()
        for records in runs:
            records.sort(key=lambda record: order.index((record["backend"], record["scenario"])))
        every = [record for records in runs for record in records]
        if as_json:
            print(json.dumps(every))
        elif every:
            _print_runs(dict(zip(versions, runs, strict=False)), every)
        if every:
            say(f"Figures are above the baseline. Records: {runner.folder}")
    return exit_code(versions, runs)


def exit_code(versions: Sequence[CodeVersion], runs: Sequence[Sequence[Record]]) -> int:
    """Tell an unexpected status from a failure. A broken commit inside a range is passed over."""
    wrong = [
        (number, record)
        for number, records in enumerate(runs)
        for record in records
        if not is_as_expected(record)
    ]
    if any(record["status"] != "failed" for _, record in wrong):
        return EXIT_UNEXPECTED
    passed_over = {
        number
        for number, version in enumerate(versions)
        if isinstance(version, GitCommit) and version.is_inside_range
    }
    return EXIT_FAILED if any(number not in passed_over for number, _ in wrong) else 0


def _print_runs(by_version: Mapping[CodeVersion, Sequence[Record]], every: list[Record]) -> None:
    console = Console()
    console.print()
    on_torch = any(isinstance(it, Release) and it.package == "torch" for it in by_version)
    if len(by_version) <= MOST_SHOWN_IN_FULL:
        for record in every:
            print_record(console, record, release=on_torch and bool(record["environment"]["torch"]))
    if len(by_version) < 2:
        return
    print_side_by_side(console, by_version)
    if len(by_version) > MOST_SHOWN_IN_FULL:
        print_reasons(console, {version: _causes(own) for version, own in by_version.items()})
    for step in steps_along(every):
        print_step(console, step)


def _causes(records: Sequence[Record]) -> str:
    unmeasured = (record for record in records if not is_measured(record))
    return "; ".join(dict.fromkeys(f"{it['status']}: {it['reason']}" for it in unmeasured))


def print_reasons(console: Console, reasons: Mapping[CodeVersion, str]) -> None:
    """Print why some versions were passed over. An empty reason gets no line."""
    for version, reason in reasons.items():
        if reason:
            console.print(Text(plain(f"{version.short} {reason}")), soft_wrap=True)
    if any(reasons.values()):
        console.print()


def print_side_by_side(
    console: Console, by_version: Mapping[CodeVersion, Sequence[Record]]
) -> None:
    """Print a table for each scenario and backend: a column for each record, or of many a row."""
    groups: dict[str, list[Column]] = {}
    for version, records in by_version.items():
        for record in records:
            title = f"{record['scenario']} on {record['backend']}"
            groups.setdefault(title, []).append((version, record))
    for title, columns in groups.items():
        rows = _figure_rows([record for _, record in columns])
        labels = [Text(plain(title), "bold"), Text("status"), *(Text(_label(*row)) for row in rows)]
        cells = [_cells(column, rows) for column in columns]
        if len(by_version) > MOST_SHOWN_IN_FULL:
            console.print(_long_table(labels, cells))
            console.print()
            continue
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
    return f"{variant} {TRACKED[figure]} ({label_of(meter)})".removeprefix("healthy ")


def _cells(column: Column, rows: Sequence[tuple[str, str, str]]) -> list[Text]:
    version, record = column
    title = str(version)
    if isinstance(version, Release) and version.package == "torch" and not version.wheel:
        title = f"torch {record['environment'].get('torch') or version.version}"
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


def _long_table(labels: Sequence[Text], rows: Sequence[Sequence[Text]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="")
    for number, (label, cells) in enumerate(zip(labels, zip(*rows, strict=True), strict=True)):
        width = max(_width(cells), *map(len, label.plain.split()))
        table.add_column(label, justify="right" if number > 1 else "left", width=width)
    for row in rows:
        table.add_row(*row)
    return table
