"""One scenario's records over time, as Markdown."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._base.errors import UsageError, unknown
from .._records.record import Record, backend_label
from .._report.escape import markdown_table, markdown_text
from .._report.text import figure_text, status_text
from .changes import Pair, is_measured, meter_name
from .index import Index, parse_time
from .noise import TRACKED
from .pairing import same_work
from .tables import commit_text

Series = Mapping[str, Sequence[Record]]


def find_series(
    scenario: str, stores: Sequence[Path], backends: Sequence[str], index: Index
) -> Series:
    """The records by backend and hardware, each series oldest first."""
    entries = index.scan(stores, scenario)
    records = index.open(it for it in entries if not backends or it.backend in backends)
    index.refuse_newer_formats()
    if not records:
        raise _why_none(scenario, stores, backends if entries else (), index)
    series = defaultdict(list)
    titles: dict[tuple[str, str], str] = {}
    # A record without a device stands in the series that the machine had on that backend.
    for record in sorted(records, key=lambda it: not it["environment"].get("device")):
        key = record["backend"], str(record["environment"].get("cpu"))
        if record["environment"].get("device") or key not in titles:
            titles[key] = _title(record)
        series[titles[key]].append(record)
    return {
        title: sorted(found, key=lambda it: parse_time(it["created"]))
        for title, found in sorted(series.items())
    }


def _title(record: Record) -> str:
    hardware = record["environment"].get("gpu") or record["environment"].get("cpu")
    return f"{record['scenario']} on {backend_label(record)}, {hardware}"


def _why_none(
    scenario: str, stores: Sequence[Path], backends: Sequence[str], index: Index
) -> UsageError:
    if backends:
        return UsageError(f"no records of {scenario} on {', '.join(backends)}")
    if index.problems:
        return next(iter(index.problems.values()))
    if known := {entry.scenario for entry in index.scan(stores)}:
        return UsageError(f"no records: {unknown('scenario', scenario, known)}")
    where = ", ".join(map(str, stores)) or ".leakbench"
    return UsageError(f"no records in {where}: name a folder, or try `leakbench nightly`")


def history_markdown(series: Series) -> str:
    blocks = []
    for title, records in series.items():
        blocks += [f"## {markdown_text(title)}", _table(records), _meters(records)]
    return "\n\n".join(filter(None, blocks))


def _table(records: Sequence[Record]) -> str:
    variants = list(dict.fromkeys(name for record in records for name in record["variants"]))
    columns = [(name, figure) for name in variants for figure in TRACKED]
    rows = []
    for position, record in enumerate(records):
        earlier = (records[before] for before in range(position - 1, -1, -1))
        last = next((it for it in earlier if is_measured(it) and same_work(it, record)), None)
        rows.append(
            [
                f"{parse_time(record['created']):%Y-%m-%d %H:%M}",
                commit_text(record),
                str(record["environment"].get("torch") or ""),
                status_text(record),
                *(_cell(record, *column) for column in columns),
                _remark(record, last, records[position - 1] if position else record),
            ]
        )
    figures = [f"{name} {TRACKED[figure]}" for name, figure in columns]
    header = ["time (UTC)", "commit", "torch", "status", *figures, "change"]
    return markdown_table(header, rows, right=range(4, 4 + len(columns)))


def _cell(record: Record, variant: str, figure: str) -> str:
    found = record["variants"].get(variant)
    return figure_text(found, figure) if found and found["verdict"] else ""


def _remark(record: Record, comparable: Record | None, previous: Record) -> str:
    if not is_measured(record):
        return record["reason"] or ""
    remarks = [] if same_work(record, previous) else ["other settings or version"]
    for change in Pair(comparable, record).changes if comparable else ():
        what = f"{change.variant} {change.what.partition(' (')[0]}".strip()
        remarks.append(f"{what}: {'other meter' if change.finding == 'note' else change.finding}")
    return "; ".join(remarks)


def meters_of(records: Sequence[Record], figure: str) -> str:
    names = (meter_name(it, figure) for record in records for it in record["variants"].values())
    return " or ".join(filter(None, dict.fromkeys(names)))


def _meters(records: Sequence[Record]) -> str:
    named = [
        f"{title}: {meters}"
        for figure, title in TRACKED.items()
        if (meters := meters_of(records, figure))
    ]
    return markdown_text(f"Meters. {'; '.join(named)}.") if named else ""
