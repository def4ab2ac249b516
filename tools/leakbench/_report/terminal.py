"""A record in the terminal: leaky beside fixed, with curves."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from .._base.text import plain
from .._base.units import KIB, format_bytes
from .._lines.rows import LineMemory
from .._lines.table import format_lines
from .._records.record import METER_NAMES, Record, VariantRecord, backend_label, is_as_expected
from .._worker.protocol import COUNTS
from .text import NATIVE, figure_text, status_text

CURVE_WIDTH = 16
_COLUMNS = {
    "peak_bytes": "peak",
    "growth_bytes_per_step": "growth/step",
    "kept_bytes": "kept",
    "resident_peak_bytes": "resident peak",
}
_SHORT_METERS = {
    "heap_at_steps": "step heap",
    "python_heap": "Python heap",
    "resident": "RSS",
    "tree": "tree PSS",
    "cuda_allocated": "CUDA",
    "xla_allocated": "XLA",
}


def print_record(console: Console, record: Record, *, release: bool = False) -> None:
    """With `release`, the heading also names the torch release."""
    where = backend_label(record)
    if release:
        where += f", torch {record['environment'].get('torch')}"
    style = "dim" if record["status"] == "skipped" else "green" if is_as_expected(record) else "red"
    heading = (plain(record["scenario"]), "bold"), plain(f" on {where}: ")
    console.print(Text.assemble(*heading, (status_text(record), f"bold {style}")))
    measured = {name: it for name, it in record["variants"].items() if it["verdict"]}
    if measured:
        console.print(
            Padding(_figures(measured, console.options.ascii_only), (0, 0, 0, 2), expand=False)
        )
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


def _figures(variants: dict[str, VariantRecord], ascii_only: bool) -> Table:
    table = Table(box=None, padding=(0, 1), pad_edge=False, header_style="dim")
    table.add_column(min_width=7)
    for figure, title in _COLUMNS.items():
        meters = {it["meters"][figure]: None for it in variants.values() if figure in it["meters"]}
        names = " / ".join(_SHORT_METERS.get(meter, meter) for meter in meters)
        table.add_column(
            Text(f"{title}\n{plain(names)}"), justify="right", min_width=10, overflow="fold"
        )
    # The curve is that of the memory kept, on the first variant's meter and one scale for all.
    meter = next(iter(variants.values()))["meters"].get("kept_bytes", "")
    series = [
        it["traces"][meter]["values"] if meter in it["traces"] else [] for it in variants.values()
    ]
    steps = max(it["steps"] for it in variants.values())
    table.add_column(
        Text(f"{steps} steps\n{plain(_SHORT_METERS.get(meter, meter))}"), overflow="crop"
    )
    top = max([64 * KIB, *(value for values in series for value in values)])
    for (name, variant), values in zip(variants.items(), series, strict=True):
        cells = (plain(name), *(figure_text(variant, figure) for figure in _COLUMNS))
        table.add_row(*map(Text, cells), Text(curve(values, top, ascii_only)))
    return table


def curve(values: Sequence[float], top: float, ascii_only: bool = False) -> str:
    """A line of bars from zero to `top`, each the highest reading of its stretch."""
    bars = "_.:-=+*#" if ascii_only else "▁▂▃▄▅▆▇█"
    width = min(CURVE_WIDTH, len(values))
    stretches = (
        values[i * len(values) // width : (i + 1) * len(values) // width] for i in range(width)
    )
    return "".join(bars[round(max(0, *stretch) / top * (len(bars) - 1))] for stretch in stretches)


def _remarks(record: Record, variants: dict[str, VariantRecord]) -> Iterable[tuple[str, str]]:
    if record["reason"]:
        yield "reason", record["reason"]
    for name, variant in variants.items():
        whose = "" if name == "leaky" or len(variants) == 1 else f"in {name}, "
        if counts := [
            f"{METER_NAMES.get(meter, meter)} +{rate:.3g} a step"
            for meter, rate in variant["growing"].items()
            if meter in COUNTS
        ]:
            yield "counts", whose + ", ".join(counts)
        if variant["holders"] is not None:
            found = [f"{holder['path']}: {holder['gain']}" for holder in variant["holders"][:3]]
            yield from (("holder", whose + text) for text in found or [NATIVE])
        smallest = variant["smallest_leak_bytes_per_step"]
        if smallest and record["status"] == "clean" and record["kind"] == "growth" and not whose:
            yield "limit", f"a leak of under {format_bytes(smallest)} a step would not have shown"
        kept, freed = variant["kept_bytes"], variant["collectable_bytes"]
        if variant["growing"] and kept and freed and freed > kept / 4:
            yield "gc", f"{whose}gc.collect() frees {format_bytes(freed)} of it"
    yield from (("note", note) for note in record["notes"])
    if record["fix"] and variants:
        yield "fix" if "fixed" in variants else "advice", record["fix"]
