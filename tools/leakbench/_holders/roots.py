"""The user's names, from which a search starts: variables of frames, functions and modules."""

import dis
import functools
import gc
import inspect
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from types import (
    AsyncGeneratorType,
    BuiltinMethodType,
    CodeType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
)
from typing import Any

from .._base.harmless import suppress
from .raw import (
    MISSING,
    attribute,
    class_name,
    class_namespace,
    is_own_file,
    is_user_file,
    is_user_namespace,
    loaded_namespace,
    mro_of,
    named_items,
)

PAUSABLE = (GeneratorType, CoroutineType, AsyncGeneratorType)
RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# IPython's aliases of `Out`, its input history, and its handles on the shell itself.
_IPYTHON_NAME = re.compile(r"_{1,3}|_\d+|_i+|_i\d+|_[iod]h|In|Out|get_ipython|exit|quit|open")


def local_variables(frame: FrameType) -> dict[str, Any]:
    """A frame's locals, read so that the frame keeps none of them alive for longer."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return {} if frame.f_locals is frame.f_globals else _plain_namespace(frame)
    if sys.version_info < (3, 13) and "locals" in code.co_names and _calls_locals(code):
        return {}  # reading them would rewrite the dict that the job got from `locals()`
    mirror = frame.f_locals
    variables = dict(named_items(mirror))
    # Before 3.13 the frame keeps `mirror`, and with it values that the code has since dropped.
    # It must stay whole if the user holds it too (a fourth reference, from `vars()`).
    if sys.version_info < (3, 13) and sys.getrefcount(mirror) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            mirror.pop(name, None)
    return variables


def bytes_added_to(frame: FrameType) -> int:
    """Return the size of the dict that a function's frame keeps once its variables were read."""
    code = frame.f_code
    if sys.version_info >= (3, 13) or "locals" in code.co_names or code.co_flags & RESUMABLE:
        return 0
    size = sys.getsizeof(frame.f_locals) if code.co_flags & inspect.CO_OPTIMIZED else 0
    local_variables(frame)  # which empties it again
    return size


@functools.lru_cache(maxsize=64)
def _calls_locals(code: CodeType) -> bool:
    return any(
        (instruction.opname, instruction.argval) == ("LOAD_GLOBAL", "locals")
        for instruction in dis.Bytecode(code)
    )


def _plain_namespace(frame: FrameType) -> dict[str, Any]:
    # A class body's namespace can be any mapping, with methods of the user's.
    return dict(named_items(frame.f_locals)) if type(frame.f_locals) is dict else {}


def thread_frames() -> dict[int, FrameType]:
    """Each thread's innermost frame, above the search's own.

    A variable that held one of those would tie the search, and all it has seen, into a cycle.
    """
    frames = {ident: _outside_search(frame) for ident, frame in sys._current_frames().items()}
    return {ident: frame for ident, frame in frames.items() if frame is not None}


def _outside_search(frame: FrameType | None) -> FrameType | None:
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame


def stack_variables(frame: FrameType | None) -> Iterator[tuple[FrameType, dict[str, Any]]]:
    """Each frame of a stack with its locals, innermost first, without leakbench's own frames."""
    is_interrupted = False
    while frame is not None:
        variables = {}
        if not is_own_file(frame.f_code.co_filename):
            variables = {} if is_interrupted else local_variables(frame)
            yield frame, variables
        frame = frame.f_back
        # A trace function is handed the frame that it interrupts. Reading that frame's variables
        # would undo what the user has set at a debugger's prompt.
        is_interrupted = any(value is frame for value in variables.values())


def is_variable(name: str) -> bool:
    """False of the interpreter's own names, but for those that can hold the job's data."""
    return name[:2] != "__" or name in ("__warningregistry__", "__init__", "__call__")


def global_variables(namespace: Mapping[str, Any]) -> dict[str, Any]:
    variables = {name: value for name, value in named_items(namespace) if is_variable(name)}
    if "_oh" not in variables:
        return variables
    chosen = {name: value for name, value in variables.items() if not _IPYTHON_NAME.fullmatch(name)}
    return {**chosen, "Out": variables["_oh"]}


def function_variables(function: FunctionType) -> dict[str, Any]:
    """What a function keeps between calls: its closure and its default arguments."""
    code = function.__code__
    variables = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            variables[name] = cell.cell_contents
    if function.__defaults__:
        positional = code.co_varnames[: code.co_argcount]
        variables.update(zip(positional[::-1], function.__defaults__[::-1], strict=False))
    if function.__kwdefaults__:
        variables.update(named_items(function.__kwdefaults__))
    variables.pop("__class__", None)
    return variables


def paused_state(paused: Any) -> tuple[FrameType | None, Any]:
    """The frame of a generator or coroutine, and what it delegates to."""
    if type(paused) is GeneratorType:
        return paused.gi_frame, paused.gi_yieldfrom
    if type(paused) is CoroutineType:
        return paused.cr_frame, paused.cr_await
    return paused.ag_frame, paused.ag_await


def instructions_on(code: CodeType, line: int) -> list[dis.Instruction]:
    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    return [
        instruction
        for instruction in dis.get_instructions(code)
        if any(instruction.offset in span for span in spans)
    ]


def expression_starts(code: CodeType) -> dict[int, int]:
    """Return, for each further line of an expression, its first line. Python 3.10 does not say."""
    spans = []
    blocks = set()  # the call that ends a `with` block spans all of it
    for instruction in dis.get_instructions(code):
        first, last, *_ = getattr(instruction, "positions", None) or (None, None)
        if "WITH" in instruction.opname:
            blocks.add((first, last))
        elif first and last and instruction.opname.startswith(("CALL", "BUILD", "BINARY")):
            spans.append((first, last))
    outermost_last = sorted(set(spans) - blocks, reverse=True)
    return {line: first for first, last in outermost_last for line in range(first + 1, last + 1)}


def names_on(code: CodeType, line: int) -> frozenset[str]:
    """Return the variables and attributes that a line mentions."""
    arguments = [instruction.argval for instruction in instructions_on(code, line)]
    names = chain.from_iterable(each if type(each) is tuple else [each] for each in arguments)
    return frozenset(name for name in names if type(name) is str)


def operands_of(frame: FrameType, instructions: list[dis.Instruction]) -> list[Any]:
    """The constants, variables, attributes and dict entries that a line loads. Nothing is run."""
    scopes = local_variables(frame), frame.f_globals, frame.f_builtins
    values: list[Any] = []
    for instruction in instructions:
        kind, argument = instruction.opname, instruction.argval
        if kind in ("LOAD_ATTR", "LOAD_METHOD") and values:
            values[-1] = attribute(values[-1], argument)
        elif kind in ("LOAD_CONST", "LOAD_SMALL_INT"):
            is_key = type(argument) is str and values and issubclass(type(values[-1]), dict)
            values.append(dict.get(values.pop(), argument) if is_key else argument)
        elif kind.startswith("LOAD_"):
            for name in argument if type(argument) is tuple else [argument]:
                values.append(next((scope[name] for scope in scopes if name in scope), MISSING))
    return values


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
    frames = [
        frame for stack in stacks for frame, _ in stack if not is_own_file(frame.f_code.co_filename)
    ]
    subjects = roots.subjects if isinstance(roots, Roots) else []
    functions = [function for function in subjects if type(function) is FunctionType]
    paused = [
        paused_state(subject)[0] for subject in subjects if issubclass(type(subject), PAUSABLE)
    ]
    frames += filter(None, paused)
    namespaces = [
        *(frame.f_globals for frame in frames),
        *(function.__globals__ for function in functions),
    ]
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
            libraries.append((function, {f"{function}:{name}": value for name, value in variables}))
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
