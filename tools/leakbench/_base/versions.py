"""Exact pins, and which torch has a wheel here. Standard library only: `make` runs it first."""

from __future__ import annotations

import os
import platform
import re
import sys
import sysconfig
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


# asv.conf.json has the same pins. torch_xla works only with the torch of its own number.
TORCH, XLA = "2.13.0", "2.9.0"
LIBTPU = "0.0.21"  # what torch_xla[tpu] requires; asv cannot install an extra
OLDEST_TORCH = (2, 9)
THIS_PYTHON = "{}.{}".format(*sys.version_info)


def numbers(version: str) -> tuple[int, ...]:
    """`2.13.0+cpu` gives (2, 13, 0)."""
    match = re.search(r"\d+(\.\d+)*", version)
    return tuple(map(int, match[0].split("."))) if match else ()


def wants_tpu() -> bool:
    return os.environ.get("PJRT_DEVICE") == "TPU"


def why_no_xla(python: str = THIS_PYTHON) -> str | None:
    """None where torch_xla has a wheel for this machine and that version of Python."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        here = f"{platform.system()} {platform.machine()}"
    elif not (3, 10) <= numbers(python)[:2] <= (3, 13):
        here = f"Python {python}"
    elif python == THIS_PYTHON and sysconfig.get_config_var("Py_GIL_DISABLED"):
        here = "free-threaded Python"
    else:
        return None
    return f"torch_xla {XLA} has no wheel for {here}; it needs x86-64 Linux and Python 3.10 to 3.13"


def nearest_torch(offered: Iterable[str], wanted: str = TORCH) -> str | None:
    """`wanted`, else the first release after it, else the last supported one before it.

    The newest would change with every release, and start a new series in asv each time.
    """
    usable = sorted(
        (version for version in offered if numbers(version) >= OLDEST_TORCH), key=numbers
    )
    later = [version for version in usable if numbers(version) >= numbers(wanted)]
    return next(iter(later or usable[-1:]), None)
