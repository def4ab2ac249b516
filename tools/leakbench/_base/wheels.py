"""Which torch and torch_xla can be installed here. Standard library only: `make` runs it first."""

from __future__ import annotations

import os
import platform
import re
import sys
import sysconfig
from collections.abc import Iterable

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
    usable = sorted((it for it in offered if numbers(it) >= OLDEST_TORCH), key=numbers)
    later = [it for it in usable if numbers(it) >= numbers(wanted)]
    return next(iter(later or usable[-1:]), None)
