"""Walk from roots through everything that they reach, and count each object under one path."""

import atexit
import gc
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any

from .._base.harmless import suppress
from . import paths
from .objects import (
    Layout,
    Layouts,
    Shape,
    Steps,
    add_attributes,
    add_entries,
    add_items,
    add_scopes,
    add_variables,
    attribute_tables,
)
from .raw import (
    class_name,
    class_namespace,
    is_user_class,
    is_user_namespace,
    loaded_namespace,
    module_namespace,
)
from .roots import global_variables
from .snapshot import (
    LARGE_CLASS,
    MEDIUM,
    MOST_WORK,
    PATH_WORK,
    TENSOR_WORK,
    SearchPlan,
    Snapshot,
    Usage,
    as_row,
    rounding_of,
    sample,
    stride_at,
)
from .torch_objects import TENSOR_HOOKS, Buffers, Edge, Graphs, has_own_dispatch, tensor_field

_NUMBERS = frozenset(map(id, (type(None), bool, int, float, complex)))
# Up to this length a value counts as part of its owner, and gets no path of its own.
_SMALL_UP_TO = {
    id(str): 128,
    **dict.fromkeys(map(id, (dict, OrderedDict, list, tuple, set, frozenset, deque)), 0),
}
_SCOPES = (Shape.FUNCTION, Shape.GENERATOR, Shape.FRAME, Shape.TRACEBACK)
_MOST_LAYERS_FIRST = 2000
_FEW = 16  # fewer objects than this in a sample are shared by its items
_BASE = "._base"


class Walk:
    """Breadth first, so the shortest name wins. All objects at a path are handled as a batch."""

    def __init__(self, plan: SearchPlan, candidates: list[Any]) -> None:
        """`candidates` are the objects to count by class if no root reaches them."""
        self.plan, self.candidates, self.layouts = plan, candidates, Layouts()
        self.seen: dict[int, Any] = {}
        self.usage: defaultdict[str, Usage] = defaultdict(Usage)
        self.objects: defaultdict[str, list[Any]] = defaultdict(list)
        self.own_objects: list[Any] = []  # leakbench's, which the walk does not enter
        self.instances: Counter[str] = Counter()  # of the classes that are counted by type
        self.strides: dict[str, float] = {}
        self.buffers = Buffers(self.seen)
        self.skips_definitions = False  # set once the user's own names are done
        self._graphs = Graphs.if_loaded()
        self._roles: dict[str, str] = {}
        self._work = self._layers = 0
        self._visits: Counter[str] = Counter()
        self._queue: deque[tuple[str, list[Any]]] = deque()
        self._edges: defaultdict[str, list[Edge]] = defaultdict(list)
        # The user's classes and modules that were met without a name; they become roots.
        self._implied: list[tuple[str, Any]] = []
        self._implied_ids: set[int] = set()

    def allow_more_work(self) -> None:
        self._work = -len(self.seen)

    def explore_names(self, roots: Mapping[str, object]) -> None:
        self.allow_more_work()
        self.seen[id(roots)] = roots
        self.explore((name, [value]) for name, value in roots.items())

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

    def snapshot(self) -> Snapshot:
        graphs = self._graphs
        return Snapshot(
            rows={path: as_row(self.estimate(path)) for path in self.usage},
            roots={path for path in self.objects if not paths.parent(path)},
            roles=self._roles,
            graphs=graphs.summaries() if graphs else {},
            inner_edges=graphs.inner_edges if graphs else (),
            exit_callbacks=count_exit_callbacks(),
            instances=dict(self.instances),
            strides=self.strides,
            left_out=list(self.plan.left_out),
        )

    def estimate(self, path: str) -> Usage:
        """What a path holds, with the items that a sample has passed over."""
        usage, stride = self.usage[path], stride_at(self.strides, path)
        if stride == 1 or max(usage.objects, usage.nodes) < _FEW:
            return usage
        if self._graphs and self._graphs.is_chain(path):  # the sample has reached all of it
            return usage
        whole = Usage(*(round(stride * count) for count in as_row(usage)))
        if usage.storages < 0.9 * usage.objects:  # views, so the sample has met most storages
            whole.data_bytes = max(usage.data_bytes, min(whole.visible_bytes, whole.data_bytes))
        return whole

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
        objects, _ = self._sample(path, objects, LARGE_CLASS)
        if fresh := self._claim(objects):
            self._queue.append((path, fresh))

    def _sample(
        self, path: str, values: list[Any], most: int, unlisted: int = 0
    ) -> tuple[list[Any], float]:
        """Return a sample, and how many objects each of its members stands for.

        It also stands for `unlisted` objects, which were too many to list.
        """
        chosen, stride = sample(values, most, path)
        stride *= 1 + unlisted / len(values) if values else 1
        if stride > 1:
            self.strides[path] = stride
        return chosen, stride

    def _groups(
        self, path: str, steps: Steps, entries: int
    ) -> Iterator[tuple[str, list[Any], float]]:
        """Each step with its objects, or with a sample of them and its stride."""
        # Named steps go first: the collector's list of referents repeats the attributes.
        for step in sorted(steps, key=paths.ITEM.__eq__):
            values = steps[step]
            if len(values) <= MEDIUM:
                yield step, values, 1
                continue
            length = len(values) if step == paths.ITEM and len(self.objects[path]) == 1 else 0
            most, first = self.plan.group(paths.extend(path, step), length, self.work)
            unlisted = max(entries - len(values), 0) if len(values) == self.plan.most_items else 0
            added = values[first:]
            del values[first:]
            for part, group, more in ((paths.FIRST_ITEM, values, 0), (step, added, unlisted)):
                yield part, *self._sample(paths.extend(path, part), group, most, more)

    def _expand(self, path: str, objects: list[Any]) -> None:
        self._work += PATH_WORK
        # A later snapshot stops where the first did, unless it would cost twice as much.
        if self.work > MOST_WORK * (1 if self.plan.is_first else 2):
            self.plan.left_out.setdefault(path, self._visits[path])
        # A linked structure comes back to one path for each link.
        self._visits[path] += 1
        if self._visits[path] > self.plan.left_out.get(path, self._visits[path]):
            return
        self.objects[path] += objects
        by_class = defaultdict(list)
        for each in objects:
            by_class[id(type(each))].append(each)
        if stride_at(self.strides, path) > 1 and not path.startswith(paths.UNROOTED_PREFIX):
            self.plan.passed_over.update(by_class)
        for batch in by_class.values():
            layout = self.layouts.of(batch[0])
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
        usage.others += 0 if layout.is_plain_data else len(batch)
        usage.opaque += len(batch) if layout.is_opaque else 0
        sizes = list(map(layout.size_of, batch))
        usage.object_bytes += sum(sizes) + layout.header_bytes * len(batch)
        if layout.shape is Shape.PLAIN and rounding_of(max(sizes)):
            usage.rounding += sum(map(rounding_of, sizes))
        return usage

    def _expand_batch(self, path: str, batch: list[Any], layout: Layout) -> None:
        usage, shape = self._count_shallow(path, batch, layout), layout.shape
        if layout.role:
            self._note_role(path, batch, layout.role)
        for cls in layout.user_classes:
            self._imply(class_name(cls), cls)

        steps: Steps = defaultdict(list)
        # Parts that get no path of their own: attribute tables, and keys that name a step.
        parts = add_attributes(steps, batch, layout)
        entries = sum(map(layout.length_of, batch)) if layout.length_of else 0
        usage.items += entries
        if shape is Shape.NETWORK:  # its layers have names, and yet it is a container
            tables = [table for each in batch for table in attribute_tables(each, layout)[1:]]
            usage.items += sum(map(dict.__len__, tables))
        if shape is Shape.MAPPING:
            parts += add_entries(steps, batch, self.plan.most_items)
            entries *= 2  # keys and values
        elif shape is Shape.SEQUENCE:
            add_items(steps, batch, layout.iterator_of, self.plan.most_items)
        elif shape is Shape.NATIVE:
            parts += self._open_native(steps, batch, parts, usage)
        elif shape in _SCOPES:
            add_scopes(steps, batch, shape)
            if shape is Shape.FUNCTION:
                self._imply_globals(batch)
        elif shape is not Shape.PLAIN:
            self._open_data(path, steps, batch, shape)
        self._follow(path, steps, parts, entries, in_network=shape is Shape.NETWORK)

    def _follow(
        self, path: str, steps: Steps, parts: list[Any], entries: int, *, in_network: bool
    ) -> None:
        self._count_parts(path, parts)
        seen = self.seen
        for step, values, stride in self._groups(path, steps, entries):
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
            if step in (paths.ITEM, paths.FIRST_ITEM):
                self.usage[path].filled += round((len(seen) - known) * stride)
            if stride > 1:  # an estimate must have a path of its own
                large += small
            elif small:
                self.usage[path].object_bytes += sum([value.__sizeof__() for value in small])
                self.usage[path].others += sum([type(value) is str for value in small])
            if not large:
                continue
            is_layer = in_network and self.layouts.of(large[0]).shape is Shape.NETWORK
            if is_layer and self._layers < _MOST_LAYERS_FIRST:
                # A layer jumps the queue, or the optimizer's lists would name its parameters.
                self._layers += len(large)
                self._queue.appendleft((f"{path}{step}{paths.END}", large))
            else:
                self._queue.append((paths.extend(path, step), large))

    def _count_parts(self, path: str, parts: list[Any]) -> None:
        for part in self._claim(parts):
            layout = self.layouts.of(part)
            if type(part) is not dict or part:  # an empty one is there only because we asked for it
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
                iterator_of: Any = iter if type(value) is list else _entries
                add_items(steps, [value], iterator_of, self.plan.most_items)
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
        with suppress(RuntimeError):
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
            for name in TENSOR_HOOKS:
                steps[f".{name}"].append(tensor_field(tensor, name))

    def _walk_graphs(self) -> None:
        graphs, pending = self._graphs, self._edges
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
        self._roles[path] = role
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
                self._roles[path] = "class"
        self._follow(path, steps, [], 0, in_network=False)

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


def count_exit_callbacks() -> int:
    """`atexit` keeps its callbacks where Python cannot reach them, and shows only their number."""
    return int(getattr(atexit, "_ncallbacks", int)())


def _entries(mapping: dict[Any, Any]) -> Iterator[Any]:
    return chain.from_iterable(mapping.items())


def _graph_path(path: str) -> str:
    return path if paths.last_step(path) == paths.GRAPH else f"{path}{paths.GRAPH}{paths.END}"


def _is_open(file: Any) -> bool:
    file_class = loaded_namespace("_io")["FileIO"]
    if issubclass(type(file), file_class):
        return not file_class.closed.__get__(file)
    return bool(loaded_namespace("_socket")["socket"].fileno(file) >= 0)
