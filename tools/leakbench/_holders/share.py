"""Whether the holders that were found account for the growth that was measured."""

from collections.abc import Sequence

from .holder import Holder

# The search does not see the C++ half of a small tensor, so this share of the growth is enough.
_ENOUGH = 0.1


def explains(holders: Sequence[Holder], bytes_per_step: float) -> bool:
    """Nodes, threads and descriptors count for what they could plausibly hold, and no more."""
    seen = sum((it.bytes_per_step or 0) + it.unweighed_per_step for it in holders)
    return bool(holders) and seen >= _ENOUGH * bytes_per_step
