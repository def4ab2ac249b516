"""Records along the versions of the code: what changed at each, and a scenario's history."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

from .._meters.table import label_of
from .._records.changes import TRACKED, Pair, RecordChange
from .._records.order import CommitGraph, Lineage, in_version_order
from .._records.record import (
    Record,
    Series,
    backend_label,
    get_figure,
    is_measured,
    measured_commit,
    releases_of,
    series_of,
    work_of,
)
from .._records.store import parse_time
from .comparison import series_name
from .tables import Table
from .text import clip, markdown_table, markdown_text, size_text, status_text

Key = tuple[str, str, str]  # a variant, a figure and its meter

# Where one of these differs too, a change may be its doing and not the commit's.
_OTHER_CAUSES = {
    "torch": "another torch",
    "torch_wheel": "another build of torch",
    "chosen_package": "another release",
    "project_dependencies": "other dependencies",
    "python": "another Python",
    "libc": "another libc",
    "allocator": "other allocator settings",
}


@dataclass(frozen=True)
class Step:
    """What changed beyond noise from the version before."""

    pair: Pair
    changes: Sequence[RecordChange]
    is_gradual: bool = False  # over several versions, none of which made that difference alone
    skips_commits: bool = False  # some that lie between the two were not measured

    @property
    def caveat(self) -> str:
        """Say why the later record's commit may not be the cause. Empty if it must be."""
        before = self.pair.before
        after = self.pair.after
        parts = []
        if self.is_gradual:
            parts.append(f"little by little since {version_name(before, after)}")
        elif self.skips_commits:
            parts.append(f"in some commit since {measured_commit(before)}")
        if measured_commit(before) != measured_commit(after):
            parts += [
                f"with {words}"
                for key, words in _OTHER_CAUSES.items()
                if before["environment"].get(key) != after["environment"].get(key)
            ]
        if measured_commit(after).hash and not measured_commit(before).hash:
            parts.append("against a run whose commit is not known")
        hashes = {record.get("scenario_hash") for record in (before, after)} - {None}
        if after["file"] and len(hashes) > 1:
            parts.append("with an edited scenario file")
        return ", ".join(parts)


def version_of(record: Record) -> tuple[object, ...]:
    """Return what is equal for repeats on the same commit and releases."""
    return measured_commit(record), releases_of(record)


def version_name(record: Record, other: Record) -> str:
    """Name a record's version by what tells it from the other's."""
    environment = record["environment"]
    if measured_commit(record) != measured_commit(other):
        return str(measured_commit(record)) or "an unknown commit"
    for key in ("chosen_package", "torch_wheel", "torch"):
        if environment.get(key) != other["environment"].get(key):
            name = str(environment.get(key) or "what is installed").replace("==", " ")
            return f"torch {name}" if key == "torch" else name
    return f"{record['created'][:16].replace('T', ' ')} UTC"


def step_title(step: Step) -> str:
    """Say in a sentence what changed at which version."""
    before = step.pair.before
    after = step.pair.after
    where = version_name(after, before)
    if measured_commit(after).hash and measured_commit(before) != measured_commit(after):
        where = f"commit {where}"
    changes = "; ".join(
        f"{change.variant} {change.what}".removeprefix("healthy").strip()
        + f" {change.before} → {change.after}"
        + ("" if change.ratio is None else f" ({change.ratio - 1:+.0%})")
        for change in step.changes
    )
    caveat = f", {step.caveat}" if step.caveat else ""
    return f"{series_name(after)}, at {where}{caveat}: {changes}."


def steps_along(records: Iterable[Record]) -> list[Step]:
    """Return each change between neighbouring versions, by series and oldest first."""
    steps = (row.step for timeline in make_timelines(records) for row in timeline.rows if row.step)
    return [step for step in steps if version_of(step.pair.before) != version_of(step.pair.after)]


@dataclass(frozen=True)
class Row:
    record: Record  # without its readings
    step: Step | None

    @property
    def time(self) -> datetime:
        return parse_time(self.record["created"])

    @property
    def torch(self) -> str:
        return str(self.record["environment"].get("torch") or "")

    @cached_property
    def work(self) -> str:
        return work_of(self.record)

    @cached_property
    def figures(self) -> dict[Key, float]:
        return {
            (name, figure, variant["meters"][figure]): value
            for name, variant in self.record["variants"].items()
            for figure in TRACKED
            if (value := get_figure(variant, figure)) is not None
        }

    @property
    def remark(self) -> str:
        if not is_measured(self.record):
            return clip(self.record["reason"] or "")
        if self.step is None:
            return ""
        text = "; ".join(
            f"{change.variant} {change.what}".strip()
            + f": {'other meter' if change.finding == 'note' else change.finding}"
            for change in self.step.changes
        )
        return f"{text} ({self.step.caveat})" if self.step.caveat else text


@dataclass(frozen=True)
class Timeline:
    series: Series
    title: str
    rows: Sequence[Row]  # in the order of their versions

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
        chosen = [
            key
            for key in ("chosen_package", "torch_wheel")
            if any(row.record["environment"].get(key) for row in self.rows)
        ]
        rows = []
        for previous, row in zip([self.rows[0], *self.rows], self.rows, strict=False):
            is_other_work = bool(row.figures) and row.work != previous.work
            remarks = ["other settings or version" if is_other_work else "", row.remark]
            rows.append(
                [
                    f"{row.time:%Y-%m-%d %H:%M}",
                    str(measured_commit(row.record)),
                    row.torch,
                    *(str(row.record["environment"].get(key) or "") for key in chosen),
                    status_text(row.record),
                    *(
                        size_text(row.figures[key], key[1]) if key in row.figures else ""
                        for key in self.columns
                    ),
                    "; ".join(filter(None, remarks)),
                ]
            )
        header = ["time (UTC)", "commit", "torch", *(key.partition("_")[2] for key in chosen)]
        header += ["status", *titles, "change"]
        return Table(header, rows, range(len(header) - len(titles) - 1, len(header) - 1))

    @property
    def meters(self) -> str:
        labels = defaultdict(list)
        for figure, meter in dict.fromkeys(key[1:] for key in self.columns):
            labels[TRACKED[figure]].append(label_of(meter))
        named = "; ".join(f"{title}: {' or '.join(names)}" for title, names in labels.items())
        return named and f"Meters. {named}."


def make_timelines(records: Iterable[Record], folders: Iterable[Path] = ()) -> list[Timeline]:
    """Return one for each series. `folders` may be in the repository that has their commits."""
    slim = list(map(_without_readings, records))
    graph = CommitGraph(slim, folders)
    by_series: dict[Series, list[Record]] = defaultdict(list)
    for record in slim:
        by_series[series_of(record)].append(record)
    # A record whose backend did not start stands in the series that its machine had there.
    for series in [series for series in by_series if series != series.without_device]:
        by_series[series] += by_series.pop(series.without_device, [])
    timelines = []
    for series, own in sorted(by_series.items()):
        name = series.file or series.scenario
        title = f"{name} on {backend_label(own[0])}, {series.gpu or series.cpu}"
        timelines.append(Timeline(series, title, list(_rows(in_version_order(own, graph), graph))))
    return timelines


def _without_readings(record: Record) -> Record:
    """Drop what a comparison does not read, since a year of nights would not fit in memory."""
    slim = record.copy()
    slim["variants"] = {name: variant.copy() for name, variant in record["variants"].items()}
    for variant in slim["variants"].values():
        variant["results"] = []
        variant["lines"] = []
        # The threads tell which noise a figure has.
        variant["traces"] = {k: trace for k, trace in variant["traces"].items() if k == "threads"}
    return slim


def _rows(records: Sequence[Record], graph: CommitGraph) -> Iterator[Row]:
    lineages: dict[str, Lineage] = defaultdict(lambda: Lineage(graph))
    # By a record's id, the record at which its peak last changed. A creep is measured from there.
    last_changes: dict[int, Record] = {}
    for record in records:
        lineage = lineages[work_of(record)]
        earlier = lineage.add(record) if is_measured(record) else []
        since = [last_changes[id(other)] for other in earlier]
        step = None
        if changes := _changes_from_all(earlier, record):
            skips_commits = lineage.skips_commits(record, earlier)
            step = Step(Pair(earlier[0], record), changes, skips_commits=skips_commits)
        elif creep := [change for change in _changes_from_all(since, record) if change.is_of_peak]:
            step = Step(Pair(since[0], record), creep, is_gradual=True)
        has_peak_changed = step and any(change.is_of_peak for change in step.changes)
        last_changes[id(record)] = record if has_peak_changed or len(since) != 1 else since[0]
        yield Row(record, step)


def _changes_from_all(earlier: Sequence[Record], record: Record) -> list[RecordChange]:
    """Return the changes from every one of these, so that a merge gets only what is its own."""
    found = [
        {(it.variant, it.what, it.finding): it for it in Pair(other, record).changes}
        for other in earlier
    ]
    first = found[0] if found else {}
    return [change for key, change in first.items() if all(key in others for others in found)]


def history_markdown(timelines: Sequence[Timeline]) -> str:
    blocks = []
    for timeline in timelines:
        title, meters = markdown_text(timeline.title), markdown_text(timeline.meters)
        blocks += [f"## {title}", markdown_table(*timeline.table()), meters]
    return "\n\n".join(filter(None, blocks))
