"""Work out which live objects an expression in the source stands for, without running it."""

import ast
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise
from types import CodeType, FunctionType, MethodType
from typing import Any

from .contents import NETWORK_TABLES
from .origin import is_own_file
from .raw import MISSING, attribute, class_attribute, class_namespace, derives_from, mro_of
from .scopes import function_variables
from .source import Sources

_NESTED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
# Calls that give what is inside their receiver, and calls that give what is inside their arguments.
_ITEM_METHODS = frozenset(
    [
        "get",
        "setdefault",
        "values",
        "items",
        "children",
        "modules",
        "parameters",
        "named_children",
        "named_modules",
        "named_parameters",
    ]
)
_ITEM_FUNCTIONS = frozenset(("enumerate", "zip", "reversed", "sorted", "list"))
_MAX_VALUES = 16
_MAX_DEPTH = 8
_GETTER_BYTES = 96  # of bytecode


@dataclass(eq=False)
class Scope:
    """A piece of code, and what is known of its variables."""

    sources: Sources
    code: CodeType
    globals: Mapping[str, Any]
    variables: Mapping[str, list[Any]]
    line: int | None = None  # where it is, if it is running
    in_other_thread: bool = False
    is_called_again: bool = False
    enclosing: "Scope | None" = field(default=None, repr=False)

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(own_nodes(self.sources.body(self.code)))

    @cached_property
    def assigned(self) -> dict[str, list[ast.expr]]:
        """What is assigned to each target, by the target's text."""
        values = defaultdict(list)
        for node in self.nodes:
            for target, value in assignments(node):
                values[ast.unparse(target)].append(value)
        return dict(values)

    @cached_property
    def looped(self) -> dict[str, ast.expr]:
        """What each loop variable runs over."""
        return {
            name.id: node.iter
            for node in self.nodes
            if isinstance(node, ast.For | ast.AsyncFor | ast.comprehension)
            for name in ast.walk(node.target)
            if isinstance(name, ast.Name)
        }

    def values(self, node: ast.AST, depth: int = 0) -> list[Any]:
        """The objects that an expression may stand for; none if that is not known."""
        if depth > _MAX_DEPTH:
            return []
        depth += 1
        found: list[Any] = []
        match node:
            case ast.Constant(value):
                found = [value]
            case ast.Name(name):
                found = self._variable(name, depth)
            case ast.Attribute(owner, name):
                for each in self.values(owner, depth):
                    found += self._attribute(each, self.mangled(name), depth)
            case ast.Subscript(owner, key) if not isinstance(key, ast.Slice):
                for each in self.values(owner, depth):
                    found += _items(each, key.value if isinstance(key, ast.Constant) else MISSING)
            case ast.IfExp(_, first, second):
                found = self.values(first, depth) + self.values(second, depth)
            case ast.Call(ast.Attribute(owner, "get" | "setdefault"), [key, *_]):
                found = self.values(ast.Subscript(owner, key), depth)
            case ast.Call():
                for callee in self.callees(node, depth):
                    found += callee._returned(depth)
        return found

    def mangled(self, name: str) -> str:
        if not name.startswith("__") or name.endswith("__"):
            return name
        return next((it for it in self.code.co_names if it.endswith(name)), name)

    def _variable(self, name: str, depth: int) -> list[Any]:
        code = self.code
        if name in self.looped:
            return self._looped_over(self.looped[name], depth) + self.variables.get(name, [])
        if name in self.variables:
            return self.variables[name]
        if name in code.co_freevars:
            return self.enclosing._variable(name, depth) if self.enclosing else []
        if name not in code.co_varnames and name not in code.co_cellvars:
            return [self.globals[name]] if name in self.globals else []
        aliases = self.assigned.get(name, ())[:2]
        return [each for value in aliases for each in self.values(value, depth + 1)]

    def _looped_over(self, node: ast.expr, depth: int) -> list[Any]:
        match node:
            case ast.Tuple(parts) | ast.List(parts):
                return [each for part in parts for each in self.values(part, depth)]
            case ast.Call(ast.Name(name), arguments) if name in _ITEM_FUNCTIONS:
                return [each for part in arguments for each in self._looped_over(part, depth)]
            case ast.Call(ast.Attribute(owner, name)) if name in _ITEM_METHODS:
                level = [item for each in self.values(owner, depth) for item in _items(each)]
                for each in level if name.endswith("modules") else ():
                    level += _items(each) if len(level) < _MAX_VALUES**2 else []
                return level
        return [item for each in self.values(node, depth) for item in _items(each)]

    def _attribute(self, owner: Any, name: str, depth: int) -> list[Any]:
        found = attribute(owner, name)
        if found is MISSING and derives_from(type(owner), "torch.nn", "Module"):
            tables = [attribute(owner, table) for table in NETWORK_TABLES]
            return [it[name] for it in tables if type(it) is dict and name in it]
        if type(found) is property and type(found.fget) is FunctionType:
            return self.enter(found.fget, [[owner]])._returned(depth)
        return [] if found is MISSING else [found]

    def _returned(self, depth: int) -> list[Any]:
        if len(self.code.co_code) > _GETTER_BYTES:
            return []
        results = [it.value for it in self.nodes if isinstance(it, ast.Return) and it.value]
        return [each for result in results for each in self.values(result, depth)]

    def callees(self, node: ast.AST, depth: int = 0) -> Iterator["Scope"]:
        """The Python functions that a call or an assignment to an item runs."""
        match node:
            case ast.Call(function, arguments, keywords):
                for target, bound in self._targets(function, depth)[:_MAX_VALUES]:
                    given = [self.values(it, depth + 1) for it in arguments]
                    named = {it.arg: self.values(it.value, depth + 1) for it in keywords if it.arg}
                    yield self.enter(target, bound + given, named)
            case ast.Subscript(owner, _, ast.Store()):
                for each in self.values(owner, depth)[:_MAX_VALUES]:
                    for target, bound in _functions(class_attribute(type(each), "__setitem__")):
                        yield self.enter(target, [*bound, [each]])

    def _targets(self, node: ast.expr, depth: int) -> list[tuple[FunctionType, list[list[Any]]]]:
        """The functions behind what is called, each with the arguments that are bound to it."""
        if not isinstance(node, ast.Attribute):
            return [it for each in self.values(node, depth) for it in _functions(each)]
        name, found = self.mangled(node.attr), []
        if ast.unparse(node.value) == "super()":
            for owner in self.variables.get("self", []):
                methods = [class_namespace(base).get(name) for base in mro_of(type(owner))]
                for method, inherited in pairwise(it for it in methods if it is not None):
                    if type(method) is FunctionType and method.__code__ is self.code:
                        found += [(it, [[owner]]) for it, _ in _functions(inherited)]
        for owner in self.values(node.value, depth):
            for each in self._attribute(owner, name, depth):
                if type(each) is classmethod:
                    found += [(it, [[owner]]) for it, _ in _functions(each.__func__)]
                elif type(each) is FunctionType and each is class_attribute(type(owner), name):
                    found.append((each, [[owner]]))
                else:
                    found += _functions(each)
        return [it for it in found if not is_own_file(it[0].__code__.co_filename)]

    def enter(
        self,
        function: FunctionType,
        arguments: Sequence[list[Any]],
        keywords: Mapping[str, list[Any]] | None = None,
    ) -> "Scope":
        return function_scope(self.sources, function, arguments, keywords)

    def nested(self) -> Iterator["Scope"]:
        """The functions that a function defines, which need not exist between its calls."""
        for code in self.code.co_consts if self.code.co_name != "<module>" else ():
            if type(code) is CodeType and (code.co_name[0] != "<" or code.co_name == "<lambda>"):
                yield Scope(self.sources, code, self.globals, {}, enclosing=self)


def function_scope(
    sources: Sources,
    function: FunctionType,
    arguments: Sequence[list[Any]] = (),
    keywords: Mapping[str, list[Any]] | None = None,
) -> Scope:
    code = function.__code__
    variables = {name: [value] for name, value in function_variables(function).items()}
    variables.update(zip(code.co_varnames[: code.co_argcount], arguments, strict=False))
    variables.update(keywords or {})
    return Scope(sources, code, function.__globals__, variables)


def own_nodes(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of a body, without those of the functions and classes that it defines."""
    pending = deque(body)
    while pending:
        if not isinstance(node := pending.popleft(), _NESTED):
            yield node
            pending += ast.iter_child_nodes(node)


def assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """A statement's targets, each with the expression that it takes its value from."""
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                yield from _unpacked(target, value)
        case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
            yield target, value
        case ast.AugAssign(target, operator, value):
            yield target, ast.BinOp(target, operator, value)


def _unpacked(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    is_paired = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
    for index, part in enumerate(target.elts):
        source = value.elts[index] if is_paired else ast.Starred(value)  # type: ignore[attr-defined]
        yield from _unpacked(part, source)


def _functions(callee: Any, depth: int = 0) -> list[tuple[FunctionType, list[list[Any]]]]:
    cls = type(callee)
    if cls is FunctionType:
        return [] if is_own_file(callee.__code__.co_filename) else [(callee, [])]
    if callee is MISSING or depth > 1:
        return []
    if cls is staticmethod:
        return _functions(callee.__func__, depth + 1)
    if cls is MethodType:
        function, owner = callee.__func__, callee.__self__
    elif issubclass(cls, type):
        # The class stands for its new instance, which so far has only the class's attributes.
        function, owner = class_attribute(callee, "__init__"), callee
    else:
        name = "forward" if derives_from(cls, "torch.nn", "Module") else "__call__"
        function, owner = class_attribute(cls, name), callee
    return [(it, [[owner]]) for it, _ in _functions(function, depth + 1)]


def _items(container: Any, key: Any = MISSING) -> list[Any]:
    """The item under a key that is a constant; else the first few hundred."""
    cls = type(container)
    base: Any
    if derives_from(cls, "torch.nn", "Module"):
        if key is MISSING:
            return _items(attribute(container, "_modules")) + _items(
                attribute(container, "_parameters")
            )
        if type(key) is int:
            return _items(_items(attribute(container, "_modules")), key)
        return _items(attribute(container, "_modules"), key)
    if issubclass(cls, dict):
        if key is not MISSING:
            return [it for it in [dict.get(container, key, MISSING)] if it is not MISSING]
        base, container = type({}.values()), dict.values(container)
    elif issubclass(cls, list | tuple):
        base = list if issubclass(cls, list) else tuple
        if type(key) is int:
            return list(base.__getitem__(container, slice(key, key + 1 or None)))
    else:
        return []
    return list(islice(base.__iter__(container), _MAX_VALUES**2))
