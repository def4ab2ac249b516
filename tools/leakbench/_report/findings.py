"""What a report says in words. Every claim comes from a record's own status and figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._base.units import format_bytes
from .._records.record import VariantRecord, is_as_expected
from .curves import curve_meter
from .groups import Case, Group
from .tables import OPTIONAL, TITLES, clip, growing_counts, judged_figure, meter_name
from .text import NATIVE

HOLDERS_SHOWN = 3
LEGEND = (
    "Figures are above the baseline, and each names its meter. Over repeated runs a figure is "
    "the median, with the lowest and highest in brackets."
)


class Remark(NamedTuple):
    label: str
    text: str
    code: str = ""  # a piece of the user's program, which comes before the text


def finding(case: Case) -> str:
    """One sentence: what was found where it shows best, and where the status is another."""
    lead = case.lead
    sentence = f"{case.name} {_outcome(lead)} on {case.label(lead)}{_evidence(lead)}"
    others = [
        f"{it.status} on {case.label(it)}"
        for it in case.groups
        if it.status != lead.status and it.record["status"] != "skipped"
    ]
    if others:
        sentence += f"; {'; '.join(others[:4])}" + (" and more" if others[4:] else "")
    return clip(sentence.rstrip("."), 1200) + "."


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


def _evidence(group: Group) -> str:
    record = group.record
    if record["status"] in ("skipped", "failed", "inconclusive"):
        return f": {clip(record['reason'])}" if record["reason"] else ""
    figure = "growth_bytes_per_step"
    if record["status"] != "unexpected_leak":
        figure = judged_figure(record)
    parts = [growing_counts(group)] if growing_counts(group) else []
    spreads = {
        name: max(group.figures[name, figure], key=lambda it: it.runs)
        for name in record["variants"]
        if (name, figure) in group.figures
    }
    if spreads:
        meters = {meter_name(it.meter): None for it in spreads.values()}
        sizes = " against ".join(
            format_bytes(it.median, signed="per_step" in figure)
            + (f" {name}" if len(spreads) > 1 else "")
            for name, it in spreads.items()
        )
        steps = min(record["variants"][name]["steps"] for name in spreads)
        what = TITLES[figure].replace("kept", "memory kept")
        parts.append(f"{what} is {sizes} ({' against '.join(meters)}, {steps} steps)")
    return f": {', and '.join(parts)}" if parts else ""


def remarks(group: Group) -> list[Remark]:
    """The answers to what a maintainer asks next."""
    found = [Remark("Reason", it["reason"]) for it in group.records if it["reason"]]
    for name, variant in group.measured.items():
        whose = f" ({name})" if name == "fixed" else ""
        if name != "fixed" or variant["verdict"] != "clean":
            about = [*_holders(variant), *_collection(variant), *_trend(variant, group)]
            found += [it._replace(label=it.label + whose) for it in about]
    found += [Remark("Note", note) for note in group.record["notes"]]
    found += [Remark("Not measured", reason) for reason in _skips(group)]
    return [Remark(label, clip(text), clip(code)) for label, text, code in dict.fromkeys(found)]


def _holders(variant: VariantRecord) -> Iterator[Remark]:
    holders = variant["holders"]
    if holders is None:
        if variant["growing"] and variant["verdict"] == "leak":
            yield Remark("Holder", "no search was made")
        return
    for holder in holders[:HOLDERS_SHOWN]:
        yield Remark("Holder", holder["gain"], holder["path"])
    if not holders:
        yield Remark("Holder", NATIVE)


def _collection(variant: VariantRecord) -> Iterator[Remark]:
    freed, kept, meters = variant["collectable_bytes"], variant["kept_bytes"], variant["meters"]
    if freed is None:
        yield Remark(
            "gc.collect()",
            f"skipped: {variant['skipped'].get('collectable_bytes', 'no reading')}",
        )
        return
    meter = meters.get("collectable_bytes", "")
    text = f"frees {format_bytes(freed)}"
    if kept is not None and kept >= freed and meters.get("kept_bytes") == meter:
        text += f" of the {format_bytes(kept)} kept"
    yield Remark("gc.collect()", f"{text} ({meter_name(meter)})")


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
        show = str if meter in variant["counts"] else format_bytes
        floors = " → ".join(show(min(quarter)) for quarter in quarters)
        yield Remark("Lowest reading in each quarter of the run", f"{floors} ({meter_name(meter)})")
    if variant["verdict"] == "clean" and (smallest := variant["smallest_leak_bytes_per_step"]):
        yield Remark("Smallest leak that would have shown", f"{format_bytes(smallest)} a step")


def _skips(group: Group) -> Iterator[str]:
    """Why a cell of the table says "skipped"."""
    for variant in group.measured.values():
        for figure, title in TITLES.items():
            if figure in variant["skipped"] and figure not in OPTIONAL:
                yield f"{title}: {variant['skipped'][figure]}"
