"""Look at objects without running their code, and tell the user's from libraries' and our own.

`isinstance`, `getattr` and even hashing a class can reach a user's override, so the search goes
through the interpreter's own descriptors and keys everything by `id`.
"""

import os
import sys
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path
from types import GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from .._base.harmless import suppress

MISSING: Any = object()

mro_of: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
class_namespace: Callable[[type], Mapping[str, Any]] = vars(type)["__dict__"].__get__
class_name: Callable[[type], str] = vars(type)["__name__"].__get__
qualified_name: Callable[[type], str] = vars(type)["__qualname__"].__get__
flags_of: Callable[[type], int] = vars(type)["__flags__"].__get__
_module_of: Callable[[type], Any] = vars(type)["__module__"].__get__
module_namespace: Callable[[Any], dict[str, Any]] = vars(ModuleType)["__dict__"].__get__


def module_name(cls: type) -> str:
    name = class_namespace(cls).get("__module__") if is_heap_type(cls) else _module_of(cls)
    return name if type(name) is str else ""


def is_heap_type(cls: type) -> bool:
    """False of the classes that are compiled into the interpreter or an extension."""
    return bool(flags_of(cls) & 1 << 9)


def loaded_namespace(name: str) -> dict[str, Any]:
    """The globals of a module that is already imported; a lazy module stays asleep."""
    module = sys.modules.get(name)
    return module_namespace(module) if issubclass(type(module), ModuleType) else {}


def derives_from(cls: type, module: str, name: str) -> bool:
    wanted = loaded_namespace(module).get(name)
    return any(base is wanted for base in mro_of(cls))


def class_attribute(cls: type, name: str) -> Any:
    for base in mro_of(cls):
        if name in (namespace := class_namespace(base)):
            return namespace[name]
    return MISSING


def attribute(owner: Any, name: str) -> Any:
    """What is stored under a name on an object or its class. A property comes back uncalled."""
    if issubclass(type(owner), type):
        return class_attribute(owner, name)
    inherited = class_attribute(type(owner), name)
    if type(inherited) is MemberDescriptorType:
        with suppress(AttributeError):  # an empty slot
            return inherited.__get__(owner)
        return MISSING
    for base in mro_of(type(owner)):
        descriptor = class_namespace(base).get("__dict__")
        if type(descriptor) is GetSetDescriptorType or type(descriptor) is MemberDescriptorType:
            table = descriptor.__get__(owner)
            return dict.get(table, name, inherited) if issubclass(type(table), dict) else inherited
    return inherited


def named_items(namespace: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """A namespace's entries, copied in one step because another thread may be writing to it."""
    items = dict.items(namespace) if issubclass(type(namespace), dict) else namespace.items()  # type: ignore[arg-type]
    return [item for item in list(items) if type(item[0]) is str]


def all_classes(base: type) -> dict[int, type]:
    classes, pending = {}, [base]
    while pending:
        cls = pending.pop()
        if id(cls) not in classes:
            classes[id(cls)] = cls
            pending += type.__subclasses__(cls)
    return classes


_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
_SCENARIOS = f"{_PACKAGE}scenarios{os.sep}"
_PACKAGE_NAME = __name__.partition(".")[0]
_LIBRARY_PREFIXES = (
    *(f"{sysconfig.get_path(name)}{os.sep}" for name in ("stdlib", "scripts")),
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
