"""What a report says of each scenario, in a sentence and in the overview's cells."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from .._meters.table import label_of
from .._records.record import GROWTH, is_as_expected, measured_commit, series_of
from .._scenario.catalogue import select_scenarios
from .groups import Case, Group, split
from .tables import TITLES, Table
from .text import clip, ending_text, growing_counts, size_text

LEGEND = (
    "Figures are above the baseline, and each names its meter. Over repeated runs a figure is "
    "the median, with the lowest and highest in brackets."
)

_BRIEFLY = {
    GROWTH: "{} a step",
    "peak_bytes": "peak {}",
    "kept_bytes": "kept {}",
    "trimmed_bytes": "kept after malloc_trim {}",
}
_IN_A_SENTENCE = TITLES | {
    "kept_bytes": "memory kept at the end",
    "trimmed_bytes": "memory kept after malloc_trim",
}


def finding(case: Case) -> str:
    """What was found where it shows best, and where the status is another."""
    lead, record = case.lead, case.lead.record
    has_figures = record["status"] not in ("skipped", "failed", "inconclusive")
    evidence = figures_text(lead) if has_figures else clip(record["reason"] or "")
    if record["status"] == "clean" and record["kind"] == "growth":
        evidence = ""  # a rate would seem to say otherwise; the table has it, and a note says why
    sentence = f"{case.name} {_outcome(lead)} on {case.label(lead)}"
    sentence += f": {evidence}" if evidence else ""
    others = [
        group
        for group in case.groups
        if group.status != lead.status and group.record["status"] != "skipped"
    ]
    sentence += "".join(f"; {group.status} on {case.label(group)}" for group in others[:4])
    sentence += " and more" if others[4:] else ""
    return f"{clip(sentence.rstrip('.'), 1200)}. {ending_text(record)}".rstrip()


def overall_finding(cases: Sequence[Case]) -> str:
    if len(cases) == 1:
        return finding(cases[0])
    records = [record for case in cases for group in case.groups for record in group.records]
    counts = Counter(record["status"] for record in records).most_common()
    sentence = f"{len(records)} runs of {len(cases)} scenarios: "
    sentence += ", ".join(f"{count} {status}" for status, count in counts)
    if odd := list(
        dict.fromkeys(record["scenario"] for record in records if not is_as_expected(record))
    ):
        sentence += f"; not as expected: {clip(', '.join(odd))}"
    return sentence + "."


def baselines(cases: Sequence[Case]) -> list[str]:
    found = (group.record["baseline"] for case in cases for group in case.groups if group.measured)
    return [f"Baseline: {clip(text)}." for text in dict.fromkeys(found) if text]


def _outcome(group: Group) -> str:
    record = group.record
    leaks = {
        "retention": "keeps memory that it has freed",
        "duplication": "copies memory into each process",
        "peak": "needs more memory than it has to",
    }.get(record["kind"], "leaks")
    # Nothing says what a lone variant's peak ought to be, so this must not read as an all-clear.
    is_workload = record["kind"] == "peak" and "healthy" in record["variants"]
    outcome = {
        "reproduced": leaks,
        "unexpected_leak": "leaks where it should not" if record["origin"] == "run" else leaks,
        "clean": "was measured" if is_workload else "shows no leak",
        "inconclusive": "is inconclusive",
        "skipped": "was skipped",
        "failed": "failed",
    }[record["status"]]
    agreeing = sum(other["status"] == record["status"] for other in group.records)
    runs = len(group.records)
    return outcome + (f" in {agreeing} of {runs} runs" if runs > 1 else "")


def figures_text(group: Group, *, brief: bool = False) -> str:
    """The judged figure of every variant, even one that lacks it, and the counts that grow."""
    record = group.record
    is_unexpected = record["status"] == "unexpected_leak"  # only growth can be
    figure = GROWTH if is_unexpected else group.judged_figure
    counts = [
        text + (" in fixed" if name == "fixed" else "")
        for name, variant in group.measured.items()
        for text in growing_counts(variant)
    ]
    found = {}  # by variant, the meter that most runs used and their median
    for name in record["variants"]:
        if by_meter := group.figures.get((name, figure)):
            meter, values = max(by_meter.items(), key=lambda entry: len(entry[1]))
            found[name] = label_of(meter), median(values)
    if not found:
        return ", ".join(counts)
    meters = list({meter for meter, _ in found.values()})
    sizes = []
    for name in record["variants"]:
        size = size_text(found[name][1], figure) if name in found else "unknown"
        size += f" {name}" if len(record["variants"]) > 1 and not brief else ""
        sizes.append(size + (f" ({found[name][0]})" if meters[1:] and name in found else ""))
    about = [] if meters[1:] else meters
    if brief:
        text = _BRIEFLY[figure].format(" vs ".join(sizes))
        about += [f"{len(group.records)} runs"] if group.records[1:] else []
    else:
        text = f"{_IN_A_SENTENCE[figure]} is {' against '.join(sizes)}"
        about.append(f"{min(record['variants'][name]['steps'] for name in found)} steps")
    text += f" ({', '.join(about)})" if about else ""
    return ", ".join([text, *counts]) if brief else ", and ".join([*counts, text])


MOST_IN_A_CELL = 8
CELL_LEGEND = (
    "A cell has the status, then leaky vs fixed on the figure that is judged, and the meter."
)
_SECTIONS = ("Core scenarios", "Scenarios", "Workloads", "Controls")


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
            if "healthy" in record["variants"]:
                return "Controls" if record["kind"] == "growth" else "Workloads"
            is_ours = record["origin"] == "run" and record["file"] is None
            return "Core scenarios" if is_ours and record["scenario"] in core else "Scenarios"

        found = {title(cases[0]): cases for cases in split(self._cases, title)}
        return [(name, found[name]) for name in _SECTIONS if name in found]

    def cell(self, case: Case, backend: str) -> tuple[list[CellPart], int]:
        """The newest groups on a backend, and how many more there are."""
        groups = [group for group in case.groups if group.backend == backend]
        newest = sorted(groups, key=lambda group: group.position)[-MOST_IN_A_CELL:]
        releases = {group.torch for group in groups}
        outcomes = []
        for group in sorted(newest, key=lambda group: group.place):
            name = [f"torch {group.torch}"] if len(releases) > 1 else []
            name += case.marks(group)
            outcomes.append(CellPart(group, clip(", ".join(name), 200), _details(group)))
        return outcomes, len(groups) - len(newest)

    def provenance(self) -> Table:
        """Which device, torch and commit made each column."""
        measured = [group for case in self._cases for group in case.groups if group.figures]
        rows = []
        for groups in split(measured, _made_by):
            days = sorted({group.record["created"][:10] for group in groups})
            dates = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
            runs = sum(len(group.records) for group in groups)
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
            [*alike[0][:2], ", ".join(dict.fromkeys(skip[2] for skip in alike))]
            for alike in split(sorted(skipped), lambda skip: skip[:2])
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
    return group.backend, device, torch, str(measured_commit(group.record))
