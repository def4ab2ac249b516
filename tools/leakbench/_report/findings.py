"""What a report says in words. Every claim comes from a record's own status and figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from .._base.units import format_bytes
from .._judge.kinds import GROWTH
from .._meters.table import is_count, label_of
from .._records.record import VariantRecord, is_as_expected
from .groups import Case, Group
from .tables import OPTIONAL, TITLES
from .text import Remark, clip, ending_text, growing_counts, holder_remarks, size_text

LEGEND = (
    "Figures are above the baseline, and each names its meter. Over repeated runs a figure is "
    "the median, with the lowest and highest in brackets."
)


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
        text, title = " vs ".join(sizes), TITLES[figure].removesuffix(" at the end")
        text = f"{text} a step" if "per_step" in figure else f"{title} {text}"
        about += [f"{len(group.records)} runs"] * (len(group.records) > 1)
    else:
        text = f"{TITLES[figure].replace('kept', 'memory kept')} is {' against '.join(sizes)}"
        about.append(f"{min(record['variants'][name]['steps'] for name in found)} steps")
    text += f" ({', '.join(about)})" if about else ""
    return ", ".join([text, *counts]) if brief else ", and ".join([*counts, text])


def remarks(group: Group) -> list[Remark]:
    """The answers to what a maintainer asks next."""
    reasons = dict.fromkeys(it["reason"] for it in group.records)
    found = [Remark("Reason", reason) for reason in reasons if reason]
    skips: dict[Remark, None] = {}  # why a cell of the table says "skipped"
    for name, variant in group.measured.items():
        if name != "fixed" or variant["verdict"] != "clean":
            whose = " (fixed)" if name == "fixed" else ""
            about = [*_holders(variant), _collection(variant), *_trend(variant, group)]
            found += [it._replace(label=it.label + whose) for it in about]
        for figure, title in TITLES.items():
            if figure in variant["skipped"] and figure not in OPTIONAL:
                skips[Remark("Not measured", f"{title}: {variant['skipped'][figure]}")] = None
    found += [*(Remark("Note", note) for note in group.record["notes"]), *skips]
    return [Remark(*map(clip, it)) for it in found]


def _holders(variant: VariantRecord) -> Iterator[Remark]:
    if variant["holders"] is None and variant["growing"] and variant["verdict"] == "leak":
        yield Remark("Holder", "no search was made")
    yield from holder_remarks(variant)


def _collection(variant: VariantRecord) -> Remark:
    freed, kept, meters = variant["collectable_bytes"], variant["kept_bytes"], variant["meters"]
    if freed is None:
        return Remark("gc.collect()", f"skipped: {variant['skipped']['collectable_bytes']}")
    meter, text = meters["collectable_bytes"], f"frees {format_bytes(freed)}"
    if kept is not None and kept >= freed and meters["kept_bytes"] == meter:
        text += f" of the {format_bytes(kept)} kept"
    return Remark("gc.collect()", f"{text} ({label_of(meter)})")


def curve_meter(variant: VariantRecord) -> str | None:
    """The meter of the memory kept, unless only a count grows."""
    growing, meters, traces = variant["growing"], variant["meters"], variant["traces"]
    only_counts = sorted(growing) if all(map(is_count, growing)) else []
    choices = (*only_counts, meters.get("kept_bytes"), meters.get(GROWTH))
    return next((name for name in choices if name in traces and traces[name]["steps"]), None)


def _trend(variant: VariantRecord, group: Group) -> Iterator[Remark]:
    """Whether it levels off. Lowest readings, since a sawtooth's tops prove nothing."""
    meter = curve_meter(variant)
    if meter is None or group.record["kind"] != "growth":
        return
    steps, values = variant["traces"][meter]["steps"], variant["traces"][meter]["values"]
    first, length = min(steps), max(steps) - min(steps) + 1
    quarters: list[list[int]] = [[], [], [], []]
    for step, value in zip(steps, values, strict=True):
        quarters[4 * (step - first) // length].append(value)
    if all(quarters):
        show = str if is_count(meter) else format_bytes
        floors = " → ".join(show(min(quarter)) for quarter in quarters)
        yield Remark("Lowest reading in each quarter of the run", f"{floors} ({label_of(meter)})")
    if variant["verdict"] == "clean" and (smallest := variant["smallest_leak_bytes_per_step"]):
        yield Remark("Smallest leak that would have shown", f"{format_bytes(smallest)} a step")
