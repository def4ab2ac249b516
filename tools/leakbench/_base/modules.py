"""The files of the modules that a process has imported."""

import sys
import traceback
from pathlib import PurePath
from types import ModuleType
from typing import Any


def path_in_package(module: str, file: str) -> str:
    """Return the end of a module's path, from its top-level package on: `mylib/layers.py`."""
    parts = PurePath(file).parts
    depth = module.count(".") + (2 if PurePath(file).stem == "__init__" else 1)
    return "/".join(parts[-depth:])


def imported_whole(name: str) -> Any:
    """Return a module if its import has ended, or else None.

    Another thread may be importing it. A call into torch then waits for that import, while the
    import waits for the same call.
    """
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


def imported_files(error: BaseException | None = None) -> dict[str, str]:
    """Return each imported module's file by the module's name.

    A module whose import failed is no longer listed by Python, so `error`'s frames are added.
    """
    modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    # A lazy module would import itself at any ordinary look at its attributes.
    namespaces = [object.__getattribute__(module, "__dict__") for module in modules]
    if error:
        namespaces += [frame.f_globals for frame, _ in traceback.walk_tb(error.__traceback__)]
    return {
        names["__name__"]: names["__file__"]
        for names in namespaces
        if isinstance(names.get("__name__"), str) and isinstance(names.get("__file__"), str)
    }
