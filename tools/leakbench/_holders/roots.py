"""The user's own names, from which the search starts."""

import functools
import gc
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinMethodType, FrameType, FunctionType, MethodType
from typing import Any

from .origin import is_own_file, is_user_file, is_user_namespace
from .raw import class_name, class_namespace, loaded_namespace, mro_of, named_items
from .scopes import (
    PAUSABLE,
    function_variables,
    global_variables,
    local_variables,
    paused_state,
    stack_variables,
    thread_frames,
)

THREAD_PREFIX = "<thread in "
LAST_ERROR = ("last_traceback", "last_exc", "last_value")

# A scope's name, which tells equal names apart, and its variables.
_Scope = tuple[str, Mapping[str, Any]]


class Roots(dict[str, object]):
    """Values by name, and the functions and generators that they were taken from."""

    subjects: list[Any]


def homes_of(roots: Mapping[str, object], name: str) -> list[Any]:
    """The functions, frames and globals in which a root of this name may be a variable."""
    stacks = map(traceback.walk_stack, thread_frames().values())
    frames = [it for stack in stacks for it, _ in stack if not is_own_file(it.f_code.co_filename)]
    subjects = roots.subjects if isinstance(roots, Roots) else []
    functions = [it for it in subjects if type(it) is FunctionType]
    paused = [paused_state(it)[0] for it in subjects if issubclass(type(it), PAUSABLE)]
    frames += filter(None, paused)
    namespaces = [*(it.f_globals for it in frames), *(it.__globals__ for it in functions)]
    namespaces.append(loaded_namespace(name.rpartition(".")[0] or "__main__"))
    return list({id(home): home for home in (*functions, *frames, *namespaces)}.values())


def roots_of(subject: object) -> dict[str, object]:
    """The names that a callable, a paused generator or a frame can reach, innermost first.

    The result holds the present values: ask again for each snapshot, and drop it afterwards.
    """
    met: dict[int, Any] = {}
    if type(subject) is FrameType:
        scopes = _frame_scopes(subject)
    elif issubclass(type(subject), PAUSABLE):
        scopes = _generator_scopes(subject, met)
    else:
        scopes = _callable_scopes(subject, met)
    roots = _named(scopes)
    roots.subjects = list(met.values())
    return roots


def failure_roots(frames: list[FrameType]) -> tuple[Roots, Roots]:
    """The user's names in and around some frames, outermost first; and libraries' variables."""
    # A traceback begins where the error was caught. The frames around that are still running.
    around: dict[int, FrameType] = {}
    for frame in frames:
        each: FrameType | None = frame
        while each is not None and id(each) not in around:
            around[id(each)], each = each, each.f_back
    given = set(map(id, frames))
    users: list[_Scope] = []
    libraries: list[_Scope] = []
    for frame in reversed(around.values()):
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if is_user_file(file):
            users += [_global_scope(frame.f_globals), (function, local_variables(frame))]
        elif id(frame) in given and not is_own_file(file):
            function = getattr(frame.f_code, "co_qualname", function)  # new in Python 3.11
            variables = local_variables(frame).items()
            libraries.append((function, {f"{function}:{name}": it for name, it in variables}))
    return _named(users), _named(libraries)


def _named(scopes: Iterable[_Scope]) -> Roots:
    roots = Roots()
    for scope, variables in scopes:
        for name, value in variables.items():
            while roots.setdefault(name, value) is not value:
                name = f"{scope}:{name}"
    return roots


def _global_scope(namespace: Mapping[str, Any]) -> _Scope:
    return "global", global_variables(namespace)


def _frame_scopes(innermost: FrameType) -> Iterator[_Scope]:
    stack = list(stack_variables(innermost))
    users = [entry for entry in stack if is_user_file(entry[0].f_code.co_filename)]
    # Libraries below the user's outermost frame only launched it (pytest, IPython, runpy).
    # Those above it work for the user, as a trainer's loop does.
    working = stack[: [frame for frame, _ in stack].index(users[-1][0]) + 1] if users else stack
    for frame, variables in users:
        yield frame.f_code.co_name, variables
    for frame, _ in users:
        if is_user_namespace(frame.f_globals) or "__file__" not in frame.f_globals:
            yield _global_scope(frame.f_globals)
    for frame, variables in working:
        if not is_user_file(frame.f_code.co_filename):
            yield frame.f_code.co_name, variables


def _generator_scopes(generator: Any, visited: dict[int, Any]) -> Iterator[_Scope]:
    chain = []
    while issubclass(type(generator), PAUSABLE):
        visited[id(generator)] = generator
        frame, delegate = paused_state(generator)
        if frame is not None and not is_own_file(frame.f_code.co_filename):
            chain.append((generator, frame))
        generator = delegate
    for _, frame in reversed(chain):
        yield frame.f_code.co_name, local_variables(frame)
    for _, frame in reversed(chain):
        if is_user_file(frame.f_code.co_filename):
            yield _global_scope(frame.f_globals)
    for paused, frame in chain:
        # A `for` loop's iterator has no name. Before 3.11 the frame holds it, not the generator.
        for value in gc.get_referents(paused, frame):
            cls = type(value)
            if any("__next__" in class_namespace(base) for base in mro_of(cls)):
                yield frame.f_code.co_name, {f"<loop over {class_name(cls)}>": value}


def _callable_scopes(subject: Any, visited: dict[int, Any]) -> Iterator[_Scope]:
    if id(subject) in visited:
        return
    visited[id(subject)] = subject
    cls = type(subject)
    if cls is FunctionType:
        yield from _function_scopes(subject, visited)
    elif cls is MethodType:
        yield "method", {"self": subject.__self__}
        yield from _callable_scopes(subject.__func__, visited)
    elif issubclass(cls, functools.partial):
        yield from _partial_scopes(subject, visited)
    elif cls is BuiltinMethodType or cls is type(().__iter__):
        owner = subject.__self__
        if issubclass(type(owner), PAUSABLE):
            yield from _generator_scopes(owner, visited)
        else:
            yield "method", {"self": owner}
    else:
        yield "method", {"self": subject}
        for base in mro_of(cls):
            for name in ("__call__", "forward"):
                method = class_namespace(base).get(name)
                if type(method) is FunctionType:
                    yield from _callable_scopes(method, visited)


def _function_scopes(function: FunctionType, visited: dict[int, Any]) -> Iterator[_Scope]:
    file, attributes = function.__code__.co_filename, dict(named_items(function.__dict__))
    if "__wrapped__" in attributes:
        yield from _callable_scopes(attributes["__wrapped__"], visited)
    variables = function_variables(function)
    yield function.__name__, variables
    if is_user_file(file):
        yield _global_scope(function.__globals__)
    if attributes:
        yield function.__name__, {function.__name__: function}


def _partial_scopes(partial: Any, visited: dict[int, Any]) -> Iterator[_Scope]:
    function, arguments, keywords = (
        vars(functools.partial)[field].__get__(partial) for field in ("func", "args", "keywords")
    )
    names: tuple[str, ...] = ()
    plain = function.__func__ if type(function) is MethodType else function
    if type(plain) is FunctionType:
        names = plain.__code__.co_varnames[plain is not function : plain.__code__.co_argcount]
    names += tuple(f"args[{index}]" for index in range(len(names), len(arguments)))
    yield "partial", {**dict(zip(names, arguments, strict=False)), **dict(named_items(keywords))}
    yield from _callable_scopes(function, visited)
