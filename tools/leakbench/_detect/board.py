"""Moved to `_records.scalars`."""

from .._records.scalars import ScalarLog as Board

__all__ = ["Board"]
