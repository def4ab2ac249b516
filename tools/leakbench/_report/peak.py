"""What was alive at a peak, and which of it changed between two records, in words and tables."""

from collections.abc import Iterator
from typing import NamedTuple

from .._base.units import format_bytes
from .._records.changes import Pair
from .._records.peak_lines import changed_lines
from .._records.record import GROWTH, AtPeak, MadeAt, VariantRecord, figure_text
from .tables import Table
from .text import clip

NO_TENSOR = "not in tensors: Python objects, graph nodes and libraries' own memory"
LINES_SHOWN = 10
_PHASES = {"backward": "in the backward pass", "optimizer": "in the optimizer"}


class PeakExplanation(NamedTuple):
    variant: str  # empty where the scenario has only one
    table: Table
    note: str


def place_text(made: MadeAt) -> str:
    return f"{made['file']}:{made['number']}" if made["file"] else "inside torch"


def operator_text(made: MadeAt) -> str:
    return f"{made['operator']} {_PHASES.get(made['phase'], '')}".strip()


def _cells(made: MadeAt | None) -> list[str]:
    if made is None:
        return ["", NO_TENSOR, ""]
    return [place_text(made), clip(made["text"], 120), operator_text(made)]


def alive_table(at_peak: AtPeak, peak: int) -> Table:
    """Return the lines that hold most of a peak, and then the rest of it."""
    lines = at_peak["lines"][:LINES_SHOWN]
    rows = [[*_cells(line), format_bytes(line["bytes"])] for line in lines]
    if others := at_peak["tensor_bytes"] - sum(line["bytes"] for line in lines):
        rows.append(["", "all other lines", "", format_bytes(others)])
    rows.append([*_cells(None), format_bytes(max(peak - at_peak["tensor_bytes"], 0))])
    return Table(["line", "code", "operator", "alive"], rows, [3])


def explain_peaks(pair: Pair) -> Iterator[PeakExplanation]:
    """Yield the lines whose bytes changed, for each variant whose peak moved beyond noise."""
    for name in dict.fromkeys(change.variant for change in pair.changes if change.is_of_peak):
        before = pair.before["variants"][name]
        after = pair.after["variants"][name]
        rows = [
            [
                *_cells(change.line),
                format_bytes(change.before),
                format_bytes(change.after),
                format_bytes(change.after - change.before, signed=True),
            ]
            for change in changed_lines(before, after)
        ]
        if "at_peak" in before and "at_peak" in after:
            note = _moment_text(before["at_peak"]["reached_in"], after["at_peak"]["reached_in"])
            note = _holder_text(before, after) or note
        else:
            which = "earlier" if "at_peak" in after else "later"
            note = (
                f"No line can be named: the {which} record does not say what was alive at its peak."
            )
        header = ["line", "code", "operator", "before", "after", "change"]
        variant = name if len(pair.after["variants"]) > 1 else ""
        yield PeakExplanation(variant, Table(header, rows, [3, 4, 5]), note)


def _holder_text(before: VariantRecord, after: VariantRecord) -> str:
    """Point from the lines that made a leak's tensors, which are often innocent, to its holder."""
    leaking = next((variant for variant in (after, before) if variant["verdict"] == "leak"), None)
    # A leak that both runs have need not be what changed.
    if leaking is None or not leaking["growing"] or before["verdict"] == after["verdict"]:
        return ""
    growth = figure_text(leaking, GROWTH)
    text = f"The {'later' if leaking is after else 'earlier'} run leaks {growth} a step"
    holder = leaking["holders"][0] if leaking["holders"] else None
    if holder:
        text += f", held by {holder['path']}"
    if lines := holder.get("kept_at") if holder else leaking.get("kept_at"):
        text += f" and kept at {lines[0]['file']}:{lines[0]['number']}: {lines[0]['text'].strip()}"
    return f"{clip(text)}. The lines above say only where that memory was made."


def _moment_text(before: MadeAt, after: MadeAt) -> str:
    """Warn of a peak in another phase, where other tensors are alive whatever the code did."""
    if before["phase"] == after["phase"]:
        return ""
    old, new = (_PHASES.get(made["phase"], "in the forward pass") for made in (before, after))
    return (
        f"The peak was {old} and is now {new}, at {place_text(after)}. "
        "A line may differ only because its tensors are alive at one of these moments."
    )
