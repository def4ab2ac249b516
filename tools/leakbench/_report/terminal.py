"""A record in the terminal: leaky beside fixed, with curves."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from .._base.text import plain
from .._base.units import KIB, format_bytes
from .._meters.table import label_of
from .._records.changes import TRACKED, Pair
from .._records.record import (
    Record,
    VariantRecord,
    backend_label,
    figure_text,
    is_as_expected,
    measured_commit,
)
from .history import Step, step_title
from .peak import explain_peaks, operator_text, place_text
from .remarks import Remark, Topic, fix_topic, record_remarks
from .text import format_lines, packages_text, status_text

CURVE_WIDTH = 15
PEAK_LINES_SHOWN = 3
_COLUMNS = {**TRACKED, "resident_peak_bytes": "resident peak"}


def print_record(console: Console, record: Record, *, release: bool = False) -> None:
    """With `release`, the heading also names the torch release."""
    where = backend_label(record)
    if release:
        where += f", torch {record['environment'].get('torch')}"
    where += f", {packages}" if (packages := packages_text(record)) else ""
    if record["file"] and (commit := measured_commit(record)).hash:
        where += f", commit {commit}"
    heading = (plain(record["scenario"]), "bold"), plain(f" on {where}: ")
    console.print(
        Text.assemble(*heading, (status_text(record), f"bold {status_style(record)}")),
        soft_wrap=True,
    )
    measured = {name: variant for name, variant in record["variants"].items() if variant["verdict"]}
    for table in _figures(measured, console.options.ascii_only):
        console.print(Padding(table, (0, 0, 0, 2), expand=False))
    remarks = Table.grid(padding=(0, 1))
    remarks.add_column(style="dim", no_wrap=True)
    remarks.add_column(overflow="fold")
    fix = [Remark(fix_topic(record), record["fix"])] if record["fix"] and measured else []
    for remark in [*record_remarks(record, brief=True), *_peak_remarks(record), *fix]:
        remarks.add_row(f"  {remark.topic.label}", Text(plain(remark)))
    console.print(remarks)
    for name, variant in measured.items():
        if variant["lines"]:
            console.print(Text(f"\n  {plain(name)}, line by line", "bold"))
            for line in format_lines(variant["lines"]).split("\n"):
                console.print(Text(f"  {plain(line)}"), soft_wrap=True)
    console.print()


def _peak_remarks(record: Record) -> Iterator[Remark]:
    """Yield the lines that hold most of the peak, where that is what the scenario is about."""
    variant = next(iter(record["variants"].values()))
    if record["kind"] == "peak" and "at_peak" in variant:
        for line in variant["at_peak"]["lines"][:PEAK_LINES_SHOWN]:
            text = f"{format_bytes(line['bytes'])} from {operator_text(line)}"
            yield Remark(Topic.AT_PEAK, text, line["text"], place_text(line))


def print_step(console: Console, step: Step) -> None:
    console.print(Text(plain(step_title(step)), "bold"), soft_wrap=True)
    print_changed_lines(console, step.pair)


def print_changed_lines(console: Console, pair: Pair) -> None:
    """Print the lines whose bytes at the peak differ between two records."""
    for variant, table, note in explain_peaks(pair):
        for place, code, operator, before, after, change in table.rows:
            made = "  ".join(filter(None, [variant and f"in {variant},", place, code]))
            sizes = ", ".join(filter(None, [operator, f"{before} → {after}"]))
            console.print(Text(plain(f"  {change:>10}  {made}  ({sizes})")), soft_wrap=True)
        if note:
            console.print(Text(plain(f"  {note}")), soft_wrap=True)
    console.print()


def status_style(record: Record) -> str:
    return "dim" if record["status"] == "skipped" else "green" if is_as_expected(record) else "red"


def _figures(variants: dict[str, VariantRecord], ascii_only: bool) -> Iterator[Table]:
    """A variant that was read on other meters than the one above it gets a heading of its own."""
    kept = {
        name: variant["traces"].get(variant["meters"].get("kept_bytes", ""))
        for name, variant in variants.items()
    }
    top = max([64 * KIB, *(value for trace in kept.values() if trace for value in trace["values"])])
    steps = max((variant["steps"] for variant in variants.values()), default=0)
    by_meters = {
        name: [variant["meters"].get(key, "") for key in _COLUMNS]
        for name, variant in variants.items()
    }
    for meters, names in groupby(variants, by_meters.__getitem__):
        table = Table(box=None, padding=(0, 1), pad_edge=False, header_style="dim")
        table.add_column(min_width=7)
        labels = dict(zip(_COLUMNS, (plain(label_of(meter)) for meter in meters), strict=True))
        for figure, title in _COLUMNS.items():
            heading = Text(f"{title}\n{labels[figure]}")
            table.add_column(heading, justify="right", min_width=10, max_width=14, overflow="fold")
        heading = Text(f"{steps} steps\n{labels['kept_bytes']}")
        table.add_column(heading, width=CURVE_WIDTH, overflow="fold")
        for name in names:
            cells = (plain(name), *(figure_text(variants[name], figure) for figure in _COLUMNS))
            bars = curve(trace["values"], top, ascii_only) if (trace := kept[name]) else ""
            table.add_row(*map(Text, cells), Text(bars))
        yield table


def curve(values: Sequence[float], top: float, ascii_only: bool = False) -> str:
    """A line of bars from zero to `top`, each the highest reading of its stretch."""
    bars = "_.:-=+*#" if ascii_only else "▁▂▃▄▅▆▇█"
    width = min(CURVE_WIDTH, len(values))
    stretches = (
        values[i * len(values) // width : (i + 1) * len(values) // width] for i in range(width)
    )
    return "".join(bars[round(max(0, *stretch) / top * (len(bars) - 1))] for stretch in stretches)
