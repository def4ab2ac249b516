"""What a report says in words. Every claim comes from a record's own status and figures."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from .._meters.table import label_of
from .._records.record import GROWTH, is_as_expected
from .groups import Case, Group
from .tables import TITLES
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
    sentence = f"{case.name} {_outcome(lead)} on {case.label(lead)}"
    sentence += f": {evidence}" if evidence else ""
    others = [
        it for it in case.groups if it.status != lead.status and it.record["status"] != "skipped"
    ]
    sentence += "".join(f"; {it.status} on {case.label(it)}" for it in others[:4])
    sentence += " and more" if others[4:] else ""
    return f"{clip(sentence.rstrip('.'), 1200)}. {ending_text(record)}".rstrip()


def overall_finding(cases: Sequence[Case]) -> str:
    if len(cases) == 1:
        return finding(cases[0])
    records = [record for case in cases for group in case.groups for record in group.records]
    counts = Counter(record["status"] for record in records).most_common()
    sentence = f"{len(records)} runs of {len(cases)} scenarios: "
    sentence += ", ".join(f"{count} {status}" for status, count in counts)
    if odd := list(dict.fromkeys(it["scenario"] for it in records if not is_as_expected(it))):
        sentence += f"; not as expected: {clip(', '.join(odd))}"
    return sentence + "."


def baselines(cases: Sequence[Case]) -> list[str]:
    found = (it.record["baseline"] for case in cases for it in case.groups if it.measured)
    return [f"Baseline: {clip(text)}." for text in dict.fromkeys(found) if text]


def _outcome(group: Group) -> str:
    record = group.record
    leaks = {
        "retention": "keeps memory that it has freed",
        "duplication": "copies memory into each process",
        "peak": "needs more memory than it has to",
    }.get(record["kind"], "leaks")
    outcome = {
        "reproduced": leaks,
        "unexpected_leak": "leaks where it should not" if record["origin"] == "run" else leaks,
        "clean": "shows no leak",
        "inconclusive": "is inconclusive",
        "skipped": "was skipped",
        "failed": "failed",
    }[record["status"]]
    agreeing = sum(it["status"] == record["status"] for it in group.records)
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
            meter, values = max(by_meter.items(), key=lambda it: len(it[1]))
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
