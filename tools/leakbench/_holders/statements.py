"""Find the statements that add to a pile, by what their targets are and not by their names."""

import ast
import atexit
import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from . import paths
from .entries import Entries, repeated_nodes
from .holder import SourceLine
from .origin import is_user_file
from .paths import UNROOTED_PREFIX
from .piles import Pile
from .resolve import Scope, assignments
from .source import is_in
from .walk import Walk

ADDS_ONE = frozenset(("append", "appendleft", "add", "insert", "setdefault", "put", "put_nowait"))
_ADDS = ADDS_ONE | {"extend", "extendleft", "update", "write", "__setitem__"}
_ADDS_TO_ARGUMENT = frozenset(("heappush", "insort", "setattr", "next"))
_CONTAINERS = (list, dict, set, deque)
# How far calls are followed, and how many functions are read for one pile.
_MAX_CALLS = 5
_MAX_SCOPES = 96


@dataclass(frozen=True)
class Site:
    """A statement that adds to a pile, or a call on the way there."""

    scope: Scope
    node: ast.AST
    caller: "Site | None" = None

    @property
    def line(self) -> SourceLine:
        return self.scope.sources.line(self.scope.code, getattr(self.node, "lineno", 0))

    @property
    def users(self) -> "Site | None":
        """The nearest place on the way that is in the user's code."""
        if is_user_file(self.scope.code.co_filename):
            return self
        return self.caller.users if self.caller else None


def kept_at(sites: list[Site]) -> tuple[SourceLine, ...]:
    """The one statement, then the user's one call if it is a library's. Else nothing."""
    calls = [site.users for site in sites if site.users]
    if len(calls) < len(sites) or len({it.line for it in calls}) != 1:
        return ()
    if not all(is_in(it.node, it.scope.code) for it in calls):
        return ()
    statements = {it.line for it in sites if is_in(it.node, it.scope.code)} - {calls[0].line}
    return (*statements, calls[0].line) if len(statements) == 1 else (calls[0].line,)


class Target:
    """The live objects at a pile, and on the way from its root."""

    def __init__(self, walk: Walk, pile: Pile) -> None:
        self._pile, path = pile, pile.owner
        self.objects = walk.objects.get(path, [])
        self.ids = set(map(id, self.objects))
        self.owner_ids = set(map(id, walk.objects.get(paths.parent(path), [])))
        self._steps = paths.steps(path)
        self._on_the_way = {id(it) for at in paths.lineage(path) for it in walk.objects.get(at, [])}
        # A tensor in a tuple or a dict is replaced along with it: `state = lstm(x, state)`.
        self._replaced, self._variable = set(self.ids), path
        while pile.items <= 0 and paths.last_step(self._variable).startswith("["):
            self._variable = paths.parent(self._variable)
            self._replaced.update(map(id, walk.objects.get(self._variable, [])))
        step = paths.last_step(path)
        namesakes = (it for it in walk.objects if it.endswith(f"{paths.END}{step}{paths.END}"))
        self._is_only_such_attribute = step[:1] == "." and list(namesakes) == [path]
        # Functions written in C, whose call is all that can be seen.
        self._keepers = set()
        if path.startswith(UNROOTED_PREFIX):
            self._keepers = {id(atexit.register)} if pile.is_atexit else set()
            self.ids = self._replaced = set()
        elif step.endswith("__warningregistry__"):
            self._keepers = {id(warnings.warn)}
        elif walk.roles.get(path) == "cache":
            self._keepers = self.ids

    def sites(self, entries: Entries) -> list[Site]:
        if not (self.ids or self._keepers):
            return []
        users = sorted(entries.users, key=lambda it: not self._is_near(it))[: _MAX_SCOPES // 2]
        return self._search([(it, None) for it in users]) or self._search(
            [
                (scope, Site(user, ast.Pass(lineno=user.line or 0, col_offset=0)))
                for scope, user in entries.libraries
                if self._is_near(scope)
            ]
        )

    def _search(self, starts: list[tuple[Scope, Site | None]]) -> list[Site]:
        found: list[Site] = []
        pending = deque((scope, caller, 0) for scope, caller in starts)
        visited: set[object] = set()
        while pending and len(visited) < _MAX_SCOPES:
            scope, caller, depth = pending.popleft()
            near = frozenset(self._near_variables(scope))
            is_users = is_user_file(scope.code.co_filename)
            # A library's function is read once for each of the user's calls that lead to it.
            origin = None if is_users or caller is None else id(caller.users)
            if (key := (scope.code, near, origin)) in visited:
                continue
            visited.add(key)
            for node in repeated_nodes(scope):
                site = Site(scope, node, caller)
                if self._adds(scope, node):
                    found.append(site)
                elif depth < _MAX_CALLS:
                    callees = filter(self._is_near, scope.callees(node))
                    pending += [(callee, site, depth + 1) for callee in callees]
            if is_users:
                pending += [(inner, caller, depth + 1) for inner in scope.nested()]
        # In code left unread there may be another statement. The user's own was read first.
        return [it for it in found if it.users is it] if pending else found

    def _near_variables(self, scope: Scope) -> Iterator[str]:
        for name, values in scope.variables.items():
            if not self._on_the_way.isdisjoint(map(id, values)):
                yield name

    def _is_near(self, scope: Scope) -> bool:
        """Whether the code has a way to the pile that is worth reading it for."""
        names = scope.code.co_names
        if any(self._near_variables(scope)):
            return True
        if any(id(scope.globals[it]) in self._on_the_way for it in names if it in scope.globals):
            return True
        module = scope.globals.get("__name__")
        if type(module) is str and self._steps[0].startswith(f"{module}."):
            return True
        is_users = is_user_file(scope.code.co_filename)
        return is_users and not {*".".join(self._steps).split(".")}.isdisjoint(names)

    def is_it(self, scope: Scope, node: ast.AST) -> bool:
        if not self.ids.isdisjoint(map(id, scope.values(node))):
            return True
        # `module.inputs` in a hook: whichever module is passed, no other has such an attribute.
        return (
            self._is_only_such_attribute
            and bool(self.ids)
            and isinstance(node, ast.Attribute)
            and f".{node.attr}" == self._steps[-1]
            and is_user_file(scope.code.co_filename)
            and isinstance(node.value, ast.Name)
            and node.value.id in scope.code.co_varnames[: scope.code.co_argcount]
            and node.value.id not in ("self", *scope.variables)
        )

    def _adds(self, scope: Scope, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return self._call_adds(scope, node)
        return any(self._store_adds(scope, *pair) for pair in assignments(node))

    def _call_adds(self, scope: Scope, call: ast.Call) -> bool:
        function = call.func
        if self._keepers:
            return not self._keepers.isdisjoint(map(id, scope.values(function)))
        name = getattr(function, "attr", "") or getattr(function, "id", "")
        if name in _ADDS_TO_ARGUMENT and call.args:
            return self.is_it(scope, call.args[0])
        if not isinstance(function, ast.Attribute) or not (call.args or call.keywords):
            return False
        if self._pile.gain.nodes > 0 and self._pile.items <= 0:
            return name.endswith("_") and self.is_it(scope, function.value)
        return name in _ADDS and self._pile.items > 0 and self.is_it(scope, function.value)

    def _store_adds(self, scope: Scope, target: ast.expr, value: ast.expr) -> bool:
        pile = self._pile
        is_list = bool(self.objects) and issubclass(type(self.objects[0]), list | deque)
        if isinstance(target, ast.Subscript) and self.is_it(scope, target.value):
            is_none = isinstance(value, ast.Constant) and value.value is None
            return pile.items <= 0 and not is_none if is_list else pile.items > 0 or not is_none
        is_in_place = isinstance(value, ast.BinOp) and value.left is target
        if not self._is_replaced(scope, target, is_in_place):
            return False
        match value:
            case ast.BinOp(_, ast.Div()) | ast.Call(ast.Attribute(_, "detach")) | ast.Subscript():
                return False
            case ast.BinOp() | ast.List() | ast.Tuple() | ast.Dict() | ast.Set():
                pass
            case _ if pile.items > 0:  # a filtered or a sorted copy
                return False
        return _depends_on(scope, value, ast.unparse(target))

    def _is_replaced(self, scope: Scope, target: ast.expr, is_in_place: bool) -> bool:
        is_same = not self._replaced.isdisjoint(map(id, scope.values(target)))
        if not isinstance(target, ast.Name):
            return is_same
        name, code = target.id, scope.code
        if is_same and is_in_place and is_user_file(code.co_filename):
            return True
        # Assigning to an argument, or to another name for the same value, keeps nothing.
        if scope.line is None and name in (*code.co_varnames, *code.co_cellvars):
            return False
        variable = paths.display(self._variable)
        if scope.in_other_thread and not is_same:  # it has run on since the walk
            return variable in (
                name,
                f"{code.co_name}:{name}",
                f"<thread in {code.co_name}>.{name}",
            )
        return is_same and variable.replace(":", ".").rpartition(".")[2] == name


def _depends_on(scope: Scope, value: ast.expr, target: str) -> bool:
    """Whether a value is computed from a target's last value, through any other variables."""
    pending, met = [value], set()
    while pending:
        for node in ast.walk(pending.pop()):
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
                if (text := ast.unparse(node)) == target:
                    return True
                if text not in met:
                    met.add(text)
                    pending += scope.assigned.get(text, ())
    return False
