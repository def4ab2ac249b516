"""Words and figures that every kind of report shares."""

from .._base.units import format_bytes
from .._records.record import Record, VariantRecord, get_figure

NATIVE = "nothing that Python can see grows, so the memory is native"


def figure_text(variant: VariantRecord, figure: str) -> str:
    value = get_figure(variant, figure)
    return "skipped" if value is None else format_bytes(value, signed="per_step" in figure)


def status_text(record: Record) -> str:
    """The status, and what was expected where that differs."""
    status, expected = record["status"], record["expected"]
    if status in (expected, "skipped", "failed") or record["origin"] != "run":
        return status
    return f"{status} (expected {expected})" if expected else f"{status} (no expectation here)"
