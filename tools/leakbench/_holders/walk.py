"""Walk from roots through everything that they reach, and count each object under one path."""

import gc
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any

from . import paths
from .budget import (
    BATCH_WORK,
    MAX_ITEMS,
    MAX_VISITS,
    MAX_WORK,
    MEDIUM,
    TENSOR_WORK,
    Budget,
)
from .buffers import Buffers, has_own_dispatch, tensor_field
from .contents import Steps, add_attributes, add_entries, add_items, add_scopes, add_variables
from .extent import Extent
from .graphs import Edge, Graphs
from .layout import Layout, Shape, layout_of
from .origin import is_user_class, is_user_namespace
from .raw import class_name, class_namespace, loaded_namespace, module_namespace, refusal
from .scopes import global_variables
from .skim import Skim
from .usage import Usage

_NUMBERS = frozenset(map(id, (type(None), bool, int, float, complex)))
# Up to this length a value counts as part of its owner, and gets no path of its own.
_SMALL_UP_TO = {
    id(str): 128,
    **dict.fromkeys(map(id, (dict, OrderedDict, list, tuple, set, frozenset, deque)), 0),
}
_SCOPES = (Shape.FUNCTION, Shape.GENERATOR, Shape.FRAME, Shape.TRACEBACK)
_MAX_INSTANCES = 64
_BASE = "._base"
_TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class Walk:
    """Breadth first, so the shortest name wins. All objects at a path are handled as a batch."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.extent = Extent()
        self._work = 0
        self.most_work = MAX_WORK
        self._visits: Counter[str] = Counter()
        self.seen: dict[int, Any] = {}
        self.usage: defaultdict[str, Usage] = defaultdict(Usage)
        self.objects: defaultdict[str, list[Any]] = defaultdict(list)
        self.code: list[Any] = []  # the functions and generators that were met
        # Some instances of each of the user's classes.
        self.instances: dict[int, tuple[type, list[Any]]] = {}
        self.own_objects: list[Any] = []  # leakbench's, which the walk does not enter
        self.roles: dict[str, str] = {}
        self.graphs = Graphs() if "_FunctionBase" in loaded_namespace("torch._C") else None
        # Set once the user's own names are done.
        self.skips_definitions = False
        self.buffers = Buffers(self.seen)
        self._layouts: dict[int, Layout] = {}
        self._queue: deque[tuple[str, list[Any]]] = deque()
        self._edges: defaultdict[str, list[Edge]] = defaultdict(list)
        # The user's classes and modules that were met without a name; they become roots.
        self._implied: list[tuple[str, Any]] = []
        self._implied_ids: set[int] = set()

    def explore(self, roots: Iterable[tuple[str, list[Any]]]) -> None:
        """Count what these named groups of objects reach and no earlier root did."""
        for name, objects in roots:
            self._enqueue(paths.root(name), objects)
        while self._queue or self._implied or self._edges:
            if self._queue:
                self._expand(*self._queue.popleft())
            elif self._implied:
                self._enqueue_implied()
            else:
                self._walk_graphs()

    def estimate(self, path: str) -> Usage:
        """What a path holds, with the items that a sample has passed over."""
        usage, stride = self.usage[path], self.extent.stride(path)
        if stride == 1:
            return usage
        is_chain = self.graphs is not None and self.graphs.is_chain(path)
        return usage.for_sample(stride, is_chain=is_chain)

    def layout(self, cls: type) -> Layout:
        layout = self._layouts.get(id(cls))
        if layout is None:
            layout = self._layouts[id(cls)] = layout_of(cls)
        return layout

    def _claim(self, objects: Iterable[Any]) -> list[Any]:
        seen, fresh = self.seen, []
        for each in objects:
            if id(each) not in seen:
                seen[id(each)] = each
                fresh.append(each)
        return fresh

    @property
    def work(self) -> int:
        return self._work + len(self.seen)

    def _enqueue(self, path: str, objects: list[Any]) -> None:
        if len(objects) > MEDIUM:
            stride = self.budget.plan(path, len(objects), self.work, may_skim=False).stride(
                len(objects)
            )
            objects = self._sample(path, objects, stride)
        if fresh := self._claim(objects):
            self._queue.append((path, fresh))

    def _thin_out(self, path: str, step: str, values: list[Any]) -> tuple[list[Any], int]:
        """Skim a data set and sample what else is too many. Returns the sample and its stride."""
        inside = paths.extend(path, step)
        plan = self.budget.plan(inside, len(values), self.work, may_skim=step == paths.ITEM)
        if len(values) >= MAX_ITEMS:
            self.extent.partial.add(inside)
        if plan.skimmed:
            self.extent.plans[path] = plan.skimmed
            self._skim(path, values, Skim(plan, self.layout, self.seen))
        stride = plan.stride(len(values))
        return self._sample(inside, values[plan.skimmed :], stride), stride

    def _sample(self, path: str, values: list[Any], stride: int) -> list[Any]:
        if stride == 1:
            return values
        self.extent.strides[path] = stride
        # Neighbours stay together, since a dict's keys and values alternate.
        return list(
            chain.from_iterable(zip(values[:: 2 * stride], values[1 :: 2 * stride], strict=False))
        )

    def _skim(self, container: str, items: list[Any], skim: Skim) -> None:
        path = f"{container}{paths.SKIMMED}{paths.END}"
        is_whole = skim.run(items, self.budget.allowance)
        self.budget.spend(skim.done + skim.inner)
        self.budget.passed_over |= skim.classes
        self.extent.plans[path] = -1 if is_whole else skim.done
        if not is_whole:
            self.extent.partial.add(path)
        self.usage[container].filled += skim.filled
        self.usage[path].items += skim.inner
        for depth, objects in skim.standing_out():
            self._enqueue(path + f"{paths.ITEM}{paths.END}" * depth, objects)

    def _expand(self, path: str, objects: list[Any]) -> None:
        self._work += BATCH_WORK
        self._visits[path] += 1
        if self.work > self.most_work or self._visits[path] > MAX_VISITS:
            self.extent.left_out.add(path)
            return
        self.objects[path] += objects
        by_class = defaultdict(list)
        for each in objects:
            by_class[id(type(each))].append(each)
        if self.extent.strides and self.extent.stride(path) > 1:
            self.budget.passed_over.update(by_class)
        for batch in by_class.values():
            layout = self.layout(type(batch[0]))
            if layout.shape is Shape.NAMESPACE:
                self._expand_namespaces(path, batch)
            elif layout.is_definition and self.skips_definitions:
                self._count_shallow(path, batch, layout)
            elif layout.shape is Shape.OWN:
                self.own_objects += batch
            else:
                self._expand_batch(path, batch, layout)

    def _count_shallow(self, path: str, batch: list[Any], layout: Layout) -> Usage:
        usage = self.usage[path]
        usage.objects += len(batch)
        usage.object_bytes += sum(map(layout.size_of, batch)) + layout.header_bytes * len(batch)
        return usage

    def _expand_batch(self, path: str, batch: list[Any], layout: Layout) -> None:
        usage, shape = self._count_shallow(path, batch, layout), layout.shape
        if layout.role:
            self._note_role(path, batch, layout.role)
        for cls in layout.user_classes:
            self._imply(class_name(cls), cls)
            _, instances = self.instances.setdefault(id(cls), (cls, []))
            instances += batch[: _MAX_INSTANCES - len(instances)]

        steps: Steps = defaultdict(list)
        # Parts that get no path of their own: attribute tables, and keys that name a step.
        parts = add_attributes(steps, batch, layout)
        if layout.length_of is not None:
            usage.items += sum(map(layout.length_of, batch))
        if shape is Shape.MAPPING:
            parts += add_entries(steps, batch)
        elif shape is Shape.SEQUENCE:
            add_items(steps, batch, layout.iterator_of)
        elif shape is Shape.NATIVE:
            parts += self._open_native(steps, batch, parts, usage)
        elif shape in _SCOPES:
            add_scopes(steps, batch, shape)
            self.code += batch[:_MAX_INSTANCES]
            if shape is Shape.FUNCTION:
                self._imply_globals(batch)
        elif shape is not Shape.PLAIN:
            self._open_data(path, steps, batch, shape)
        self._follow(path, steps, parts, in_network=shape is Shape.NETWORK)

    def _follow(self, path: str, steps: Steps, parts: list[Any], *, in_network: bool) -> None:
        if parts:
            self._count_parts(path, parts)
        seen = self.seen
        # Named steps go first: the collector's list of referents repeats the attributes.
        if paths.ITEM in steps:
            steps[paths.ITEM] = steps.pop(paths.ITEM)
        for step, values in steps.items():
            values, stride = (
                self._thin_out(path, step, values) if len(values) > MEDIUM else (values, 1)
            )
            small, large, known = [], [], len(seen)
            for value in values:
                if id(value) in seen:
                    continue
                seen[id(value)] = value
                kind = id(type(value))
                if kind in _NUMBERS or (kind in _SMALL_UP_TO and len(value) <= _SMALL_UP_TO[kind]):
                    small.append(value)
                else:
                    large.append(value)
            if step == paths.ITEM:
                self.usage[path].filled += (len(seen) - known) * stride
            if small:
                self.usage[path].object_bytes += sum([it.__sizeof__() for it in small]) * stride
            if not large:
                continue
            if in_network and self.layout(type(large[0])).shape is Shape.NETWORK:
                # A layer jumps the queue, or the optimizer's lists would name its parameters.
                self._queue.appendleft((f"{path}{step}{paths.END}", large))
            else:
                self._queue.append((paths.extend(path, step), large))

    def _count_parts(self, path: str, parts: list[Any]) -> None:
        for part in self._claim(parts):
            layout = self.layout(type(part))
            self.usage[path].object_bytes += layout.size_of(part) + layout.header_bytes

    def _open_native(
        self, steps: Steps, batch: list[Any], tables: list[Any], usage: Usage
    ) -> list[Any]:
        """Treat the lists and dicts inside a C container as the container itself."""
        named = {id(value) for values in (*steps.values(), tables) for value in values}
        inner = []
        for value in gc.get_referents(*batch):
            if id(value) in named or id(value) in self.seen:
                continue
            if type(value) is list or type(value) is dict:
                inner.append(value)
                usage.items += len(value)
                add_items(steps, [value], iter if type(value) is list else _entries)
            else:
                steps[paths.ITEM].append(value)
        return inner

    def _open_data(self, path: str, steps: Steps, batch: list[Any], shape: Shape) -> None:
        usage = self.usage[path]
        # A view's base is no tensor that the user kept, and its storage is the view's.
        is_base = paths.last_step(path) == _BASE
        self._work += TENSOR_WORK * len(batch)
        for each in batch:
            if shape is Shape.TENSOR:
                if not is_base:
                    usage.tensors += 1
                    self.buffers.count_tensor(each, usage)
                self._open_tensor(path, steps, each)
            elif shape is Shape.STORAGE:
                self.buffers.count_storage(each, usage)
            elif shape is Shape.ARRAY:
                steps[paths.ITEM] += self.buffers.count_array(each, usage)
            elif shape is Shape.NODE:
                self._edges[_graph_path(path)].append((each, 0))
        self.buffers.count_pending(usage)

    def _open_tensor(self, path: str, steps: Steps, tensor: Any) -> None:
        # torch refuses to give the node of some views whose base has since been modified.
        with refusal(RuntimeError):
            # Asking a view for its node may replay the operation that made it.
            if has_own_dispatch(tensor) and tensor_field(tensor, "_is_view")():
                return
            node = tensor_field(tensor, "grad_fn")
            if node is not None:
                self._edges[_graph_path(path)].append((node, tensor_field(tensor, "output_nr")))
            if node is None or tensor_field(tensor, "retains_grad"):
                steps[".grad"].append(tensor_field(tensor, "grad"))
            if (base := tensor_field(tensor, "_base")) is not None:
                steps[_BASE].append(base)
            for name in _TENSOR_HOOKS:
                steps[f".{name}"].append(tensor_field(tensor, name))

    def _walk_graphs(self) -> None:
        graphs, pending = self.graphs, self._edges
        assert graphs is not None
        self._edges = defaultdict(list)
        tensor_class = loaded_namespace("torch._C")["TensorBase"]
        # A lone variable goes before a list, and an old tensor before those computed from it.
        for path, edges in sorted(
            pending.items(), key=lambda entry: (len(entry[1]), graphs.edge_number(*entry[1][0]))
        ):
            usage, packed = self.usage[path], []
            for node in graphs.claim(path, edges):
                usage.nodes += 1
                if graphs.is_custom(node):
                    packed.append(node)
                else:
                    self.seen[id(node)] = node
                for saved in graphs.saved_by(node):
                    if issubclass(type(saved), tensor_class):
                        self.seen[id(saved)] = saved
                        self.buffers.count_tensor(saved, usage)
                    else:
                        packed.append(saved)
            self.buffers.count_pending(usage)
            self._enqueue(path, packed)

    def _note_role(self, path: str, batch: list[Any], role: str) -> None:
        self.roles[path] = role
        if role == "threads":
            self.usage[path].threads += len(batch)
        elif role == "descriptors":
            self.usage[path].descriptors += sum(map(_is_open, batch))

    def _expand_namespaces(self, path: str, batch: list[Any]) -> None:
        """Enter the user's modules and classes. Through a library's, everything is reachable."""
        steps: Steps = defaultdict(list)
        for each in batch:
            if issubclass(type(each), ModuleType):
                if is_user_namespace(namespace := module_namespace(each)):
                    add_variables(steps, global_variables(namespace).items())
            elif is_user_class(each):
                add_variables(steps, global_variables(class_namespace(each)).items())
        self._follow(path, steps, [], in_network=False)

    def _imply(self, name: str, value: Any) -> None:
        if id(value) not in self._implied_ids:
            self._implied_ids.add(id(value))
            self._implied.append((name, value))

    def _imply_globals(self, functions: list[FunctionType]) -> None:
        for function in functions:
            namespace = function.__globals__
            if id(namespace) not in self._implied_ids:
                if is_user_namespace(namespace):
                    name = namespace.get("__name__")
                    self._imply(name if type(name) is str else "global", namespace)
                self._implied_ids.add(id(namespace))

    def _enqueue_implied(self) -> None:
        implied, self._implied = self._implied, []
        for name, value in implied:
            if issubclass(type(value), dict):
                for variable, each in global_variables(value).items():
                    self._enqueue(paths.root(f"{name}.{variable}"), [each])
            else:
                self._enqueue(paths.root(name), [value])


def _entries(mapping: dict[Any, Any]) -> Iterator[Any]:
    return chain.from_iterable(mapping.items())


def _graph_path(path: str) -> str:
    return path if paths.last_step(path) == paths.GRAPH else f"{path}{paths.GRAPH}{paths.END}"


def _is_open(file: Any) -> bool:
    file_class = loaded_namespace("_io")["FileIO"]
    if issubclass(type(file), file_class):
        return not file_class.closed.__get__(file)
    return bool(loaded_namespace("_socket")["socket"].fileno(file) >= 0)
