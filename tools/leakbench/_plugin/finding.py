"""What is known of one test, as plain data that xdist can send with its report."""

from typing import Literal, TypedDict

from .._base.units import format_bytes
from .._meters.table import label_of
from .._records.record import HolderRecord, LineRecord
from .._report.remarks import (
    NO_HOLDER,
    Remark,
    Topic,
    holder_remarks,
    line_remarks,
)


class Finding(TypedDict):
    test: str  # its id
    verdict: Literal["clean", "leak", "inconclusive"]
    reason: str  # why it was not judged
    runs: int  # after the first
    meter: str
    bytes_per_run: float | None
    left_bytes: int  # by the first run
    peak: tuple[int, str] | None  # with its meter
    holders: list[HolderRecord] | None  # None without a search
    kept_at: list[LineRecord]  # of memory that has no holder
    is_allowed: bool
    backend: str


def unjudged(test: str, left_bytes: int, backend: str) -> Finding:
    return Finding(
        test=test,
        verdict="inconclusive",
        reason="",
        runs=0,
        meter="heap",
        bytes_per_run=None,
        left_bytes=left_bytes,
        peak=None,
        holders=None,
        kept_at=[],
        is_allowed=False,
        backend=backend,
    )


def lines_of(finding: Finding) -> list[LineRecord]:
    holders = finding["holders"] or []
    return finding["kept_at"] or next((each.get("kept_at", []) for each in holders), [])


def cause_of(finding: Finding) -> str:
    """Return what tests with one bug have in common: its line, or else its holder, or nothing."""
    if lines := lines_of(finding):
        return f"{lines[0]['file']}:{lines[0]['number']}"
    return next((holder["path"] for holder in finding["holders"] or ()), "")


def gain_text(finding: Finding) -> str:
    size = format_bytes(finding["bytes_per_run"] or 0, signed=True)
    return f"{label_of(finding['meter'])} {size} a run"


def explanation_rows(finding: Finding) -> list[str]:
    remarks = list(holder_remarks(finding["holders"] or []))
    remarks += [Remark(Topic.HOLDER, NO_HOLDER)] if finding["holders"] == [] else []
    remarks += line_remarks(finding["kept_at"], Topic.MAKER)
    return [f"  {remark.topic.label:<6}  {remark}" for remark in remarks]
