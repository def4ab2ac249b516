"""Find the reference cycles among objects, including those that run through an autograd graph."""

import gc
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from .._base.harmless import suppress
from .objects import Layouts, Shape, attribute_tables
from .roots import function_variables
from .torch_objects import TENSOR_HOOKS, Graphs, grad_fn_of, tensor_field

Edges = dict[int, list[int]]  # by id, the ids of what an object refers to


class References:
    """What an object keeps alive. It stops at modules and classes, which reach everything."""

    def __init__(self) -> None:
        self.layouts = Layouts()
        self._graphs = Graphs.if_loaded()

    def of(self, value: Any) -> list[Any]:
        layout = self.layouts.of(value)
        graphs = self._graphs
        if layout.shape in (Shape.NAMESPACE, Shape.OWN, Shape.FRAME) or layout.is_definition:
            return []
        if layout.shape is Shape.FUNCTION:
            return list(function_variables(value).values())
        if layout.shape is Shape.TENSOR:
            return [*_kept_by_tensor(value), *attribute_tables(value, layout)]
        if graphs and graphs.is_node(value):
            tables = attribute_tables(value, layout)
            return [*graphs.inputs_of(value), *graphs.saved_by(value), *tables]
        return gc.get_referents(value)


def _kept_by_tensor(tensor: Any) -> list[Any]:
    kept = [grad_fn_of(tensor)]
    with suppress(RuntimeError):
        kept += [tensor_field(tensor, name) for name in ("_base", *TENSOR_HOOKS)]
        if tensor_field(tensor, "is_leaf"):
            kept.append(tensor_field(tensor, "grad"))
    return [each for each in kept if each is not None]


def reachable(
    starts: Iterable[Any], references: Callable[[Any], list[Any]], most: int
) -> tuple[dict[int, Any], Edges]:
    """Return, by id, about `most` of the nearest objects, and the references among them."""
    objects = {id(each): each for each in starts}
    edges: Edges = {}
    pending = deque(objects.values())
    while pending and len(objects) < most:
        value = pending.popleft()
        referents = references(value)
        edges[id(value)] = list(map(id, referents))
        for each in referents:
            if id(each) not in objects:
                objects[id(each)] = each
                pending.append(each)
    return objects, edges


def cycles_in(edges: Edges) -> list[list[int]]:
    """Return the groups of objects that all reach each other. One comes before any that it reaches.

    This is Kosaraju's algorithm, in loops: a chain may be longer than the stack allows.
    """
    finished: list[int] = []
    met: set[int] = set()
    for start in edges:
        stack = [] if start in met else [(start, iter(edges[start]))]
        met.add(start)
        while stack:
            key, targets = stack[-1]
            target = next((each for each in targets if each in edges and each not in met), None)
            if target is None:
                finished.append(stack.pop()[0])
            else:
                met.add(target)
                stack.append((target, iter(edges[target])))
    sources: Edges = {key: [] for key in edges}
    for key, referents in edges.items():
        for each in filter(sources.__contains__, referents):
            sources[each].append(key)
    groups = []
    for start in reversed(finished):
        group = [start] if start in met else []
        met.discard(start)
        for key in group:
            for each in sources[key]:
                if each in met:
                    met.remove(each)
                    group.append(each)
        if len(group) > 1 or (group and start in edges[start]):
            groups.append(group)
    return groups


def shortest_cycle(start: int, edges: Edges) -> list[int]:
    """Return the objects on the shortest way from `start` back to it, with `start` first."""
    before: dict[int, int] = {}
    pending = deque([start])
    while start not in before:
        key = pending.popleft()
        for each in edges.get(key, ()):
            if each not in before:
                before[each] = key
                pending.append(each)
    way = [before[start]]
    while way[-1] != start:
        way.append(before[way[-1]])
    return way[::-1]
