"""Moved to `_meters.collectives`."""

from .._meters.collectives import ENTRY_BYTES

__all__ = ["ENTRY_BYTES"]
