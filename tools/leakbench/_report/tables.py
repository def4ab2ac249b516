"""The tables of a report, as plain text that Markdown and HTML each escape in their own way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._base.units import format_bytes
from .._records.frame import Spread
from .._records.record import METER_NAMES, Record, backend_label
from .groups import Case, Group, tally

TITLES = {
    "growth_bytes_per_step": "growth a step",
    "peak_bytes": "peak",
    "kept_bytes": "kept at the end",
    "resident_peak_bytes": "resident peak",
    "trimmed_bytes": "kept after malloc_trim",
    "device_peak_bytes": "device peak",
    "device_reserved_peak_bytes": "reserved peak",
}
# Only some backends and scenarios have these, so their absence is no gap.
OPTIONAL = ("trimmed_bytes", "device_peak_bytes", "device_reserved_peak_bytes")
_JUDGED = {"retention": "kept_bytes", "duplication": "peak_bytes", "peak": "peak_bytes"}
LONGEST_TEXT = 600


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: Sequence[int] = ()  # the columns of numbers


def clip(text: str, longest: int = LONGEST_TEXT) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def meter_name(meter: str) -> str:
    return METER_NAMES.get(meter, meter)


def judged_figure(record: Record) -> str:
    variants = record["variants"].values()
    if record["kind"] == "duplication" and all(it["trimmed_bytes"] is not None for it in variants):
        return "trimmed_bytes"
    return _JUDGED.get(record["kind"], "growth_bytes_per_step")


def spread_text(spread: Spread, figure: str) -> str:
    """The median, and the range where there are repeats."""
    median, lowest, highest = (
        format_bytes(value, signed="per_step" in figure)
        for value in (spread.median, spread.lowest, spread.highest)
    )
    if spread.runs == 1:
        return median
    return f"{median} ({'each time' if lowest == highest else f'{lowest} to {highest}'})"


def figure_cell(group: Group, variant: str, figure: str, *, name_meter: bool) -> str:
    cells = [
        spread_text(it, figure)
        + (f", {meter_name(it.meter)}" if name_meter else "")
        + (f", in {it.runs} of {len(group.records)} runs" if it.runs < len(group.records) else "")
        for it in group.figures.get((variant, figure), ())
    ]
    return "; ".join(cells) or "skipped"


def meters_of(groups: Sequence[Group], figure: str) -> list[str]:
    found = (
        spread.meter
        for group in groups
        for variant in group.record["variants"]
        for spread in group.figures.get((variant, figure), ())
    )
    return list(dict.fromkeys(found))


def _title(figure: str, meters: Sequence[str]) -> str:
    """A meter that all cells share is named once, here."""
    return TITLES[figure] + (f" ({meter_name(meters[0])})" if len(meters) == 1 else "")


def _steps(group: Group, *variants: str) -> str:
    runs = (record["variants"].get(name) for record in group.records for name in variants)
    done = sorted({it["steps"] for it in runs if it and it["verdict"]})
    return "-" if not done else str(done[0]) if len(done) == 1 else f"{done[0]} to {done[-1]}"


def _verdict(group: Group, variant: str) -> str:
    runs = (record["variants"].get(variant) for record in group.records)
    return tally((it and it["verdict"]) or "not measured" for it in runs)


def _where(case: Case, group: Group) -> list[str]:
    return [clip(", ".join([backend_label(group.record), *case.marks(group)]), 200), group.torch]


def overview_table(cases: Sequence[Case]) -> Table:
    """A row for each group: leaky beside fixed, on the figure that its kind is judged by."""
    header = [
        "scenario",
        "backend",
        "torch",
        "status",
        "judged on, or why not",
        "leaky",
        "fixed or healthy",
    ]
    rows = []
    for case in cases:
        for group in case.groups:
            figure, variants = judged_figure(group.record), list(group.record["variants"])
            meters = meters_of([group], figure)
            not_whole = group.record["status"] in ("skipped", "failed")
            cells = {
                name: figure_cell(group, name, figure, name_meter=len(meters) > 1 or not_whole)
                for name in variants
            }
            judged = _title(figure, meters)
            if counts := growing_counts(group):
                judged += f"; {counts}"
            if not_whole and group.record["reason"]:
                judged = clip(group.record["reason"], 160)
            # A checked or watched loop has no partner, and stands where its verdict puts it.
            observed = group.record["variants"].get("observed")
            leaks = observed is not None and observed["verdict"] == "leak"
            left = cells.pop("observed" if leaks else "leaky", "-")
            right = next(iter(cells.values()), "-")
            counted = [_steps(group, *variants), str(len(group.records))]
            rows.append(
                [case.name, *_where(case, group), group.status, judged, left, right, *counted]
            )
    return Table([*header, "steps", "runs"], rows, range(5, 9))


def growing_counts(group: Group) -> str:
    """Threads, descriptors and the like that grow, which may be all that a leak shows."""
    return ", ".join(
        f"{meter_name(meter)} {rate:+.3g} a step" + (" in fixed" if name == "fixed" else "")
        for name, variant in group.measured.items()
        for meter, rate in variant["growing"].items()
        if meter in variant["counts"]
    )


def _shown_figures(groups: Sequence[Group]) -> dict[str, list[str]]:
    """Figures with their meters."""
    meters = {figure: meters_of(groups, figure) for figure in TITLES}
    return {figure: it for figure, it in meters.items() if it or figure not in OPTIONAL}


def case_table(case: Case) -> Table:
    """A row for each variant of each group, with every figure."""
    figures = _shown_figures(case.groups)
    header = ["backend", "torch", "status", "runs", "variant", "steps"]
    header += [_title(figure, meters) for figure, meters in figures.items()]
    rows = []
    for group in case.groups:
        start = [*_where(case, group), group.status, str(len(group.records))]
        if not group.figures:
            rows.append([*start, "-", "-", *["skipped"] * len(figures)])
            continue
        for name in group.record["variants"]:
            cells = [
                figure_cell(group, name, figure, name_meter=len(meters) > 1)
                for figure, meters in figures.items()
            ]
            rows.append([*start, name, _steps(group, name), *cells])
            start = [""] * len(start)
    return Table(header, rows, [3, *range(5, len(header))])


def group_table(group: Group) -> Table:
    """A column for each variant, which is narrow enough for a phone."""
    variants = list(group.record["variants"])
    rows = [
        ["verdict", *(_verdict(group, name) for name in variants)],
        ["steps", *(_steps(group, name) for name in variants)],
    ]
    for figure, meters in _shown_figures([group]).items():
        cells = (figure_cell(group, name, figure, name_meter=len(meters) > 1) for name in variants)
        rows.append([_title(figure, meters), *cells])
    runs = len(group.records)
    return Table([f"{runs} run{'s' * (runs > 1)}", *variants], rows, range(1, len(variants) + 1))


def history_table(case: Case) -> Table:
    """A row for each group, newest first, on the figure that is judged."""
    variants = list(dict.fromkeys(name for it in case.groups for name in it.record["variants"]))
    rows = []
    for group in sorted(case.groups, key=lambda it: it.records[-1]["created"], reverse=True):
        record, figure = group.record, judged_figure(group.record)
        meters = meters_of([group], figure)
        rows.append(
            [
                group.records[-1]["created"][:16].replace("T", " "),
                ", ".join([backend_label(record), *case.marks(group, settings_only=True)]),
                group.torch,
                _environment_facts(record).get("commit", "-"),
                group.status,
                _title(figure, meters),
                *(figure_cell(group, it, figure, name_meter=len(meters) > 1) for it in variants),
                str(len(group.records)),
            ]
        )
    header = ["time (UTC)", "backend", "torch", "commit", "status", "judged on", *variants, "runs"]
    return Table(header, rows, range(6, len(header)))


def lines_table(lines: Sequence[Mapping[str, Any]], most: int = 8) -> Table:
    """The lines that need or keep most, in the order of the source."""
    titles = {"peak_bytes": "peak (heap)", "kept_bytes": "kept (heap)"}
    titles |= {"cuda_active_bytes": "CUDA active", "cuda_reserved_bytes": "CUDA reserved"}

    def size(line: Mapping[str, Any], figure: str) -> float | None:
        return line[figure] if isinstance(line.get(figure), int | float) else None

    titles = {key: it for key, it in titles.items() if any(size(x, key) for x in lines)}
    largest = sorted(lines, key=lambda it: -sum(abs(size(it, key) or 0) for key in titles))[:most]
    rows = [
        [
            f"{line.get('file')}:{line.get('line')}",
            clip(str(line.get("source")).strip(), 120),
            *("skipped" if (n := size(line, key)) is None else format_bytes(n) for key in titles),
        ]
        for line in lines
        if line in largest
    ]
    return Table(["line", "source", *titles.values()], rows, range(2, 2 + len(titles)))


def environment_table(cases: Sequence[Case]) -> Table:
    """A column for each environment, and a row for each fact that any of them has."""
    groups = sorted((it for case in cases for it in case.groups), key=lambda it: it.environment)
    columns = {it.environment: _environment_facts(it.record) for it in groups}
    names = dict.fromkeys(name for facts in columns.values() for name in facts)
    return Table(
        ["", *(f"environment {number}" for number in columns)],
        [[name, *(facts.get(name, "-") for facts in columns.values())] for name in names],
    )


def _environment_facts(record: Record) -> dict[str, str]:
    facts = {}
    for name, value in record["environment"].items():
        if name.endswith("_bytes") and isinstance(value, int):
            name, value = name.removesuffix("_bytes"), format_bytes(value)
        elif name == "allocator" and isinstance(value, dict):
            value = " ".join(f"{key}={it}" for key, it in value.items()) or "default"
        elif name == "commit" and value:
            value = str(value)[:12] + (", edited" if record["environment"].get("dirty") else "")
        if value is not None and name != "dirty":
            facts[clip(name, 60)] = clip(str(value), 200)
    return facts
