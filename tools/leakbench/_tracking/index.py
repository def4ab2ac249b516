"""Moved to _records/index.py."""

from .._records.index import RecordIndex as Index

__all__ = ["Index"]
