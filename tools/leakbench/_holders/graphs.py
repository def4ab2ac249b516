"""Walk autograd graphs: their nodes, how deep they are, and the tensors that they have saved."""

import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .._base.interrupts import suppress
from . import relay
from .raw import class_namespace, loaded_namespace
from .snapshot import GraphSummary

# An output of a node: where a tensor is attached to its graph.
Edge = tuple[Any, int]

_REFUSAL = suppress(RuntimeError)


def shows_saved_tensors() -> bool:
    """torch 2.9 shows one only by unpacking it, which runs the user's hooks or a checkpoint."""
    return hasattr(loaded_namespace("torch._C._autograd").get("SavedTensor"), "data")


class Graphs:
    def __init__(self) -> None:
        self._node_class = sys.modules["torch"]._C._FunctionBase
        self._nodes: list[Any] = []  # kept, so that no id is used twice
        self._depth: dict[int, int] = {}
        self._owner: dict[int, str] = {}
        self._joined: dict[str, str] = {}
        self._tips: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._saved_names: dict[int, list[str]] = {}
        self.inner_edges = array("q")

    def claim(self, path: str, edges: list[Edge]) -> list[Any]:
        """The nodes behind these edges that no earlier path has reached."""
        start = len(self._nodes)
        for node, output in edges:
            self._descend(path, node)
            self._tips[path].append((self._depth[id(node)], self.edge_number(node, output)))
        return self._nodes[start:]

    def _descend(self, path: str, top: Any) -> None:
        # A loop, not recursion: a chain is as deep as the run is long.
        depth = self._depth
        stack: list[tuple[Any, list[Any] | None]] = [(top, None)]
        while stack:
            node, inputs = stack.pop()
            key = id(node)
            if inputs is not None:
                depth[key] = 1 + max([depth[id(each)] for each in inputs], default=0)
                if depth[key] > relay.STRETCH:
                    self._add_relay(node, inputs)
            elif key not in depth:
                depth[key], self._owner[key] = 0, path
                self._nodes.append(node)
                edges = [edge for edge in self._next_edges(node) if edge[0] is not None]
                self.inner_edges.extend([self.edge_number(*edge) for edge in edges])
                stack.append((node, [each for each, _ in edges]))
                stack.extend([(each, None) for each, _ in edges])
            # Two graphs that only share a parameter (depth 1) are still two graphs.
            elif depth[key] > 1 and self._owner[key] != path:
                self._joined[self._group(path)] = self._group(self._owner[key])

    def _add_relay(self, node: Any, inputs: list[Any]) -> None:
        stretch = self._depth[id(node)] // relay.STRETCH
        below = [each for each in inputs if 0 < self._depth[id(each)] // relay.STRETCH < stretch]
        if below:
            self._field(node, "metadata").setdefault(relay.METADATA_KEY, relay.Relay(below))

    def _group(self, path: str) -> str:
        while self._joined.get(path, path) != path:
            path = self._joined[path]
        return path

    def is_custom(self, node: Any) -> bool:
        return issubclass(type(node), self._node_class)

    def _field(self, node: Any, name: str) -> Any:
        if self.is_custom(node):
            return getattr(self._node_class, name).__get__(node)
        return getattr(node, name)

    def _next_edges(self, node: Any) -> tuple[Edge, ...]:
        with _REFUSAL:  # by a `ctx` that has outlived its node
            return tuple(self._field(node, "next_functions"))
        return ()

    def edge_number(self, node: Any, output: int) -> int:
        with _REFUSAL:
            # A parameter's node has the largest unsigned number, which an array cannot hold.
            return int(self._field(node, "_sequence_nr")() % 2**46 << 16 | output % 2**16)
        return -1

    def saved_by(self, node: Any) -> Iterator[Any]:
        """What a node keeps for the backward pass: tensors, or what a pack hook made of them."""
        cls = type(node)
        if id(cls) not in self._saved_names:
            self._saved_names[id(cls)] = [
                name
                for name in class_namespace(self._node_class if self.is_custom(node) else cls)
                if name == "variable" or name.startswith("_raw_saved_")
            ]
        for name in self._saved_names[id(cls)]:
            with _REFUSAL:  # freed by backward()
                found = self._field(node, name)
                if name == "variable":
                    yield found
                    continue
                for saved in found if type(found) is tuple else (found,):
                    if (data := getattr(saved, "data", None)) is not None:
                        yield data

    def is_chain(self, path: str) -> bool:
        """Whether the tensors at a path lie one behind the other."""
        tips = self._tips.get(path, [(0, 0)])
        return max(tips)[0] >= len(tips)

    def summaries(self) -> dict[str, GraphSummary]:
        return {
            path: GraphSummary(max(tips)[0], max(edge for _, edge in tips), self._group(path))
            for path, tips in self._tips.items()
        }
