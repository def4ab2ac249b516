"""Judge a test by what each of its runs keeps. The meters are exact, so it needs no threshold.

A test is clean once a run has kept nothing, and leaks if it goes on keeping memory run after run.
"""

import mmap
from collections.abc import Sequence
from statistics import median_low

from .._meters.table import METERS

FEWEST_RUNS = 12  # for a leak
USUAL_RUNS = 48  # outlast what libraries set up over the first few calls
_FEW_RUNS = 8
_SLACK = 64  # malloc may hand out a block that is a little larger than the last time


def has_kept_nothing(meter: str, gains: Sequence[int]) -> bool:
    """Return True if a run has left a meter as it was, or falls have undone the last few.

    One fall is not enough, since the end of a warm-up may free more than a run loses.
    """
    least = mmap.PAGESIZE if METERS[meter].is_outside_heap else 1
    is_level = any(-_SLACK <= gain < least for gain in gains)
    has_fallen_twice = sum(gain < least for gain in gains) > 1
    return is_level or (has_fallen_twice and sum(gains[-_FEW_RUNS:]) <= 0)


def keeps_at_most_runs(gains: Sequence[int]) -> bool:
    """Return True if three in four of the later runs have kept memory, and they have in all."""
    later = gains[len(gains) // 2 :]
    return sum(later) > 0 and 4 * sum(gain > 0 for gain in later) >= 3 * len(later)


def kept_by_each(gains: Sequence[int]) -> int:
    """Return what a run usually keeps, from the later half. A table's growth is left out so."""
    return median_low(gains[len(gains) // 2 :])
