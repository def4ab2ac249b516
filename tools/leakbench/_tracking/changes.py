"""Moved to _records/changes.py."""

from .._records.changes import ALARMS, Change, Pair, is_measured, meter_name

__all__ = ["ALARMS", "Change", "Pair", "is_measured", "meter_name"]
