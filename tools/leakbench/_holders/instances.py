"""Count the live instances of classes, by name."""

import gc
import sys
from collections import Counter
from collections.abc import Iterable
from itertools import compress, filterfalse, islice, repeat
from operator import is_
from typing import Any

from .._base.collector import collector_paused
from .large_data import MOST_CENSUS_BLOCKS
from .origin import is_user_class
from .raw import all_classes, class_name, flags_of, module_name, qualified_name
from .scopes import stack_variables, thread_frames
from .whole_process import census_candidates, tracked_objects


def count_instances(class_names: Iterable[str]) -> dict[str, int]:
    """How many instances each class has, subclasses included: `Tensor`, `torch.nn.Linear`..."""
    counts = dict.fromkeys(class_names, 0)
    with collector_paused():
        classes = all_classes(object).values()
        named = {name: [cls for cls in classes if _is_named(cls, name)] for name in counts}
        # The collector lists neither frozen objects nor those, like arrays, that it never tracks.
        if gc.get_freeze_count() or any(map(_may_be_untracked, named.values())):
            objects = _all_reachable()
        else:
            objects = _all_but_tuples()
        by_class = Counter(map(id, map(type, objects)))
        del objects
        for name, bases in named.items():
            subclasses = {key for base in bases for key in all_classes(base)}
            counts[name] = sum(map(by_class.__getitem__, subclasses))
    return counts


def count_by_class() -> Counter[tuple[int, str]]:
    """By how much the name tells: 2 for the user's classes, 1 for a library's, 0 for torch's."""
    if sys.getallocatedblocks() > MOST_CENSUS_BLOCKS:
        return Counter()
    with collector_paused():
        classes, totals = all_classes(object), Counter[tuple[int, str]]()
        for key, count in Counter(map(id, map(type, census_candidates()))).items():
            cls, package = classes[key], module_name(classes[key]).partition(".")[0]
            if package not in sys.stdlib_module_names:
                totals[(package != "torch") + is_user_class(cls), class_name(cls)] += count
        return totals


def _is_named(cls: type, name: str) -> bool:
    scope, _, plain = name.rpartition(".")
    return class_name(cls) == plain and _lies_in(cls, scope)


def _lies_in(cls: type, scope: str) -> bool:
    """Whether the scope's parts come in order in the class's full name.

    So the public `torch.nn.Linear` and `nn.Linear` both find `torch.nn.modules.linear.Linear`.
    """
    parts = iter(f"{module_name(cls)}.{qualified_name(cls)}".split(".")[:-1])
    return all(part in parts for part in scope.split(".") if part)


def _may_be_untracked(classes: list[type]) -> bool:
    """True of classes without collector support, and of built-in ones such as dict and tuple."""
    has_gc = 1 << 14
    return bool(classes) and all(
        not flags_of(cls) & has_gc or module_name(cls) == "builtins" for cls in classes
    )


def _all_but_tuples() -> list[Any]:
    return tracked_objects(frozenset(all_classes(object)) - {id(tuple)})


def _all_reachable() -> list[Any]:
    roots: list[Any] = [sys.modules]
    for innermost in thread_frames().values():
        for _, variables in stack_variables(innermost):
            roots += variables.values()
    # A new list: one that existed before the call would contain itself, and never be freed.
    level = _all_but_tuples() + roots
    is_frozen = gc.get_freeze_count() > 0
    found: dict[int, Any] = {}
    # No comprehension here: it would put `found` in a cell, which `found` itself would then hold.
    while level:
        known = len(found)
        found.update(zip(map(id, level), level, strict=True))
        level = gc.get_referents(*islice(found.values(), known, None))
        if not is_frozen:  # all else that is tracked has been found already
            tuples = compress(level, map(is_, map(type, level), repeat(tuple)))
            level = [*filterfalse(gc.is_tracked, level), *tuples]
    return list(found.values())
