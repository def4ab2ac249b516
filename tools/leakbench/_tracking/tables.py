"""Moved to _report/comparison.py."""

from .._report.comparison import bullets, comparison_blocks, series_name

__all__ = ["bullets", "comparison_blocks", "series_name"]
