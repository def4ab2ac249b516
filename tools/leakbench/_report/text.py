"""Words and figures that every kind of report shares. Watched jobs and asv import this too."""

from collections.abc import Iterator
from typing import NamedTuple

from .._base.units import format_bytes
from .._meters.table import is_count, label_of
from .._records.record import LineRecord, Record, VariantRecord, backend_label

LONGEST_TEXT = 600
HOLDERS_SHOWN, HOLDINGS_SHOWN = 3, 8
NO_HOLDER = "none found among the Python objects that the search reached"
_ENDINGS = {
    "running": "The job did not end by itself: it was killed, or is still running.",
    "signal": "The job was stopped by a signal.",
    "error": "The job ended with an error.",
    "out_of_memory": "The job ran out of memory.",
}


class Remark(NamedTuple):
    """Shown as `label: place: code: text`, without the parts that are empty."""

    label: str
    text: str = ""
    code: str = ""  # a piece of the user's program
    place: str = ""


def clip(text: str, longest: int = LONGEST_TEXT) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def size_text(value: float | None, figure: str) -> str:
    return "skipped" if value is None else format_bytes(value, signed="per_step" in figure)


def status_text(record: Record) -> str:
    """The status, and what was expected where that differs."""
    status, expected = record["status"], record["expected"]
    if status in (expected, "skipped", "failed") or record["origin"] != "run":
        return status
    return f"{status} (expected {expected})" if expected else f"{status} (no expectation here)"


def packages_text(record: Record) -> str:
    """Such as `tensordict 0.6.2 → 0.7.0, orjson 3.11.3`, from leaky to fixed."""
    versions: dict[str, dict[str, None]] = {}
    for _, own in sorted(record.get("packages", {}).items(), key=lambda it: it[0] != "leaky"):
        for name, version in own.items():
            versions.setdefault(name, {})[version] = None
    return clip(", ".join(f"{name} {' → '.join(it)}" for name, it in versions.items()), 200)


def ending_text(record: Record) -> str:
    """Empty for a job that finished, and for a scenario."""
    return _ENDINGS.get(record.get("ending", ""), "")


def growing_counts(variant: VariantRecord) -> list[str]:
    """Threads, descriptors and the like that grow, which may be all that a leak shows."""
    counts = ((meter, rate) for meter, rate in variant["growing"].items() if is_count(meter))
    return [f"{label_of(meter)} {rate:+.3g} a step" for meter, rate in counts]


def holder_remarks(variant: VariantRecord) -> Iterator[Remark]:
    """What grows and which line keeps it, then what was held when memory ran out."""
    for holder in (variant["holders"] or ())[:HOLDERS_SHOWN]:
        yield Remark("Holder", holder["gain"], holder["path"])
        yield from _line_remarks(holder.get("kept_at", []))
    if variant["holders"] == [] and variant["verdict"] != "clean":
        yield Remark("Holder", NO_HOLDER)
    yield from _line_remarks(variant.get("kept_at", []))
    for holder in variant.get("harmless", ())[:HOLDERS_SHOWN]:
        if holder not in (variant["holders"] or ()):
            yield Remark("Also grew", holder["gain"], holder["path"])
            yield from _line_remarks(holder.get("kept_at", []))
    for it in variant.get("holdings", ())[:HOLDINGS_SHOWN]:
        yield Remark("Held", f"{format_bytes(it['bytes'])} on {it['device']}", it["path"])


def _line_remarks(lines: list[LineRecord]) -> Iterator[Remark]:
    for depth, line in enumerate(lines[:3]):
        place = f"{line['file']}:{line['number']}"
        yield Remark("Called at" if depth else "Kept at", "", line["text"].strip(), place)


def progress_line(record: Record, done: int, total: int) -> str:
    where = f"{record['scenario']} on {backend_label(record)}"
    where += f", {chosen}" if (chosen := record["environment"].get("chosen_package")) else ""
    return f"[{done}/{total}] {where}: {status_text(record)}"
