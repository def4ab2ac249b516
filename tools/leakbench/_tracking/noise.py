"""Moved to _records/drift.py."""

from .._judge.kinds import GROWTH
from .._judge.limits import RESIDENT_DRIFT as RESIDENT_NOISE
from .._records.drift import TRACKED, moved, tracked_value
from .._records.drift import drift_of as noise_of

__all__ = ["GROWTH", "RESIDENT_NOISE", "TRACKED", "moved", "noise_of", "tracked_value"]
