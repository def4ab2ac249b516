"""Read the variables of frames, generators, functions and modules."""

import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from types import AsyncGeneratorType, CoroutineType, FrameType, FunctionType, GeneratorType
from typing import Any

from .._base.interrupts import suppress
from .origin import is_own_file
from .raw import named_items

PAUSABLE = (GeneratorType, CoroutineType, AsyncGeneratorType)

# IPython's aliases of `Out`, its input history, and its handles on the shell itself.
_IPYTHON_NAME = re.compile(r"_{1,3}|_\d+|_i+|_i\d+|_[iod]h|In|Out|get_ipython|exit|quit|open")


def local_variables(frame: FrameType) -> dict[str, Any]:
    """A frame's locals, read so that the frame keeps none of them alive for longer."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return {} if frame.f_locals is frame.f_globals else _plain_namespace(frame)
    mirror = frame.f_locals
    variables = dict(named_items(mirror))
    # Before 3.13 the frame keeps `mirror`, and with it values that the code has since dropped.
    # It must stay whole if the user holds it too (a fourth reference, from `locals()`).
    if sys.version_info < (3, 13) and sys.getrefcount(mirror) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            mirror.pop(name, None)
    return variables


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
