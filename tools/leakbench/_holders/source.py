"""Read the syntax tree of running code, and leave nothing in `linecache`."""

import ast
import inspect
import linecache
import re
import tokenize
from types import CodeType

from .holder import SourceLine

_MAX_LINES = 20_000
_MAX_TEXT = 200
# Parsing would warn of an invalid escape a second time. What the strings say is of no interest.
_ESCAPE = re.compile(r"""\\(.)""")


class Sources:
    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = {}
        self._trees: dict[str, ast.Module] = {}
        self._bodies: dict[CodeType, list[ast.AST]] = {}

    def body(self, code: CodeType) -> list[ast.AST]:
        """Empty where there is no source, or the file has been edited since it was loaded."""
        if code not in self._bodies:
            try:
                body = self._parse(code)
            except (SyntaxError, tokenize.TokenError):
                body = []
            self._bodies[code] = body
        return self._bodies[code]

    def line(self, code: CodeType, number: int) -> SourceLine:
        text = "".join(self._read(code.co_filename)[number - 1 : number]).strip()
        return SourceLine(code.co_filename, number, text[:_MAX_TEXT])

    def _read(self, file: str) -> list[str]:
        if file not in self._lines:
            cached = linecache.cache.get(file, ())  # a notebook's cells are only there
            self._lines[file] = list(cached[2]) if len(cached) > 2 else _file_lines(file)
        return self._lines[file]

    def _whole(self, file: str) -> ast.Module:
        if file not in self._trees:
            self._trees[file] = _tree(self._read(file))
        return self._trees[file]

    def _parse(self, code: CodeType) -> list[ast.AST]:
        lines, first = self._read(code.co_filename), code.co_firstlineno
        if code.co_name == "<module>":
            return list(self._whole(code.co_filename).body)
        if code.co_name == "<lambda>":
            statements = self._whole(code.co_filename).body
            around = [it for it in statements if (it.end_lineno or 0) >= first][:1]
            nodes = (node for it in around for node in ast.walk(it))
            found = [it for it in nodes if isinstance(it, ast.Lambda) and it.lineno == first]
            return [found[0].body] if len(found) == 1 else []
        block = inspect.getblock(lines[first - 1 :]) if first <= len(lines) else []
        is_indented = bool(block) and block[0][:1].isspace()
        tree = _tree(["\n" * (first - 1 - is_indented), "if 1:\n" * is_indented, *block])
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                return list(node.body) if node.name == code.co_name else []
        return []


def _file_lines(file: str) -> list[str]:
    try:
        with tokenize.open(file) as source:
            return source.readlines()
    except (FileNotFoundError, NotADirectoryError, PermissionError, SyntaxError, UnicodeError):
        return []


def _tree(lines: list[str]) -> ast.Module:
    text = "".join(lines) if len(lines) <= _MAX_LINES else ""
    return ast.parse(_ESCAPE.sub(lambda it: it[0] if it[1] in "'\"\\" else "__", text))


def is_in(node: ast.AST, code: CodeType) -> bool:
    """Whether the code has instructions on a node's first line, and knows the names on it."""
    number = getattr(node, "lineno", 0)
    known = set()
    on_line = False
    pending = [code]
    while pending:
        each = pending.pop()
        known |= {*each.co_names, *each.co_varnames, *each.co_freevars, *each.co_cellvars}
        on_line = on_line or any(line == number for _, _, line in each.co_lines())
        pending += [it for it in each.co_consts if type(it) is CodeType]
    names = [getattr(it, "id", "") or getattr(it, "attr", "") for it in ast.walk(node)]
    return on_line and all(not name or name[:2] == "__" or name in known for name in names)
