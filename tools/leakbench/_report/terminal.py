"""A record in the terminal: leaky beside fixed, with curves."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from .._base.text import plain
from .._base.units import KIB, format_bytes
from .._lines.rows import LineMemory
from .._lines.table import format_lines
from .._meters.table import label_of
from .._records.record import Record, VariantRecord, backend_label, figure_text, is_as_expected
from .groups import as_shown
from .text import ending_text, growing_counts, holder_remarks, packages_text, status_text

CURVE_WIDTH = 15
_COLUMNS = {
    "peak_bytes": "peak",
    "growth_bytes_per_step": "growth/step",
    "kept_bytes": "kept",
    "resident_peak_bytes": "resident peak",
}


def print_record(console: Console, record: Record, *, release: bool = False) -> None:
    """With `release`, the heading also names the torch release."""
    record, where = as_shown(record), backend_label(record)
    if release:
        where += f", torch {record['environment'].get('torch')}"
    where += f", {packages}" if (packages := packages_text(record)) else ""
    style = "dim" if record["status"] == "skipped" else "green" if is_as_expected(record) else "red"
    heading = (plain(record["scenario"]), "bold"), plain(f" on {where}: ")
    console.print(Text.assemble(*heading, (status_text(record), f"bold {style}")), soft_wrap=True)
    measured = {name: it for name, it in record["variants"].items() if it["verdict"]}
    for table in _figures(measured, console.options.ascii_only):
        console.print(Padding(table, (0, 0, 0, 2), expand=False))
    remarks = Table.grid(padding=(0, 1))
    remarks.add_column(style="dim", no_wrap=True)
    remarks.add_column(overflow="fold")
    for label, text in _remarks(record, measured):
        remarks.add_row(f"  {label}", Text(plain(text)))
    console.print(remarks)
    for name, variant in measured.items():
        if variant["lines"]:
            console.print(Text(f"\n  {plain(name)}, line by line", "bold"))
            for line in format_lines([LineMemory(**row) for row in variant["lines"]]).split("\n"):
                console.print(Text(f"  {plain(line)}"), soft_wrap=True)
    console.print()


def _figures(variants: dict[str, VariantRecord], ascii_only: bool) -> Iterator[Table]:
    """A variant that was read on other meters than the one above it gets a heading of its own."""
    kept = {
        name: it["traces"].get(it["meters"].get("kept_bytes", "")) for name, it in variants.items()
    }
    top = max([64 * KIB, *(value for it in kept.values() if it for value in it["values"])])
    steps = max((it["steps"] for it in variants.values()), default=0)
    by_meters = {
        name: [it["meters"].get(key, "") for key in _COLUMNS] for name, it in variants.items()
    }
    for meters, names in groupby(variants, by_meters.__getitem__):
        table = Table(box=None, padding=(0, 1), pad_edge=False, header_style="dim")
        table.add_column(min_width=7)
        labels = dict(zip(_COLUMNS, (plain(label_of(it)) for it in meters), strict=True))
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


def _remarks(record: Record, variants: dict[str, VariantRecord]) -> Iterable[tuple[str, str]]:
    if ending := ending_text(record):
        yield "ending", ending
    if record["reason"]:
        yield "reason", record["reason"]
    for name, variant in variants.items():
        whose = "" if name == "leaky" or len(variants) == 1 else f"in {name}, "
        if counts := growing_counts(variant):
            yield "counts", whose + ", ".join(counts)
        for it in holder_remarks(variant):
            yield it.label.lower(), whose + ": ".join(filter(None, (it.place, it.code, it.text)))
        smallest = variant["smallest_leak_bytes_per_step"]
        if smallest and record["status"] == "clean" and record["kind"] == "growth" and not whose:
            yield "limit", f"a leak of under {format_bytes(smallest)} a step would not have shown"
        kept, freed = variant["kept_bytes"], variant["collectable_bytes"]
        if variant["growing"] and kept and freed and freed > kept / 4:
            yield "gc", f"{whose}gc.collect() frees {format_bytes(freed)} of it"
    yield from (("note", note) for note in record["notes"])
    if record["fix"] and variants:
        yield "fix" if "fixed" in variants else "advice", record["fix"]
