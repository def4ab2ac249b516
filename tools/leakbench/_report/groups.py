"""Sorting records into repeats of one measurement, and those into a case for each scenario."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from .._base.versions import numbers
from .._records.order import in_version_order
from .._records.record import (
    FIGURES,
    Record,
    VariantRecord,
    backend_label,
    commits_of,
    get_figure,
    is_measured,
    judged_figure,
    measured_commit,
    series_of,
)
from .text import packages_text, status_text

# The parts of an environment that name the code, and not what it ran on.
_CODE = (
    *("leakbench", "commit", "dirty"),
    *("project_commit", "project_dirty", "project_depth", "project_dependencies"),
)
_TELLING_FIRST = ("unexpected_leak", "reproduced", "inconclusive", "clean", "failed", "skipped")

Item = TypeVar("Item")


@dataclass(frozen=True)
class Group:
    """Runs of the same code with the same settings in the same environment, oldest first."""

    records: Sequence[Record]
    environment: int  # counted from 1, over the whole report
    position: int  # among all groups, by the version of the code and then by time

    @cached_property
    def record(self) -> Record:
        """The run whose holders and readings are shown: the newest that was measured whole."""
        whole = list(filter(is_measured, self.records))
        return (whole or self.records)[-1]

    @cached_property
    def figures(self) -> dict[tuple[str, str], dict[str, list[float]]]:
        """Each run's value by variant and figure, and then by meter: meters are never pooled."""
        found: dict[tuple[str, str], dict[str, list[float]]] = {}
        for record in self.records:
            for name, variant in record["variants"].items():
                for figure, meter in variant["meters"].items():
                    if figure in FIGURES and (value := get_figure(variant, figure)) is not None:
                        found.setdefault((name, figure), {}).setdefault(meter, []).append(value)
        return found

    @property
    def measured(self) -> dict[str, VariantRecord]:
        return {
            name: variant for name, variant in self.record["variants"].items() if variant["verdict"]
        }

    @property
    def status(self) -> str:
        return tally(map(status_text, self.records))

    @property
    def judged_figure(self) -> str:
        return judged_figure(self.record["kind"], self.record["variants"])

    @property
    def backend(self) -> str:
        return backend_label(self.record)

    @property
    def torch(self) -> str:
        return str(self.record["environment"].get("torch") or "unknown")

    @cached_property
    def place(self) -> tuple[str, bool, tuple[int, ...], str]:
        """Its backend and torch release, in a form that sorts."""
        release = numbers(self.torch)
        return self.backend, not release, release, self.torch

    @cached_property
    def marks(self) -> dict[str, str]:
        """All that might tell it from another group in the same place."""
        settings = self.record["settings"]
        marks = {
            f"set {name}": f"{name}={value}" for name, value in sorted(settings["values"].items())
        }
        marks |= {"size": f"size {settings['size']}", "seed": f"seed {settings['seed']}"}
        if self.record["origin"] == "run":  # elsewhere, the steps are a result
            marks["steps"] = f"{settings['steps']} steps"
        if packages := packages_text(self.record):
            marks["packages"] = packages
        if wheel := self.record["environment"].get("torch_wheel"):
            marks["wheel"] = str(wheel)
        marks["version"] = f"version {self.record['scenario_version']}"
        if (commit := measured_commit(self.record)).hash:
            marks["commit"] = f"commit {commit}"
        return marks | {"environment": f"environment {self.environment}"}


@dataclass(frozen=True)
class Case:
    """All that the records say of one scenario, or of one loop that was checked or watched."""

    name: str
    groups: Sequence[Group]

    @cached_property
    def lead(self) -> Group:
        """The group that the finding is about: one that shows a leak, if any does."""
        newest_first = sorted(self.groups, key=lambda group: group.position, reverse=True)
        return min(
            newest_first,
            key=lambda group: (_TELLING_FIRST.index(group.record["status"]), group.place),
        )

    def label(self, group: Group) -> str:
        parts = [group.backend, f"torch {group.torch}", packages_text(group.record)]
        if group.record["environment"].get("project_commit"):
            parts.append(group.marks["commit"])
        return ", ".join(filter(None, dict.fromkeys([*parts, *self.marks(group)])))

    def marks(self, group: Group) -> list[str]:
        """What tells a group from the others on its backend and torch release."""
        peers = self._peers[group.place]
        marks = [mark for key, mark in group.marks.items() if peers[key, mark] < peers["all"]]
        if group.marks.get("commit") in marks and peers[("commit", group.marks["commit"])] == 1:
            marks.remove(group.marks["environment"])  # the commit alone tells it from the others
        # An edited file, or a script that was watched twice, differ in nothing but their time.
        has_twin = peers[frozenset(group.marks.items())] > 1
        return [*marks, group.record["created"][:19].replace("T", " ")] if has_twin else marks

    @cached_property
    def _peers(self) -> dict[Hashable, Counter[Hashable]]:
        """For each place, how many of its groups have each mark and each whole set of marks."""
        peers: dict[Hashable, Counter[Hashable]] = defaultdict(Counter)
        for group in self.groups:
            marks = group.marks.items()
            peers[group.place].update(["all", frozenset(marks), *marks])
        return peers

    def current(self) -> "Case":
        """Without the groups that a later commit, or a later edit of the scenario, has replaced."""
        by_age = sorted(self.groups, key=lambda group: group.position)
        newest = set({_set_up(group.record): id(group) for group in by_age}.values())
        # A run that failed early knows little of its environment, so its machine has to do.
        last = {
            series_of(group.record).without_device: commits_of(group.record) for group in by_age
        }
        for group in by_age:
            is_outdated = commits_of(group.record) != last[series_of(group.record).without_device]
            if is_outdated and not is_measured(group.record):
                newest.discard(id(group))
        return Case(self.name, [group for group in self.groups if id(group) in newest])


def make_cases(records: Iterable[Record]) -> list[Case]:
    environments: dict[str, int] = {}
    groups = []
    ordered = in_version_order(in_order(records))
    positions = {id(record): position for position, record in enumerate(ordered)}
    repeats = split(ordered, _measurement)
    for runs in sorted(repeats, key=lambda runs: runs[0]["backend"]):
        environment = json.dumps(runs[0]["environment"], sort_keys=True)
        number = environments.setdefault(environment, len(environments) + 1)
        groups.append(Group(runs, number, positions[id(runs[-1])]))
    groups.sort(key=lambda group: (group.record["scenario"], group.place))
    subjects = split(groups, lambda group: _subject(group.record))
    return [
        Case(same[0].record["scenario"] + (f" ({number})" if len(namesakes) > 1 else ""), same)
        for namesakes in split(subjects, lambda same: same[0].record["scenario"])
        for number, same in enumerate(namesakes, 1)
    ]


def in_order(records: Iterable[Record]) -> list[Record]:
    """Oldest first. A file that was copied is still one run, and must not pass for a repeat."""
    oldest_first = sorted(records, key=lambda record: record["created"])
    found = []
    for twins in split(oldest_first, lambda record: (record["created"], series_of(record))):
        if len(twins) > 1:
            twins = list({json.dumps(record, sort_keys=True): record for record in twins}.values())
        found += twins
    return found


def tally(words: Iterable[str]) -> str:
    """The word, or how often each came up where runs disagree."""
    counts = Counter(words)
    if len(counts) == 1:
        return next(iter(counts))
    return ", ".join(f"{word} in {n} of {counts.total()}" for word, n in counts.most_common())


def split(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def _subject(record: Record) -> Hashable:
    """A name is not enough: a user's file may have any, and most checked functions are `step`."""
    call = record["created"] if record["origin"] == "check" else None
    return record["scenario"], record["origin"], record["file"], call


def _set_up(record: Record) -> Hashable:
    """Its series, its settings and its environment: all but the code."""
    machine = {key: value for key, value in record["environment"].items() if key not in _CODE}
    # Nothing says that a script that was watched twice ran the same code.
    alone = None if record["origin"] == "run" else id(record)
    set_up = [record["settings"], machine, record.get("packages")]
    return series_of(record), alone, json.dumps(set_up, sort_keys=True)


def _measurement(record: Record) -> Hashable:
    code = [record["environment"].get(key) for key in _CODE]
    code += [record.get(key) for key in ("scenario_version", "scenario_hash", "kind", "diff")]
    return _set_up(record), str(code)
