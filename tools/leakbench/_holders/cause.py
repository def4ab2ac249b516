"""Holders as the judge's evidence: which of them have an end, and which are exempt."""

import re
from collections.abc import Sequence

from .._base.units import format_bytes
from .._judge.evidence import Cause
from .holder import Holder
from .share import explains

_COUNTED_BY = {
    "threads": ("threads",),
    "descriptors": ("descriptors",),
    **dict.fromkeys(("tensors", "view", "graph-list", "cache"), ("xla_tensors",)),
}


def cause_of(holders: Sequence[Holder], bytes_per_step: float, exempt: Sequence[str] = ()) -> Cause:
    """`bytes_per_step` is the growth that the meters saw meanwhile."""
    excused = [it for it in holders if is_excused(it, exempt)]
    others = [it for it in holders if it not in excused]
    bounds = [it.bound for it in excused if it.bound and not _is_exempt(it, exempt)]
    at_most = sum(it.most_bytes_per_step for it in holders)
    open_ended = sum(it.most_bytes_per_step for it in others)
    seen = sum(it.bytes_per_step or 0 for it in excused)
    excused_at_most = sum(map(_at_most, excused))
    beyond = max(bytes_per_step - excused_at_most, 0)
    return Cause(
        is_named=explains(others, beyond) or (bool(excused) and beyond < bytes_per_step / 4),
        # A batch that happens to be larger looks like a holder, but the meters do not bear it out.
        open_ended=open_ended if bytes_per_step - seen > open_ended / 4 else 0,
        excused=seen,
        excused_at_most=excused_at_most,
        excused_counts=[name for it in excused for name in _COUNTED_BY.get(it.evidence, ())],
        steps_to_fill=max(
            ((it.capacity - it.items) / it.items_per_step for it in bounds), default=0
        ),
        excuses=[_excuse(it, bytes_per_step / max(at_most, 1), exempt) for it in excused],
    )


def is_excused(holder: Holder, exempt: Sequence[str]) -> bool:
    return bool(holder.bound) or holder.evidence == "test-capture" or _is_exempt(holder, exempt)


def _at_most(holder: Holder) -> float:
    """pytest also keeps each log record's text in two streams, which the search cannot enter."""
    return holder.most_bytes_per_step * (3 if holder.evidence == "test-capture" else 1)


def _is_exempt(holder: Holder, exempt: Sequence[str]) -> bool:
    """`log` stands for `log[*]` and `log.rows`, and not for `logits`."""
    return any(re.match(rf"{re.escape(path)}(?!\w)", holder.path) for path in exempt)


def _excuse(holder: Holder, measured_share: float, exempt: Sequence[str]) -> str:
    if _is_exempt(holder, exempt):
        return f"{holder.path} is ignored, as asked: {holder.gain}."
    if not holder.bound:
        return f"{holder.path} is pytest's own capture, and ends with the test."
    # The meters see all of an item and the search only a part, but they may see more besides.
    measured = holder.most_bytes_per_step * measured_share if measured_share <= 1 else 0
    gain = max(measured, holder.bytes_per_step or 0)
    size = format_bytes(holder.bound.capacity * gain / holder.bound.items_per_step)
    return f"{holder.path} stops at {holder.bound.capacity:,} items, about {size}."
