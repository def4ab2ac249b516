"""Roots beyond the user's names: threads' stacks, the last traceback, and loaded modules."""

import gc
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from .objects import is_definition
from .origin import is_own_file, is_user_file, is_user_namespace
from .raw import class_namespace, loaded_namespace, module_namespace, named_items
from .roots import LAST_ERROR, THREAD_PREFIX
from .scopes import global_variables, is_variable, stack_variables, thread_frames
from .walk import Walk

Roots = Iterator[tuple[str, list[Any]]]


def explore_process(walk: Walk) -> None:
    """Walk from the roots that a user knows best to those that a user knows least."""
    walk.allow_more_work()
    namespaces = [
        (name, module_namespace(module))
        for name, module in named_items(sys.modules)
        if issubclass(type(module), types.ModuleType)
    ]
    walk.seen.update((id(namespace), namespace) for _, namespace in namespaces)
    stacks = [
        (ident == threading.get_ident(), frame, variables)
        for ident, innermost in thread_frames().items()
        for frame, variables in stack_variables(innermost)
    ]
    walk.explore(_stack_roots(stacks, users=True))
    walk.explore(_user_module_roots(namespaces))
    walk.explore((f"sys.{name}", [vars(sys).get(name)]) for name in LAST_ERROR)
    walk.explore([("threading._active", [loaded_namespace("threading").get("_active")])])
    walk.skips_definitions = True
    walk.explore(_library_roots(walk, namespaces))
    walk.explore(_stack_roots(stacks, users=False))


def _stack_roots(
    stacks: list[tuple[bool, types.FrameType, dict[str, Any]]], *, users: bool
) -> Roots:
    for is_current, frame, variables in stacks:
        code = frame.f_code
        if is_user_file(code.co_filename) == users:
            # Named by function, so that threads that run the same code add up.
            scope = f"{code.co_name}:" if is_current else f"{THREAD_PREFIX}{code.co_name}>."
            for name, value in variables.items():
                yield f"{scope}{name}", [value]


def _user_module_roots(namespaces: list[tuple[str, dict[str, Any]]]) -> Roots:
    for module, namespace in namespaces:
        if is_user_namespace(namespace):
            prefix = "" if module == "__main__" else f"{module}."
            for name, value in global_variables(namespace).items():
                yield f"{prefix}{name}", [value]


def _library_roots(walk: Walk, namespaces: list[tuple[str, dict[str, Any]]]) -> Roots:
    is_data: dict[int, bool] = {}
    classes: dict[int, tuple[str, Any]] = {}

    def scan(scope: str, namespace: Any) -> Roots:
        for name, value in list(namespace.items()):
            key = id(cls := type(value))
            if key not in is_data:
                is_code = issubclass(cls, (types.FunctionType, types.ModuleType))
                is_data[key] = not (is_code or is_definition(cls))
            if not is_data[key] or type(name) is not str or not is_variable(name):
                continue
            if issubclass(cls, type):
                if id(value) not in classes:
                    walk.seen[id(value)] = value
                    members = {} if is_definition(value) else class_namespace(value)
                    classes[id(value)] = f"{scope}.{name}", members
            elif id(value) not in walk.seen and not _is_constant(value):
                yield f"{scope}.{name}", [value]

    # Sorted, so that a name does not depend on the order of imports, and short ones win.
    for module, namespace in sorted(namespaces, key=lambda entry: (len(entry[0]), entry[0])):
        file = namespace.get("__file__")
        if type(file) is not str or not is_own_file(file):
            yield from scan(module, namespace)
    for scope, namespace in list(classes.values()):
        yield from scan(scope, namespace)


def _is_constant(value: Any) -> bool:
    cls = type(value)
    return cls is tuple or not (gc.is_tracked(value) or cls is dict or cls is bytearray)
