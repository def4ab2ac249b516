"""Holders as the judge's evidence: how much of the growth they explain, and which are expected."""

import re
from collections.abc import Sequence
from dataclasses import replace

from .._base.units import format_bytes
from .._judge.evidence import HolderEvidence
from .._judge.limits import (
    CAPTURE_COPIES,
    EXPLAINED_SHARE,
    FEWEST_ITEMS,
    HOLDER_SHARE,
    RARE_HOLDER_SHARE,
    UNEXPLAINED_SHARE,
)
from .._meters.table import METERS
from .holder import Holder


def with_exemption(holder: Holder, ignore: Sequence[str], log_bytes: float) -> Holder:
    """`log_bytes` is what a log of plain numbers may gain a step."""
    # `log` stands for `log[*]` and `log.rows`, and not for `logits`.
    if any(re.match(rf"{re.escape(path)}(?!\w)", holder.path) for path in ignore):
        return replace(holder, exemption="ignored")
    is_log = "numbers" in holder.traits and holder.bytes < log_bytes * holder.steps
    return replace(holder, exemption="log") if is_log and not holder.bound else holder


def shortlist(holders: Sequence[Holder], rate: float) -> list[Holder]:
    """Those that matter beside growth of `rate` bytes a step, the unexpected ones first."""
    expected = [it for it in holders if it.is_expected]
    others = [it for it in holders if not it.is_expected]
    least = HOLDER_SHARE * max((it.most_bytes_per_step for it in others), default=0)
    # Some table or other gains a few entries between any two snapshots.
    rare = max(least, RARE_HOLDER_SHARE * (rate - sum(map(_at_most, expected))))
    return [it for it in others if it.most_bytes_per_step >= (least if _is_many(it) else rare)] + [
        it for it in expected if _at_most(it) >= HOLDER_SHARE * rate or it.exemption == "ignored"
    ]


def _is_many(holder: Holder) -> bool:
    return holder.is_steady and max(count for count, _ in holder.counts) >= FEWEST_ITEMS


def holder_evidence(holders: Sequence[Holder], rate: float) -> HolderEvidence:
    """`rate` is the growth that the meters saw meanwhile, in bytes a step."""
    expected = [it for it in holders if it.is_expected]
    others = [it for it in holders if not it.is_expected]
    bounds = [it.bound for it in expected if it.bound and not it.exemption]
    seen = sum(it.bytes_per_step or 0 for it in expected)
    at_most = sum(map(_at_most, expected))
    beyond, unexpected = max(rate - at_most, 0), sum(map(_at_most, others))
    # A batch that happens to be larger looks like a holder, but the meters do not bear it out.
    is_real = rate - seen > UNEXPLAINED_SHARE * unexpected
    counted = [it for it in others if is_real or it.is_steady]
    measured_share = rate / max(sum(it.most_bytes_per_step for it in holders), 1)
    return HolderEvidence(
        is_named=(bool(others) and unexpected >= EXPLAINED_SHARE * beyond)
        or (bool(expected) and beyond < UNEXPLAINED_SHARE * rate),
        unexpected=sum(map(_at_most, counted)),
        expected=seen,
        expected_at_most=at_most,
        expected_counts=[
            name
            for name, meter in METERS.items()
            if any(it.evidence in meter.counts for it in expected)
        ],
        steps_to_fill=max((bound.steps_to_fill for bound in bounds), default=0),
        length_tested=sum(_at_most(it) for it in counted if it.limit),
        steps_to_limit=max((it.limit.steps_to_fill for it in counted if it.limit), default=0),
        steady=sum(_at_most(it) for it in counted if it.is_steady and "numbers" not in it.traits),
        notes=[_why_expected(it, measured_share) for it in expected],
    )


def _at_most(holder: Holder) -> float:
    return holder.most_bytes_per_step * (CAPTURE_COPIES if holder.evidence == "test-capture" else 1)


def _why_expected(holder: Holder, measured_share: float) -> str:
    if holder.exemption == "ignored":
        return f"{holder.path} is ignored, as asked: {holder.gain}."
    if holder.exemption == "log":
        return f"{holder.path} is a log of plain numbers, too small to count: {holder.gain}."
    if holder.exemption == "emptied":
        return f"{holder.path} grew until the last step, and was then let go of."
    if not holder.bound:
        return f"{holder.path} is pytest's own capture, and ends with the test."
    # The meters see all of an item and the search only a part, but they may see more besides.
    measured = holder.most_bytes_per_step * measured_share if measured_share <= 1 else 0
    gain = max(measured, holder.bytes_per_step or 0)
    size = format_bytes(holder.bound.capacity * gain / holder.bound.items_per_step)
    return f"{holder.path} stops at {holder.bound.capacity:,} items, about {size}."


def scaled_to(bytes_per_step: float, holders: Sequence[Holder]) -> list[Holder]:
    """So that together they gain no more than the meters saw. Estimates can overlap."""
    seen = sum(holder.bytes_per_step or 0 for holder in holders)
    share = bytes_per_step / seen if seen > bytes_per_step > 0 else 1
    return [holder.scaled(share) for holder in holders]
