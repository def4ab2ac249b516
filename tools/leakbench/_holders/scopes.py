"""Read the variables of frames, generators, functions and modules, and those that a line loads."""

import dis
import functools
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from types import (
    AsyncGeneratorType,
    CodeType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
)
from typing import Any

from .._base.interrupts import suppress
from .origin import is_own_file
from .raw import MISSING, attribute, named_items

PAUSABLE = (GeneratorType, CoroutineType, AsyncGeneratorType)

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


@functools.lru_cache(maxsize=64)
def _calls_locals(code: CodeType) -> bool:
    return any((it.opname, it.argval) == ("LOAD_GLOBAL", "locals") for it in dis.Bytecode(code))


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
    return [it for it in dis.get_instructions(code) if any(it.offset in span for span in spans)]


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
