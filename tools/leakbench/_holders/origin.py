"""Tell the user's code from libraries' and from leakbench's own, by where its file lies."""

import os
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .raw import loaded_namespace, module_name

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
_SCENARIOS = f"{_PACKAGE}scenarios{os.sep}"
_PACKAGE_NAME = __name__.partition(".")[0]
_LIBRARY_PREFIXES = (
    *(f"{sysconfig.get_path(it)}{os.sep}" for it in ("stdlib", "scripts")),
    "<frozen ",
)
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


def is_own_file(file: str) -> bool:
    return file.startswith(_PACKAGE) and not file.startswith(_SCENARIOS)


def is_user_file(file: str) -> bool:
    if file.startswith(_PACKAGE):
        return file.startswith(_SCENARIOS)
    return not (file.startswith(_LIBRARY_PREFIXES) or any(part in file for part in _INSTALLED))


def is_general_file(file: str) -> bool:
    """Python's or torch's, whose lines say less about a leak than those that call them."""
    installed = [file.rpartition(folder)[2] for folder in _INSTALLED if folder in file]
    return installed[0].startswith(f"torch{os.sep}") if installed else not is_user_file(file)


def is_user_namespace(namespace: Mapping[str, Any]) -> bool:
    file = namespace.get("__file__")
    if type(file) is str:
        # torch.ops and torch.classes are modules with a made-up, relative file.
        return is_user_file(file) and not _name_in(namespace).startswith("torch.")
    return _name_in(namespace) == "__main__"


def is_own_class(cls: type) -> bool:
    module = module_name(cls)
    return module.startswith(f"{_PACKAGE_NAME}.") and not is_user_class(cls)


def is_user_class(cls: type) -> bool:
    module = module_name(cls)
    namespace = loaded_namespace(module)
    if namespace:
        return is_user_namespace(namespace)
    # A file loaded by path need not be in sys.modules; a C extension's made-up name is dotted.
    return bool(module) and not loaded_namespace(module.partition(".")[0])


def _name_in(namespace: Mapping[str, Any]) -> str:
    name = namespace.get("__name__")
    return name if type(name) is str else ""
