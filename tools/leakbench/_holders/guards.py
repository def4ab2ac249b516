"""Read the capacity that code gives a plain list or dict.

A number counts only where the code compares it with the container's length and then, when the
container is full, takes something out or puts nothing in. `if len(memory) < batch_size: return`
in a method that trains is no capacity.
"""

import ast
from collections.abc import Iterator, Sequence

from .resolve import Scope, assignments, own_nodes
from .statements import ADDS_ONE, Site, Target

_REMOVES = frozenset(("pop", "popleft", "popitem", "remove", "discard", "clear"))
_MIRRORED = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}


def guarded_capacity(target: Target, sites: list[Site], length: int) -> int | None:
    """The capacity that every statement which adds to the container keeps to."""
    capacities = [next(_capacities(target, site, sites, length), None) for site in sites]
    if not capacities or None in capacities:
        return None
    capacity = max(filter(None, capacities))
    # A limit that the length has just reached may be a counter that moves on with it.
    return capacity if length + 1 < capacity else None


def _capacities(target: Target, site: Site, sites: list[Site], length: int) -> Iterator[int]:
    rivals = {it.line for it in sites if it.scope.code is site.scope.code}
    match site.node:
        case ast.Call(ast.Attribute(_, name)):
            adds_one = name in ADDS_ONE and len(rivals) == 1
        case _:
            adds_one = not isinstance(site.node, ast.AugAssign)
    # The check is beside the statement, in a method that is called there, or in the caller.
    places: list[tuple[Scope, ast.AST | None]] = [(site.scope, site.node)]
    if site.caller:
        places.append((site.caller.scope, site.caller.node))
    for scope, _ in places[:]:
        places += [(it, None) for it in _helpers(target, scope, scope.nodes)]
    for scope, adding in places:
        for node in scope.nodes:
            if isinstance(node, ast.If | ast.While):
                yield from _compared(target, scope, node, adding, adds_one, length)
            yield from _sliced(target, scope, node)


def _compared(
    target: Target,
    scope: Scope,
    branch: ast.If | ast.While,
    adding: ast.AST | None,
    adds_one: bool,
    length: int,
) -> Iterator[int]:
    tests = branch.test.values if isinstance(branch.test, ast.BoolOp) else [branch.test]
    if any(it is None or it is False for test in tests for it in scope.values(test)):
        return  # switched off
    for test in tests:
        if not isinstance(test, ast.Compare) or len(test.ops) != 1:
            continue
        left, operator, right = test.left, type(test.ops[0]), test.comparators[0]
        for size, sense, limit in (
            (left, operator, right),
            (right, _MIRRORED.get(operator, operator), left),
        ):
            if not _is_length(target, scope, size, length) or not (number := _limit(scope, limit)):
                continue
            if sense in (ast.Gt, ast.GtE, ast.Eq):
                full, roomy = branch.body, branch.orelse
            else:
                full, roomy = branch.orelse, branch.body
            leaves = bool(full) and isinstance(full[-1], ast.Return | ast.Continue | ast.Raise)
            is_skipped = leaves and getattr(adding, "lineno", 0) > (branch.end_lineno or 0)
            keeps_up = adds_one or isinstance(branch, ast.While)
            if (
                adding in list(own_nodes(roomy))
                or is_skipped
                or _removes(target, scope, full, keeps_up)
            ):
                yield number


def _sliced(target: Target, scope: Scope, node: ast.AST) -> Iterator[int]:
    """`log = log[-limit:]` and `del log[:-limit]`."""
    match node:
        case ast.Assign(
            [name], ast.Subscript(kept, ast.Slice(ast.UnaryOp(ast.USub(), limit), None))
        ) if ast.unparse(name).removesuffix("[:]") == ast.unparse(kept):
            pass
        case ast.Delete([ast.Subscript(kept, ast.Slice(None, ast.UnaryOp(ast.USub(), limit)))]):
            pass
        case _:
            return
    # Under a condition it may never run; `_compared` judges those on the length.
    conditions = [it for it in scope.nodes if isinstance(it, ast.If)]
    is_conditional = node in own_nodes(conditions)
    if not is_conditional and target.is_it(scope, kept) and (number := _limit(scope, limit)):
        yield number


def _is_length(target: Target, scope: Scope, node: ast.expr, length: int) -> bool:
    match node:
        case ast.Call(ast.Name("len"), [container]):
            return _is_or_owns(target, scope, container)
        case ast.BinOp(left, ast.Add()):
            return _is_length(target, scope, left, length)
        case ast.Attribute(owner):  # a count that the owner keeps
            counts = [it for it in scope.values(node) if type(it) is int]
            return counts == [length] and _is_or_owns(target, scope, owner)
    return False


def _limit(scope: Scope, node: ast.expr) -> int | None:
    text = ast.unparse(node)
    for value in scope.assigned.get(text, ()):
        if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Mod):
            # The position in a ring: `self.next = (self.next + 1) % self.size`.
            return _limit(scope, value.right) if ast.unparse(value.right) != text else None
        if any(ast.unparse(it) == text for it in ast.walk(value) if isinstance(it, type(node))):
            return None
    values = [] if text in scope.looped else scope.values(node)
    if values and all(type(it) is int and it > 0 for it in values):
        return int(max(values))
    return None


def _is_or_owns(target: Target, scope: Scope, node: ast.expr) -> bool:
    return target.is_it(scope, node) or not target.owner_ids.isdisjoint(map(id, scope.values(node)))


def _removes(
    target: Target, scope: Scope, body: Sequence[ast.AST], one_is_enough: bool, depth: int = 0
) -> bool:
    nodes = list(own_nodes(body))
    for node in nodes:
        match node:
            case ast.Call(ast.Attribute(container, name)) if name in _REMOVES:
                if (one_is_enough or name == "clear") and target.is_it(scope, container):
                    return True
            case ast.Subscript(container, key, ast.Del()):
                if (one_is_enough or isinstance(key, ast.Slice)) and target.is_it(scope, container):
                    return True
        for container, value in assignments(node):
            is_shorter = isinstance(value, ast.Subscript) or ast.unparse(value) in ("[]", "{}")
            if is_shorter and target.is_it(scope, container):
                return True
    return depth < 3 and any(
        _removes(target, it, it.sources.body(it.code), one_is_enough, depth + 1)
        for it in _helpers(target, scope, nodes)
    )


def _helpers(target: Target, scope: Scope, nodes: list[ast.AST]) -> Iterator[Scope]:
    """The methods of the container or of its owner that these nodes call."""
    for node in nodes:
        for callee in scope.callees(node):
            if not (target.ids | target.owner_ids).isdisjoint(
                map(id, callee.variables.get("self", ()))
            ):
                yield callee
