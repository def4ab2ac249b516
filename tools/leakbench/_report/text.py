"""Words and figures that every kind of report shares. Watched jobs and asv import this too."""

from .._base.units import format_bytes
from .._meters.table import is_count, label_of
from .._records.record import Record, VariantRecord, backend_label

LONGEST_TEXT = 600
_ENDINGS = {
    "running": "The job did not end by itself: it was killed, or is still running.",
    "signal": "The job was stopped by a signal.",
    "error": "The job ended with an error.",
    "out_of_memory": "The job ran out of memory.",
}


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


def package_texts(record: Record) -> list[str]:
    """Such as `tensordict 0.6.2 → 0.7.0`, from leaky to fixed."""
    versions: dict[str, dict[str, None]] = {}
    for _, own in sorted(record.get("packages", {}).items(), key=lambda it: it[0] != "leaky"):
        for name, version in own.items():
            versions.setdefault(name, {})[version] = None
    return [f"{name} {' → '.join(it)}" for name, it in versions.items()]


def packages_text(record: Record) -> str:
    return clip(", ".join(package_texts(record)), 200)


def ending_text(record: Record) -> str:
    """Empty for a job that finished, and for a scenario."""
    return _ENDINGS.get(record.get("ending", ""), "")


def growing_counts(variant: VariantRecord) -> list[str]:
    """Threads, descriptors and the like that grow, which may be all that a leak shows."""
    counts = ((meter, rate) for meter, rate in variant["growing"].items() if is_count(meter))
    return [f"{label_of(meter)} {rate:+.3g} a step" for meter, rate in counts]


def progress_line(record: Record, done: int, total: int) -> str:
    where = f"{record['scenario']} on {backend_label(record)}"
    where += f", {chosen}" if (chosen := record["environment"].get("chosen_package")) else ""
    return f"[{done}/{total}] {where}: {status_text(record)}"
