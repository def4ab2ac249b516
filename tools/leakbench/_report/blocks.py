"""The plain parts of a page, which Markdown and HTML each lay out in their own way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str
    label: str = ""
    style: Literal["", "finding", "aside", "must-act"] = ""


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[str]


@dataclass(frozen=True)
class Code:
    text: str
    language: str


@dataclass(frozen=True)
class Folded:
    title: str
    blocks: Sequence[Any]  # any of outline.py's
