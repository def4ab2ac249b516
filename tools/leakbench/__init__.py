"""Reproducible PyTorch memory leaks, and the meters to find yours.

The names in `__all__` are the whole public interface. Each is imported on first use, so that
importing leakbench costs next to nothing.
"""

import importlib

from ._base import __version__ as __version__

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from ._cli import main
    from ._detect.checking import assert_no_leak, check
    from ._detect.watching import watch
    from ._records.frame import load
    from ._scenario.facts import Run
    from ._tracking.benchmarks import add_asv_benchmarks

__all__ = ["Run", "add_asv_benchmarks", "assert_no_leak", "check", "load", "main", "watch"]

_HOMES = {
    "Run": "._scenario.facts",
    "add_asv_benchmarks": "._tracking.benchmarks",
    "assert_no_leak": "._detect.checking",
    "check": "._detect.checking",
    "load": "._records.frame",
    "main": "._cli",
    "watch": "._detect.watching",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'leakbench' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
