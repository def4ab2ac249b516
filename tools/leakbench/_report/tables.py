"""The tables of a report, as plain text that Markdown and HTML each escape in their own way."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from .._base.units import counted, format_bytes
from .._meters.table import label_of
from .._records.record import Record, commits_of
from .groups import Case, Group, split, tally
from .text import clip, line_cells, line_columns, line_size, size_text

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
_FIRST_FACTS = ("python", "torch", "torch_xla", "cuda", "device", "gpu", "libc", "allocator")


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: Sequence[int] = ()  # the columns of numbers


class Column(NamedTuple):
    """One figure on one meter. Without a meter, the figure was not measured."""

    figure: str
    meter: str

    @property
    def title(self) -> str:
        return TITLES[self.figure] + (f" ({label_of(self.meter)})" if self.meter else "")

    def cell(self, group: Group, variant: str) -> str:
        """The median, with the range where there are repeats. A dash if another meter has it."""
        by_meter = group.figures.get((variant, self.figure), {})
        if not (values := by_meter.get(self.meter)):
            return "-" if by_meter else "skipped"
        text, low, high = (
            size_text(statistic(values), self.figure) for statistic in (median, min, max)
        )
        if len(values) > 1:
            text += " (each time)" if low == high else f" ({low} to {high})"
        runs = len(group.records)
        return text + (f", in {len(values)} of {runs} runs" if len(values) < runs else "")


def _columns(group: Group) -> tuple[Column, ...]:
    columns = []
    by_figure = {
        figure: {
            name: by_meter for (name, which), by_meter in group.figures.items() if which == figure
        }
        for figure in TITLES
    }
    if by_figure["device_peak_bytes"] == by_figure["peak_bytes"]:
        del by_figure["device_peak_bytes"]
    for figure, variants in by_figure.items():
        meters = {meter for by_meter in variants.values() for meter in by_meter}
        if meters or figure not in OPTIONAL:
            columns += [Column(figure, meter) for meter in sorted(meters) or [""]]
    return tuple(columns)


def _steps(group: Group, variant: str) -> str:
    runs = (record["variants"].get(variant) for record in group.records)
    done = sorted({variant["steps"] for variant in runs if variant and variant["verdict"]})
    return "-" if not done else str(done[0]) if len(done) == 1 else f"{done[0]} to {done[-1]}"


def case_tables(case: Case) -> list[Table]:
    """A row for each variant of each group, and a table for each set of meters."""
    tables = []
    for groups in split((group for group in case.groups if group.figures), _columns):
        columns, rows = _columns(groups[0]), []
        for group in groups:
            where = clip(", ".join([group.backend, *case.marks(group)]), 200)
            start = [where, group.torch, group.status, str(len(group.records))]
            for name in group.record["variants"]:
                cells = (column.cell(group, name) for column in columns)
                rows.append([*start, name, _steps(group, name), *cells])
                start = [""] * len(start)
        header = ["backend", "torch", "status", "runs", "variant", "steps"]
        header += [column.title for column in columns]
        tables.append(Table(header, rows, [3, *range(5, len(header))]))
    return tables


def group_table(group: Group) -> Table:
    """A column for each variant, which is narrow enough for a phone."""
    variants, runs = list(group.record["variants"]), len(group.records)

    def verdict(name: str) -> str:
        found = (record["variants"].get(name) for record in group.records)
        return tally((variant and variant["verdict"]) or "not measured" for variant in found)

    rows = [["verdict", *map(verdict, variants)], ["steps", *(_steps(group, n) for n in variants)]]
    rows += [
        [column.title, *(column.cell(group, name) for name in variants)]
        for column in _columns(group)
    ]
    return Table([counted(runs, "run"), *variants], rows, range(1, len(variants) + 1))


def lines_table(lines: Sequence[Mapping[str, Any]], most: int = 8) -> Table:
    """The lines that need or keep most, in the order of the source."""
    titles = line_columns(lines)
    largest = sorted(lines, key=lambda row: -sum(abs(line_size(row, key) or 0) for key in titles))
    rows = [
        [
            f"{line.get('file')}:{line.get('line')}",
            clip(str(line.get("source")).strip(), 120),
            *line_cells(line, titles),
        ]
        for line in lines
        if line in largest[:most]
    ]
    return Table(["Line", "Source", *titles.values()], rows, range(2, 2 + len(titles)))


def environment_table(cases: Sequence[Case]) -> Table:
    """A column for each environment, and a row for each fact that any of them has."""
    records = {group.environment: group.record for case in cases for group in case.groups}
    columns = {number: environment_facts(records[number]) for number in sorted(records)}
    known = {name for facts in columns.values() for name in facts}
    names = dict.fromkeys(name for name in (*_FIRST_FACTS, *sorted(known)) if name in known)
    return Table(
        ["", *(f"environment {number}" for number in columns)],
        [[name, *(facts.get(name, "-") for facts in columns.values())] for name in names],
    )


def environment_facts(record: Record) -> dict[str, str]:
    facts = {
        key: value
        for key, value in record["environment"].items()
        if not key.endswith(("dirty", "depth"))
    }
    for name, commit in zip(("commit", "project_commit"), commits_of(record)[::-1], strict=False):
        facts[name] = str(commit) or None
    if isinstance(facts.get("memory_bytes"), int):
        facts["memory"] = format_bytes(facts.pop("memory_bytes"))
    if isinstance(allocator := facts.get("allocator"), dict):
        facts["allocator"] = " ".join(f"{k}={v}" for k, v in sorted(allocator.items())) or "default"
    return {
        clip(key, 60): clip(str(value), 200) for key, value in facts.items() if value is not None
    }
