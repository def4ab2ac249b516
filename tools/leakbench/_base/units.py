"""Sizes and steps as people read and type them."""

import re
from typing import NamedTuple

from .errors import UsageError

KIB, MIB, GIB = 2**10, 2**20, 2**30
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


class Unit(NamedTuple):
    """What a loop's steps are called. Those of a timer are given as time."""

    name: str = "step"
    plural: str = "steps"
    per_step: float = 1  # of these units

    def span(self, steps: float) -> str:
        amount = steps * self.per_step
        number = f"{amount:,.0f}" if amount >= 10 or self.per_step == 1 else f"{amount:.2g}"
        return f"{number} {self.name if number == '1' else self.plural}"

    def about(self, steps: float) -> str:
        return self.span(float(f"{steps:.2g}"))

    def rate(self, bytes_per_step: float, *, signed: bool = False) -> str:
        return f"{format_bytes(bytes_per_step / self.per_step, signed)} a {self.name}"


STEP = Unit()

BATCH, FORWARD_CALL = Unit("batch", "batches"), Unit("forward call", "forward calls")
TICK = Unit("second", "seconds", 0.02)  # a timer's step


def format_bytes(n: float, signed: bool = False) -> str:
    size, power = abs(float(n)), 0
    while size >= 1023.5 and power < len(_UNITS) - 1:
        size, power = size / 1024, power + 1
    digits = f"{size:.1f}" if power and size < 99.95 else f"{size:.0f}"
    sign = "" if digits == "0" else "-" if n < 0 else "+" if signed else ""
    return f"{sign}{digits} {_UNITS[power]}"


def parse_bytes(text: str, argument: str) -> int:
    """Read `512MiB`, `2G` or `1000`. Every prefix is binary."""
    match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", text, re.IGNORECASE)
    if not match:
        raise UsageError(f"{argument}: {text!r} is not a size such as 512MiB or 2GiB")
    return int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def format_count(rate: float) -> str:
    return f"{rate:+,.0f}" if abs(rate) >= 100 else f"{rate:+.3g}"
