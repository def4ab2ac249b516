"""Records over time: a scenario's history, and the changes between two sets of records."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from .._base.units import counted
from .._meters.table import label_of
from .._records.changes import ALARMS, TRACKED, Pair
from .._records.record import (
    Record,
    Series,
    backend_label,
    commits_of,
    get_figure,
    is_measured,
    series_of,
    work_of,
)
from .._records.store import parse_time
from .tables import Table, environment_facts
from .text import clip, markdown_table, markdown_text, size_text, status_text

Key = tuple[str, str, str]  # a variant, a figure and its meter


@dataclass(frozen=True, slots=True)
class Row:
    """The little that a history keeps of a record."""

    time: datetime
    commit: str
    torch: str
    status: str
    work: str
    figures: dict[Key, float]
    remark: str


@dataclass(frozen=True)
class Timeline:
    series: Series
    title: str
    rows: Sequence[Row]  # oldest first

    @cached_property
    def columns(self) -> list[Key]:
        keys = {key for row in self.rows for key in row.figures}
        return sorted(
            keys, key=lambda key: (key[0] != "leaky", key[0], [*TRACKED].index(key[1]), key)
        )

    def table(self) -> Table:
        """A figure that has changed its meter has a column for each, with the meter's name."""
        uses = Counter(figure for figure, _ in {key[1:] for key in self.columns})
        titles = [
            f"{variant} {TRACKED[figure]}" + (f" ({label_of(meter)})" if uses[figure] > 1 else "")
            for variant, figure, meter in self.columns
        ]
        rows = []
        for previous, row in zip([self.rows[0], *self.rows], self.rows, strict=False):
            is_other_work = bool(row.figures) and row.work != previous.work
            remarks = ["other settings or version" if is_other_work else "", row.remark]
            rows.append(
                [
                    *(f"{row.time:%Y-%m-%d %H:%M}", row.commit, row.torch, row.status),
                    *(
                        size_text(row.figures[key], key[1]) if key in row.figures else ""
                        for key in self.columns
                    ),
                    "; ".join(filter(None, remarks)),
                ]
            )
        header = ["time (UTC)", "commit", "torch", "status", *titles, "change"]
        return Table(header, rows, range(4, 4 + len(titles)))

    @property
    def meters(self) -> str:
        labels = defaultdict(list)
        for figure, meter in dict.fromkeys(key[1:] for key in self.columns):
            labels[TRACKED[figure]].append(label_of(meter))
        named = "; ".join(f"{title}: {' or '.join(names)}" for title, names in labels.items())
        return named and f"Meters. {named}."


def make_timelines(oldest_first: Iterable[Record]) -> list[Timeline]:
    """One for each series. Of the records, only the last of each series and settings is kept."""
    rows: dict[Series, list[Row]] = defaultdict(list)
    latest: dict[tuple[Series, str], Record] = {}
    titles = {}
    for record in oldest_first:
        series, work = series_of(record), work_of(record)
        name = series.file or series.scenario
        titles[series] = f"{name} on {backend_label(record)}, {series.gpu or series.cpu}"
        rows[series].append(_row(record, work, latest.get((series, work))))
        if is_measured(record):
            latest[series, work] = record
    # A record whose backend did not start stands in the series that its machine had there.
    for series in [series for series in rows if series != series.without_device]:
        rows[series] += rows.pop(series.without_device, [])
    return [
        Timeline(series, titles[series], sorted(rows[series], key=lambda row: row.time))
        for series in sorted(rows)
    ]


def _row(record: Record, work: str, comparable: Record | None) -> Row:
    remarks = []
    if not is_measured(record):
        remarks.append(clip(record["reason"] or ""))
    elif comparable:
        for change in Pair(comparable, record).changes:
            what = f"{change.variant} {change.what}".strip()
            remarks.append(
                f"{what}: {'other meter' if change.finding == 'note' else change.finding}"
            )
    figures = {
        (name, figure, variant["meters"][figure]): value
        for name, variant in record["variants"].items()
        for figure in TRACKED
        if (value := get_figure(variant, figure)) is not None
    }
    time = parse_time(record["created"])
    commit, torch = str(commits_of(record)[0]), str(record["environment"].get("torch") or "")
    return Row(time, commit, torch, status_text(record), work, figures, "; ".join(remarks))


def history_markdown(timelines: Sequence[Timeline]) -> str:
    blocks = []
    for timeline in timelines:
        title, meters = markdown_text(timeline.title), markdown_text(timeline.meters)
        blocks += [f"## {title}", markdown_table(*timeline.table()), meters]
    return "\n\n".join(filter(None, blocks))


def series_name(record: Record) -> str:
    return f"{record['scenario']} on {backend_label(record)}"


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {markdown_text(line)}" for line in lines)


def comparison_blocks(pairs: Sequence[Pair]) -> list[str]:
    return [_changes(pairs), _differences(pairs)]


def _changes(pairs: Sequence[Pair]) -> str:
    rows = [
        [
            pair.after["scenario"],
            _where(pair, pairs),
            change.variant,
            f"{change.what} ({change.meter})" if change.meter else change.what,
            change.before,
            change.after,
            "" if change.ratio is None else f"{change.ratio - 1:+.0%}",
            change.finding,
        ]
        for pair in pairs
        for change in pair.changes
    ]
    if not rows:
        return f"No change beyond noise in {counted(len(pairs), 'record')}."
    rows.sort(key=lambda row: row[-1] not in ALARMS)
    header = ("scenario", "backend", "variant", "what", "before", "after", "change", "finding")
    return markdown_table(header, rows, right=(4, 5, 6))


def _where(pair: Pair, pairs: Sequence[Pair]) -> str:
    """The backend, with what tells this record from others of its scenario and backend."""
    name, environment = series_name(pair.after), pair.after["environment"]
    alike = [pair.after["environment"] for pair in pairs if series_name(pair.after) == name]
    telling = [
        f"{key} {environment.get(key)}"
        for key in ("torch", "cpu", "gpu")
        if any(other.get(key) != environment.get(key) for other in alike)
    ]
    return ", ".join([backend_label(pair.after), *telling])


def _differences(pairs: Sequence[Pair]) -> str:
    found: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for pair in pairs:
        before, after = _circumstances(pair.before), _circumstances(pair.after)
        started = all(record["environment"].get("python") for record in (pair.before, pair.after))
        for key in {**before, **after}:
            # Where no worker started, nobody looked: torch has not gone.
            if before.get(key) != after.get(key) and (started or (key in before and key in after)):
                found[key, before.get(key, "none"), after.get(key, "none")].append(pair.after)
    if not found:
        return "The environment and the settings are the same."
    rows = [[*difference, _whose(records, pairs)] for difference, records in found.items()]
    return markdown_table(("what differs", "before", "after", "in"), rows)


def _circumstances(record: Record) -> dict[str, str]:
    settings = record["settings"]
    facts = {"scenario version": record["scenario_version"], "size": settings["size"]}
    facts |= {"steps": settings["steps"], "seed": settings["seed"]}
    facts |= {f"setting {name}": value for name, value in settings["values"].items()}
    return environment_facts(record) | {key: str(value) for key, value in facts.items()}


def _whose(records: Sequence[Record], pairs: Sequence[Pair]) -> str:
    if len(records) == len(pairs):
        return "all"
    backends = sorted({backend_label(record) for record in records})
    if len(records) == sum(backend_label(pair.after) in backends for pair in pairs):
        return f"all on {', '.join(backends)}"
    names = list(dict.fromkeys(map(series_name, records)))
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")
