"""Exact pins, such as `tensordict==0.6.2`. Standard library only, as asv's environments are."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from .errors import UsageError

# Both parts go into a folder's name and pip's arguments.
NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,79}"
_PIN = re.compile(rf"\s*({NAME})\s*==\s*([0-9][A-Za-z0-9.+!]{{0,63}})\s*")


class Pin(NamedTuple):
    name: str  # in its normal form
    version: str

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"

    def is_met_by(self, version: str) -> bool:
        """As for pip, 1.4 is 1.4.0, and 1.4+cpu is a build of it."""
        wanted, found = self.version, version if "+" in self.version else version.partition("+")[0]
        return _without_zeros(wanted) == _without_zeros(found)


def _without_zeros(version: str) -> str:
    return re.sub(r"(\.0)+(?=$|\+)", "", version)


def normal_name(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


def parse_pin(text: str) -> Pin:
    if not (match := _PIN.fullmatch(text)):
        start = re.split("[@:]", text)[0][:80]  # a URL may hold a password
        raise UsageError(f"{start!r} is no exact pin, such as tensordict==0.6.2")
    return Pin(normal_name(match[1]), match[2])


def pins_text(pins: Iterable[Pin]) -> str:
    """As pip takes them."""
    return " ".join(map(str, pins))
