"""What the user's names do not reach: threads' stacks, modules, and instances counted by class."""

import functools
import gc
import sys
import types
import weakref
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, compress, filterfalse, islice, repeat, starmap
from operator import is_
from typing import Any

from .._base.harmless import collector_paused
from .._base.unpatched import thread
from . import paths
from .objects import Shape, is_definition
from .paths import UNROOTED_PREFIX
from .raw import (
    all_classes,
    attribute,
    class_name,
    class_namespace,
    flags_of,
    is_own_class,
    is_own_file,
    is_user_file,
    is_user_namespace,
    loaded_namespace,
    module_name,
    module_namespace,
    named_items,
    qualified_name,
)
from .roots import (
    LAST_ERROR,
    THREAD_PREFIX,
    global_variables,
    is_variable,
    local_variables,
    stack_variables,
    thread_frames,
)
from .snapshot import MOST_CENSUS_BLOCKS
from .torch_objects import is_built_in_node, tensor_field
from .walk import Walk

Roots = Iterator[tuple[str, list[Any]]]
_THREADS = "threading._active[<"


def explore_process(walk: Walk, only: Collection[str] | None = None) -> None:
    """Walk from the roots that a user knows best to those known least, or from `only` some."""

    def explore(roots: Iterable[tuple[str, list[Any]]]) -> None:
        walk.explore(root for root in roots if only is None or paths.root(root[0]) in only)

    walk.allow_more_work()
    namespaces = _namespaces()
    walk.seen.update((id(namespace), namespace) for _, namespace in namespaces)
    stacks = [
        (ident == thread.get_ident(), frame, variables)
        for ident, innermost in thread_frames().items()
        for frame, variables in stack_variables(innermost)
    ]
    explore(_stack_roots(stacks, users=True))
    explore((name, [value]) for name, value in user_globals().items())
    explore((f"sys.{name}", [vars(sys).get(name)]) for name in LAST_ERROR)
    explore(_thread_roots())
    walk.skips_definitions = True
    if only is not None:
        namespaces = [
            (module, namespace)
            for module, namespace in namespaces
            if any(root.startswith(f"{module}.") for root in only)
        ]
    explore(_library_roots(walk, namespaces))
    explore(_stack_roots(stacks, users=False))
    is_missing = only is None or any(root not in walk.usage for root in only)
    if is_missing and sys.getallocatedblocks() <= MOST_CENSUS_BLOCKS:
        explore(_cache_roots(walk.candidates if only is None else []))


def _namespaces() -> list[tuple[str, dict[str, Any]]]:
    return [
        (name, module_namespace(module))
        for name, module in named_items(sys.modules)
        if issubclass(type(module), types.ModuleType)
    ]


def _thread_roots() -> Roots:
    """Yield the running threads, by what they run."""
    by_name = defaultdict(list)
    for each in list(loaded_namespace("threading").get("_active", {}).values()):
        by_name[thread_name(each)].append(each)
    for name, threads in by_name.items():
        yield f"{_THREADS}{name}>]", threads


def thread_name(each: Any) -> str:
    """Return the name of a thread's target or, if it has none, of its class."""
    target = attribute(each, "_target")
    target = attribute(target, "func") if type(target) is functools.partial else target
    target = target.__func__ if type(target) is types.MethodType else target
    if type(target) is types.FunctionType:
        return target.__qualname__.rpartition("<locals>.")[2]
    return class_name(type(each))


def thread_names_in(path: str) -> list[str]:
    """Return the name of the threads that a holder's path stands for, if it has one."""
    root = paths.display(paths.root_of(path))
    return [root.removeprefix(_THREADS).removesuffix(">]")] if root.startswith(_THREADS) else []


def _cache_roots(census: list[Any]) -> Roots:
    """Yield each `lru_cache`. A decorator may keep one in a closure, where no name leads."""
    cls = loaded_namespace("functools")["_lru_cache_wrapper"]
    objects = census or tracked_objects(frozenset([id(cls)]))
    for cache in compress(objects, map(is_, map(type, objects), repeat(cls))):
        module, name = attribute(cache, "__module__"), attribute(cache, "__qualname__")
        if type(module) is str and type(name) is str and not module.startswith("leakbench."):
            yield f"{module}.{name}", [cache]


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


def user_globals() -> dict[str, Any]:
    """Return the variables of all of the user's modules.

    The script's have no prefix, also where it has been imported again, as a test runner does.
    """
    script = loaded_namespace("__main__").get("__file__")
    variables: dict[str, Any] = {}
    for module, namespace in _namespaces():
        if is_user_namespace(namespace):
            prefix = "" if namespace.get("__file__") == script else f"{module}."
            variables |= {prefix + name: each for name, each in global_variables(namespace).items()}
    return variables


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


_MUTABLE = frozenset(map(id, (list, set, deque)))
_CONTAINERS = _MUTABLE | set(map(id, (tuple, dict, defaultdict, Counter, array)))
# Every function and class is made of these, and the collector stops listing some of them as it
# runs, so their number says little. A tensor or an instance in one is counted under its own type.
_SCAFFOLDING = frozenset(map(id, (tuple, dict, types.CellType)))

_Groups = list[tuple[str, list[Any]]]


def tracked_objects(class_ids: frozenset[int]) -> list[Any]:
    """The instances of these classes that the collector tracks. `tuple` must not be one of them.

    Another thread may be halfway through building a tuple, and fails with SystemError if anything
    else refers to it. So all objects are listed, filtered and let go of within one call into C.
    """
    everything: list[Any] = []
    fill = map(everything.extend, starmap(gc.get_objects, [()]))
    wanted = compress(everything, map(class_ids.__contains__, map(id, map(type, everything))))
    empty = starmap(everything.clear, [()])
    found = list(chain(filter(None, fill), wanted, filter(None, empty)))
    # The list existed while the objects were listed, so it may contain itself.
    others = [each for each in found if each is not found]
    found.clear()
    return others


def census_candidates() -> list[Any]:
    """All that the collector tracks, less scaffolding and definitions.

    No dict is among them, so a frame's copy of its locals does not look held by the user.
    """
    classes = all_classes(object)
    definitions = {key for key, cls in classes.items() if is_definition(cls)}
    return tracked_objects(frozenset(classes) - _SCAFFOLDING - definitions)


def explore_unrooted(walk: Walk) -> None:
    walk.allow_more_work()
    groups = _unseen_by_class(walk)
    own = [each for cls, group in groups if is_own_class(cls) for each in group]
    _hide_own_data(walk, own + gc.get_referents(*walk.own_objects))
    users: _Groups = []
    instances: _Groups = []
    tensors: _Groups = []
    nodes: _Groups = []
    rest: _Groups = []
    for cls, group in groups:
        name, shape = f"{UNROOTED_PREFIX}{class_name(cls)}>", walk.layouts.of_class(cls).shape
        if shape is Shape.FUNCTION:
            instances += _closures(walk, group)
        elif shape is Shape.TENSOR:
            tensors.append((name, group))
        elif shape is Shape.NODE:
            nodes.append((name, group))
        elif cls is set:
            rest.append((name, [each for each in group if not _is_weak(each)]))
        elif id(cls) in _MUTABLE or shape is Shape.STORAGE:
            rest.append((name, group))
        elif issubclass(cls, type):
            _count_classes(walk, group)
        elif shape is not Shape.NAMESPACE and not is_built_in_node(cls):
            (users if walk.layouts.of_class(cls).user_classes else instances).append((name, group))
    # An instance's attribute says more than the type of its value, so instances go first,
    # and the user's before the libraries' that they are made of.
    walk.explore(users)
    walk.explore(instances)
    # Then what may own other tensors: through a gradient, a `ctx` or a graph.
    walk.explore((name, list(filter(_has_gradient, group))) for name, group in tensors)
    walk.explore(nodes)
    walk.explore((name, list(filter(_has_graph, group))) for name, group in tensors)
    walk.explore(tensors)
    walk.explore(rest)


def _unseen_by_class(walk: Walk) -> list[tuple[type, list[Any]]]:
    by_class, seen, candidates = defaultdict(list), walk.seen, walk.candidates
    for each in candidates:
        if id(each) not in seen:
            by_class[id(type(each))].append(each)
    totals = Counter(map(id, map(type, candidates)))
    for key, (first, *_) in by_class.items():
        walk.instances[paths.root(f"{UNROOTED_PREFIX}{class_name(type(first))}>")] += totals[key]
    passed_over = walk.plan.passed_over
    return [(type(group[0]), group) for key, group in by_class.items() if key not in passed_over]


def _count_classes(walk: Walk, classes: list[type]) -> None:
    """A class that a function defines on each call is always a cycle."""
    for cls in classes:
        usage = walk.usage[paths.root(f"{UNROOTED_PREFIX}class {class_name(cls)}>")]
        usage.objects += 1
        usage.object_bytes += type.__sizeof__(cls)


def _is_weak(members: set[Any]) -> bool:
    """True of an abstract class's caches, which the search's own `isinstance` calls fill."""
    return all(type(member) is weakref.ref for member in list(islice(members, 1)))


def _has_gradient(tensor: Any) -> bool:
    """Return True if a tensor's gradient has a graph, which may lead back to the tensor."""
    gradient = tensor_field(tensor, "grad") if tensor_field(tensor, "is_leaf") else None
    return gradient is not None and _has_graph(gradient)


def _has_graph(tensor: Any) -> bool:
    return not tensor_field(tensor, "is_leaf")


def _closures(walk: Walk, functions: list[types.FunctionType]) -> _Groups:
    """Functions that hold data, by name. Those that only wrap other code are left out."""
    holds_data: dict[int, bool] = {}
    by_name = defaultdict(list)
    for function in [each for each in functions if each.__closure__]:
        for cls in map(type, gc.get_referents(*function.__closure__ or ())):
            if id(cls) not in holds_data:
                is_code = walk.layouts.of_class(cls).shape in (Shape.FUNCTION, Shape.NAMESPACE)
                holds_data[id(cls)] = not (is_code or is_definition(cls))
            if holds_data[id(cls)]:
                if not is_own_file(function.__code__.co_filename):
                    by_name[function.__code__.co_name].append(function)
                break
    return [(f"{UNROOTED_PREFIX}function {name}>", group) for name, group in by_name.items()]


def _hide_own_data(walk: Walk, pending: list[Any]) -> None:
    """Leave out leakbench's traces and snapshots, which grow along with what they measure."""
    for innermost in thread_frames().values():
        frame: types.FrameType | None = innermost
        while frame is not None:
            if is_own_file(frame.f_code.co_filename):
                pending += local_variables(frame).values()
            frame = frame.f_back
    for _, module in named_items(sys.modules):
        if type(module) is types.ModuleType:
            file = module_namespace(module).get("__file__")
            if type(file) is str and is_own_file(file):
                pending += module_namespace(module).values()
    visited = set()
    while pending:
        each = pending.pop()
        if id(each) in visited or id(each) in walk.seen:
            continue
        visited.add(id(each))
        if id(type(each)) in _CONTAINERS or is_own_class(type(each)):
            walk.seen[id(each)] = each
            pending += filter(gc.is_tracked, gc.get_referents(each))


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
