"""Turn a traced stack into the source lines that a report gives, and say whose code they are."""

import os
import re
import sys
from collections.abc import Mapping
from types import CodeType, FrameType, ModuleType
from typing import Any

from .._base.text import shown_lines
from .holder import SourceLine
from .raw import (
    attribute,
    is_general_file,
    is_user_file,
    loaded_namespace,
    module_name,
    module_namespace,
)
from .roots import instructions_on, names_on, operands_of
from .tracing import Stack

_LONGEST_LINE = 200
_HAS_F_STRING = re.compile(r"""\b[rR]?[fF][rR]?['"]""")  # whose names are hidden


def source_lines(stack: Stack, codes: Mapping[int, CodeType]) -> tuple[SourceLine, ...]:
    """Return the innermost line, a library's call of torch or Python, and the user's call."""
    frames = [(codes[code], abs(line)) for code, line in reversed(stack)]
    chosen = frames[:1]
    for code, line in frames[1:]:
        file = code.co_filename
        last = chosen[-1][0].co_filename
        if is_user_file(last) and last != "<string>":
            break
        is_librarys_call = is_general_file(last) and not is_general_file(file)
        if is_librarys_call or (is_user_file(file) and file != "<string>"):
            chosen.append((code, line))
    # An installed package's own test is no user's file, and yet it is the call that led here.
    if not is_user_file(chosen[-1][0].co_filename) and stack[0][1] > 0 and chosen[-1] != frames[-1]:
        chosen += frames[-1:] if not is_general_file(frames[-1][0].co_filename) else []
    return tuple(SourceLine(_file_name(code), line, _text(code, line)) for code, line in chosen)


def says_something(stack: Stack, codes: Mapping[int, CodeType]) -> bool:
    """Return False for a stack that has only Python's own lines, such as those of a thread pool."""
    files = [codes[code].co_filename for code, _ in stack]
    return any(is_user_file(file) or "-packages" in file for file in files)


def is_inside_a_hook(stack: Stack, codes: Mapping[int, CodeType]) -> bool:
    """Return True if one of torch's modules has called a hook on the way to the innermost line."""
    modules_file = os.path.join("nn", "modules", "module.py")  # noqa: PTH118
    return any(
        codes[code].co_filename.endswith(modules_file)
        and "hook" in names_on(codes[code], abs(line))
        for code, line in stack[:-1]
    )


def libraries_used(frame: FrameType) -> set[str]:
    """Return the installed packages whose functions or objects a frame's line uses."""
    operands = operands_of(frame, instructions_on(frame.f_code, frame.f_lineno))
    packages = {_module_of(operand).partition(".")[0] for operand in operands}
    return {
        package
        for package in packages - sys.stdlib_module_names
        if not is_user_file(str(loaded_namespace(package).get("__file__", "")))
    }


def package_of(frame: FrameType) -> set[str]:
    """Return the package of a frame's own code: none for Python's, and "" for the user's."""
    if is_user_file(frame.f_code.co_filename):
        return {""}
    return {str(frame.f_globals.get("__name__")).partition(".")[0]} - sys.stdlib_module_names


def _module_of(value: Any) -> str:
    """Return the name of the module that has defined a value, or else its class."""
    if issubclass(type(value), ModuleType):
        return str(module_namespace(value).get("__name__"))
    owner = attribute(value, "__objclass__")  # of a method that is written in C
    owner = owner if issubclass(type(owner), type) else value
    if issubclass(type(owner), type):
        return module_name(owner)
    module = attribute(value, "__module__")
    return module if type(module) is str else module_name(type(value))


def _file_name(code: CodeType) -> str:
    """Return a code's file or, for a notebook's cell, the number by which its user knows it."""
    shell = loaded_namespace("IPython.core.getipython").get("get_ipython", lambda: None)()
    cell = getattr(shell and shell.compile, "format_code_name", lambda _: None)(code.co_filename)
    return " ".join(cell) if cell else code.co_filename


def _text(code: CodeType, line: int) -> str:
    """Return a line's text, or nothing if the file has been edited and has other names there."""
    text = "".join(shown_lines(code.co_filename, line)[line - 1 : line]).strip()
    names = {
        instruction.argval
        for instruction in instructions_on(code, line)
        if re.fullmatch(r"(LOAD|STORE)_(NAME|GLOBAL|FAST|DEREF|ATTR|METHOD)", instruction.opname)
    }
    # A private name is mangled, and a comprehension's variable may be on another line.
    words = re.findall(r"\w+", text)
    missing = [name for name in names if name.isidentifier() and not name.endswith(tuple(words))]
    is_the_same = len(missing) <= len(names) / 3 or _HAS_F_STRING.search(text)
    return text[:_LONGEST_LINE] if is_the_same else ""
