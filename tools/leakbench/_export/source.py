"""A scenario's own code, without what only leakbench needs. The rest is copied as it is."""

import ast
import importlib.util
import symtable
from collections.abc import Iterator
from itertools import accumulate

from .._base.errors import UsageError
from .._scenario.catalogue import Scenario

Import = ast.Import | ast.ImportFrom


class Source:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._text = importlib.util.decode_source(scenario.path.read_bytes()).rstrip("\n") + "\n"
        self._tree = ast.parse(self._text)
        self._dropped = [node for node in self._tree.body if _is_main_block(node)]
        self._nodes = [
            node
            for other in self._tree.body
            if other not in self._dropped
            for node in ast.walk(other)
        ]
        self._imports = [node for node in self._nodes if isinstance(node, Import)]
        if not self._uses_of("SCENARIO"):
            self._dropped += [node for node in self._tree.body if _is_scenario_table(node)]

    @property
    def modules(self) -> set[str]:
        """The top-level packages that it imports, anywhere."""
        return {_package(node, alias) for node in self._imports for alias in node.names}

    @property
    def plain_imports(self) -> set[str]:
        """The modules that a top-level `import name` binds."""
        nodes = [node for node in self._tree.body if isinstance(node, ast.Import)]
        return {alias.name for node in nodes for alias in node.names if not alias.asname}

    @property
    def words(self) -> set[str]:
        """Every name, attribute, keyword and imported name in its code."""
        fields = ("id", "attr", "arg", "name", "module")
        found = (getattr(node, field, None) for node in self._nodes for field in fields)
        return {part for text in found if isinstance(text, str) for part in text.split(".")}

    @property
    def own_names(self) -> set[str]:
        """The globals that it binds, other than a module under its own name. `*` may be any."""
        names = {symbol.get_name() for symbol in _globals(self.code("")) if symbol.is_assigned()}
        for node in self._imports:
            for alias in node.names:
                if _package(node, alias) != "leakbench" and isinstance(node, ast.ImportFrom):
                    names.add(alias.asname or alias.name)
                elif alias.asname:
                    names.add(alias.asname)
        return names

    @property
    def needs_real_run(self) -> bool:
        """Whether it makes a `Run` or copies one, for which a plain namespace will not do."""
        calls = [ast.unparse(call.func) for call in self._nodes if isinstance(call, ast.Call)]
        aliases = [
            alias.asname for node in self._imports for alias in node.names if alias.name == "Run"
        ]
        makes_one = any(call.rpartition(".")[2] in ("Run", *aliases) for call in calls)
        return makes_one or ("dataclasses" in self.modules and "replace" in self.words)

    def code(self, preamble: str) -> str:
        """The code, with `preamble` after the docstring and any `__future__` import."""
        data = self._text.encode()  # the tree's columns count bytes
        starts = [0, *accumulate(len(line) + 1 for line in data.split(b"\n"))]

        def replacing(node: ast.stmt, new: str) -> tuple[int, int, str]:
            assert node.end_lineno and node.end_col_offset
            start = starts[node.lineno - 1] + node.col_offset
            end = starts[node.end_lineno - 1] + node.end_col_offset
            rest = data[end : starts[node.end_lineno]].strip()
            if new or node.col_offset or rest.startswith(b";"):
                return start, end, new or "pass"
            end = starts[node.end_lineno]
            if data[start - 2 : start] == b"\n\n" and data[end : end + 1] == b"\n":
                end += 1  # or the blank lines on its two sides would add up
            return start, end, ""

        first = next(node for node in self._tree.body if not _must_come_first(node))
        line = min(node.lineno for node in [first, *getattr(first, "decorator_list", ())])
        top = starts[line if first.col_offset else line - 1]
        edits = [(top, top, preamble), *(replacing(node, "") for node in self._dropped)]
        for node in self._imports:
            if any(_package(node, alias) == "leakbench" for alias in node.names):
                edits.append(replacing(node, "; ".join(self._stand_ins(node))))
        for start, end, new in sorted(edits, reverse=True):
            data = data[:start] + new.encode() + data[end:]
        return data.decode().rstrip("\n") + "\n"

    def _uses_of(self, name: str) -> list[ast.Name]:
        names = (node for node in self._nodes if isinstance(node, ast.Name))
        return [node for node in names if node.id == name and isinstance(node.ctx, ast.Load)]

    def _stand_ins(self, node: Import) -> Iterator[str]:
        """Statements that bind what this import did, from the `Run` that the preamble defines."""
        for alias in node.names:
            name = alias.asname or alias.name
            what = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            if _package(node, alias) != "leakbench":  # as in `import torch, leakbench`
                yield f"import {ast.unparse(alias)}"
            elif what == "leakbench.Run":
                if name != "Run":
                    yield f"{name} = Run"
            elif what == "leakbench" and self._takes_only_run_from(name):
                yield f'{name} = type("leakbench", (), {{"Run": Run}})'
            elif what != "leakbench.main" or self._uses_of(name):
                raise UsageError(
                    f"{self._scenario.name} cannot be exported: "
                    f"it takes more than Run from leakbench (line {node.lineno})"
                )

    def _takes_only_run_from(self, name: str) -> bool:
        attributes = (node for node in self._nodes if isinstance(node, ast.Attribute))
        owners = [node.value for node in attributes if node.attr == "Run"]
        return all(node in owners for node in self._uses_of(name))


def _package(node: Import, alias: ast.alias) -> str:
    module = node.module or "" if isinstance(node, ast.ImportFrom) else alias.name
    return module.partition(".")[0]


def global_names(code: str) -> set[str]:
    """Those that it binds or reads, builtins included."""
    return {symbol.get_name() for symbol in _globals(code)}


def _globals(code: str) -> Iterator[symtable.Symbol]:
    scopes = [symtable.symtable(code, "script", "exec")]
    yield from scopes[0].get_symbols()
    for scope in scopes:
        yield from (symbol for symbol in scope.get_symbols() if symbol.is_global())
        scopes += scope.get_children()


def _is_main_block(node: ast.stmt) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) in tests


def _is_scenario_table(node: ast.stmt) -> bool:
    match node:
        case ast.Assign([ast.Name("SCENARIO")]) | ast.AnnAssign(ast.Name("SCENARIO")):
            return True
    return False


def _must_come_first(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or (isinstance(node, ast.ImportFrom) and node.module == "__future__")
