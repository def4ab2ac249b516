"""The overview of many scenarios: a row for each scenario, and a column for each backend."""

from collections.abc import Sequence
from typing import NamedTuple

from .._records.series import commits_of, series_of
from .._scenario.catalogue import select_scenarios
from .findings import figures_text
from .groups import Case, Group, split
from .tables import Table
from .text import clip, ending_text

MOST_IN_A_CELL = 8
CELL_LEGEND = (
    "A cell has the status, then leaky vs fixed on the figure that is judged, and the meter."
)
_SECTIONS = ("Core scenarios", "Scenarios", "Controls")


class CellPart(NamedTuple):
    """What one group shows in its cell."""

    group: Group
    name: str  # empty where it is alone there
    details: str


class Overview:
    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases
        self.backends = sorted({group.backend for case in cases for group in case.groups})

    def sections(self) -> list[tuple[str, list[Case]]]:
        core = {scenario.name for scenario in select_scenarios()}

        def title(case: Case) -> str:
            record = case.lead.record
            if "healthy" in record["variants"] and record["kind"] == "growth":
                return "Controls"
            is_ours = record["origin"] == "run" and record["file"] is None
            return "Core scenarios" if is_ours and record["scenario"] in core else "Scenarios"

        found = {title(cases[0]): cases for cases in split(self._cases, title)}
        return [(it, found[it]) for it in _SECTIONS if it in found]

    def cell(self, case: Case, backend: str) -> tuple[list[CellPart], int]:
        """The newest groups on a backend, and how many more there are."""
        groups = [it for it in case.groups if it.backend == backend]
        newest = sorted(groups, key=lambda it: it.record["created"])[-MOST_IN_A_CELL:]
        releases = {it.torch for it in groups}
        outcomes = []
        for group in sorted(newest, key=lambda it: it.place):
            name = [f"torch {group.torch}"] if len(releases) > 1 else []
            name += case.marks(group)
            outcomes.append(CellPart(group, clip(", ".join(name), 200), _details(group)))
        return outcomes, len(groups) - len(newest)

    def provenance(self) -> Table:
        """Which device, torch and commit made each column."""
        measured = [it for case in self._cases for it in case.groups if it.figures]
        rows = []
        for groups in split(measured, _made_by):
            days = sorted({it.record["created"][:10] for it in groups})
            dates = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
            runs = sum(len(it.records) for it in groups)
            rows.append([*_made_by(groups[0]), dates, str(runs)])
        return Table(["backend", "device", "torch", "commit", "date", "runs"], sorted(rows), [5])

    def skips(self) -> Table:
        skipped = [
            (group.backend, clip(group.record["reason"] or "", 300), case.name)
            for case in self._cases
            for group in case.groups
            if group.record["status"] == "skipped"
        ]
        rows = [
            [*alike[0][:2], ", ".join(dict.fromkeys(it[2] for it in alike))]
            for alike in split(sorted(skipped), lambda it: it[:2])
        ]
        return Table(["backend", "reason", "scenarios"], rows)


def _details(group: Group) -> str:
    if group.record["status"] == "skipped":
        return ""
    if group.record["status"] == "failed":
        return clip(group.record["reason"] or "", 160)
    return ". ".join(filter(None, [figures_text(group, brief=True), ending_text(group.record)]))


def _made_by(group: Group) -> tuple[str, ...]:
    series = series_of(group.record)
    device = series.gpu or (series.cpu if series.device in ("CPU", "") else series.device)
    torch = str(group.record["environment"].get("torch") or "")
    return group.backend, device, torch, str(commits_of(group.record)[0])
