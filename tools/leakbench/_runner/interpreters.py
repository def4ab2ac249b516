"""Which Python runs a backend or a framework."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

from .._base.errors import UsageError
from .._scenario.catalogue import CHECKOUT

# What needs an environment of its own, and the module that shows this one will do.
_SEPARATE = {"xla": "torch_xla", "jittor": "jittor"}


def check_python(name: str) -> str:
    """An interpreter from a path, a command or an environment's folder."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises for an unknown user)
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    if found is None:
        raise UsageError(f"--python {name}: no such interpreter")
    return str(Path(found).absolute())  # not resolved: a link is what makes it a venv's


def find_python(backend: str, framework: str) -> str:
    """This interpreter if it will do, else the one that `make xla` or `make jittor` built."""
    extra = framework if framework in _SEPARATE else backend
    if extra in _SEPARATE and importlib.util.find_spec(_SEPARATE[extra]) is None:
        for root in filter(None, (CHECKOUT, Path.cwd())):
            python = root / f".venv-{extra}" / "bin" / "python"
            if python.exists():
                return str(python)
    return sys.executable


def how_to_install(backend: str, framework: str) -> str:
    extra = framework if framework in _SEPARATE else backend
    return f"; run `make {extra}` in a checkout, or give --python" if extra in _SEPARATE else ""
