"""A scenario's records over time: the one history table, for the command and for the page."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from .._meters.table import label_of
from .._records.changes import Pair
from .._records.drift import TRACKED
from .._records.record import Record, backend_label, get_figure, is_measured
from .._records.series import Series, commits_of, series_of, work_of
from .._records.store import parse_time
from .escape import markdown_table, markdown_text
from .tables import Table
from .text import clip, size_text, status_text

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
        return sorted(keys, key=lambda it: (it[0] != "leaky", it[0], [*TRACKED].index(it[1]), it))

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
        named = "; ".join(f"{title}: {' or '.join(it)}" for title, it in labels.items())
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
    for series in [it for it in rows if it != it.without_device]:
        rows[series] += rows.pop(series.without_device, [])
    return [
        Timeline(series, titles[series], sorted(rows[series], key=lambda it: it.time))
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
    for it in timelines:
        title, meters = markdown_text(it.title), markdown_text(it.meters)
        blocks += [f"## {title}", markdown_table(*it.table()), meters]
    return "\n\n".join(filter(None, blocks))
