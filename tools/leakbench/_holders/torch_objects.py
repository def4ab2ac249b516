"""Read tensors, arrays and autograd graphs, and count each buffer and node once."""

import ctypes
import mmap
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, NamedTuple

from .._base.harmless import suppress
from . import relay
from .objects import Shape
from .raw import class_attribute, class_namespace, loaded_namespace
from .snapshot import GraphSummary, Usage, rounding_of

_SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_bsr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices", "values"),
}
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


def missing_interfaces() -> str:
    """A sentence, if torch lacks a private class by which the search knows its objects.

    The loss of any other private name raises an error, which the caller reports.
    """
    classes = loaded_namespace("torch._C")
    missing = [
        name for name in ("TensorBase", "StorageBase", "_FunctionBase") if name not in classes
    ]
    if not (classes and missing):
        return ""
    return f"This torch has no torch._C.{missing[0]}, so the search misses tensors or graphs."


@contextmanager
def torch_overrides_off() -> Iterator[None]:
    """Hide the search from `__torch_function__`, `__torch_dispatch__`, modes and autograd."""
    if "no_grad" not in loaded_namespace("torch"):
        yield
        return
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


def tensor_field(tensor: Any, name: str) -> Any:
    """A tensor's attribute as torch defines it, whatever a subclass has put in its place."""
    return getattr(sys.modules["torch"]._C.TensorBase, name).__get__(tensor)


def has_own_dispatch(tensor: Any) -> bool:
    """Such a subclass, like DTensor, may run its code for a question as plain as its size."""
    cls = type(tensor)
    if cls is loaded_namespace("torch").get("Tensor"):
        return False
    return type(class_attribute(cls, "__torch_dispatch__")) in (
        classmethod,
        staticmethod,
        FunctionType,
    )


class TensorFacts(NamedTuple):
    bytes: int = 0
    node: int = 0  # the number of its `grad_fn`
    is_cpu: bool = False
    is_view: bool = False


def tensor_facts(tensor: Any) -> TensorFacts:
    """What can be read between any two lines: it runs no operator, and torch records nothing."""
    with sys.modules["torch"]._C.DisableTorchFunction(), suppress(RuntimeError):
        if not has_own_dispatch(tensor):
            is_view = tensor_field(tensor, "_is_view")()
            node = None if is_view else tensor_field(tensor, "grad_fn")
            size, is_cpu = tensor_field(tensor, "nbytes"), tensor_field(tensor, "is_cpu")
            return TensorFacts(size, 0 if node is None else node._sequence_nr(), is_cpu, is_view)
    return TensorFacts()


def grad_fn_of(tensor: Any) -> Any:
    """Return a tensor's node, or None. Call with torch's overrides off.

    Asking a view for its node may replay the operation that made it, so its base is asked.
    """
    with suppress(RuntimeError):
        base = tensor_field(tensor, "_base")
        return tensor_field(tensor if base is None else base, "grad_fn")
    return None


def node_number(tensor: Any) -> int:
    """Return a number that changes when an operator in place gives a tensor a new node, or 0."""
    node = grad_fn_of(tensor)
    return 0 if node is None else int(node._sequence_nr()) + 1


def address_range(value: Any, shape: Shape) -> tuple[int, int]:
    """Where a tensor, an array or an `mmap` has its data on the host, and its size; or zeros."""
    with suppress(RuntimeError, TypeError, ValueError, AttributeError):
        if shape is Shape.TENSOR and tensor_facts(value).is_cpu:
            # Unlike `data_ptr`, this copies no storage that is shared until it is written to.
            address = sys.modules["torch"]._C._data_address(value)
            return address, tensor_field(value, "untyped_storage")().nbytes()
        if shape is Shape.ARRAY:
            ndarray = loaded_namespace("numpy")["ndarray"]
            if ndarray.flags.__get__(value).forc:
                address, _ = ndarray.__array_interface__.__get__(value)["data"]
                return address, ndarray.nbytes.__get__(value)
        if type(value) is mmap.mmap:
            return ctypes.addressof(ctypes.c_char.from_buffer(value)), len(value)
    return 0, 0


class Buffers:
    def __init__(self, seen: dict[int, Any]) -> None:
        # Shared with the walk: torch makes a Python object for each storage that is looked at.
        self._seen = seen
        self._counted: set[int] = set()
        self._pending: list[Any] = []
        # The part of a usage's data that is not the host's, by the usage's id.
        self.device_bytes: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def count_pending(self, usage: Usage) -> None:
        """Count the operations that the lazy tensors met since the last call are waiting for."""
        if self._pending:
            text = loaded_namespace("torch_xla")["_XLAC"]._get_xla_tensors_text(self._pending)
            usage.nodes += text.count("\n  %")
            self._pending.clear()

    def count_tensor(self, tensor: Any, usage: Usage) -> None:
        # Tensors with no storage to show (functorch's wrappers, for one) add no bytes.
        with suppress(RuntimeError, TypeError, ValueError):
            if has_own_dispatch(tensor):
                # A wrapper's storage states a size, but its data is in the tensors that it wraps.
                storage = tensor_field(tensor, "untyped_storage")()
                if sys.modules["torch"]._C.StorageBase.data_ptr(storage):
                    self.count_storage(storage, usage)
                    usage.visible_bytes += sys.modules["torch"]._C.StorageBase.nbytes(storage)
                return
            layout = str(tensor_field(tensor, "layout"))
            if layout in _SPARSE_PARTS:
                for part in _SPARSE_PARTS[layout]:
                    self.count_tensor(tensor_field(tensor, part)(), usage)
            elif tensor_field(tensor, "is_xla") or layout == "torch._mkldnn":
                self._count_opaque(tensor, usage)
            else:
                self.count_storage(tensor_field(tensor, "untyped_storage")(), usage, tensor)
                usage.visible_bytes += _dense_bytes(tensor)

    def count_storage(self, storage: Any, usage: Usage, tensor: Any = None) -> None:
        base = sys.modules["torch"]._C.StorageBase
        if id(storage) in self._counted:
            return
        self._counted.add(id(storage))
        self._seen[id(storage)] = storage
        device = str(base.device.__get__(storage))
        if device == "meta" or not _has_memory(storage):
            return
        usage.storages += 1
        # Unlike data_ptr(), this does not copy a copy-on-write storage.
        address = 0 if tensor is None else sys.modules["torch"]._C._data_address(tensor)
        self._add_data(usage, base.nbytes(storage), device, address)
        if device == "cpu" and base.is_shared(storage):
            with suppress(RuntimeError):  # shared by file name, which keeps no descriptor
                base._get_shared_fd(storage)
                usage.descriptors += 1

    def _count_opaque(self, tensor: Any, usage: Usage) -> None:
        if id(tensor) in self._counted:
            return
        self._counted.add(id(tensor))
        self._seen[id(tensor)] = tensor
        if tensor_field(tensor, "is_xla"):
            # Until the next sync a lazy tensor is a recipe, and holds no buffer of its own.
            xla = loaded_namespace("torch_xla")["_XLAC"]
            if xla._check_tensor_need_materialization([tensor])[0]:
                self._pending.append(tensor)
                return
        size = _dense_bytes(tensor)
        usage.storages += 1
        self._add_data(usage, size, str(tensor_field(tensor, "device")))
        usage.visible_bytes += size

    def _add_data(self, usage: Usage, size: int, device: str, address: int = 0) -> None:
        usage.data_bytes += size
        if device == "cpu":
            usage.rounding += rounding_of(size, address)
        else:
            usage.device_bytes += size
            self.device_bytes[id(usage)][device] += size

    def count_array(self, array: Any, usage: Usage) -> list[Any]:
        """Count an array, and return what it refers to: its base, or its Python elements."""
        ndarray = loaded_namespace("numpy")["ndarray"]
        base, size = ndarray.base.__get__(array), ndarray.nbytes.__get__(array)
        usage.visible_bytes += size
        usage.object_bytes += 16 * ndarray.ndim.__get__(array)  # its shape and strides
        if base is None:
            usage.storages += 1
            self._add_data(usage, size, "cpu")
            holds_objects = ndarray.dtype.__get__(array).kind == "O"
            return list(ndarray.flat.__get__(array)) if holds_objects else []
        # The owner's data counts as this array's, so that a small view of it shows as one.
        hidden = Usage()
        if issubclass(type(base), ndarray) and id(base) not in self._seen:
            self._seen[id(base)] = base
            hidden.object_bytes = object.__sizeof__(base)
            referents = self.count_array(base, hidden)
        elif issubclass(type(base), loaded_namespace("torch._C").get("TensorBase", ())):
            hidden.tensors = int(id(base) not in self._seen)
            self._seen[id(base)] = base
            self.count_tensor(base, hidden)
            referents = []
        else:
            return [base]
        usage.object_bytes += hidden.object_bytes
        usage.data_bytes += hidden.data_bytes
        usage.rounding += hidden.rounding
        usage.storages += hidden.storages
        usage.tensors += hidden.tensors
        usage.descriptors += hidden.descriptors
        return referents


def _dense_bytes(tensor: Any) -> int:
    return int(tensor_field(tensor, "numel")() * tensor_field(tensor, "element_size")())


def _has_memory(storage: Any) -> bool:
    """False for the empty shell inside a wrapper subclass, which states a size all the same."""
    base = sys.modules["torch"]._C.StorageBase
    # Asking a copy-on-write storage for its address would copy it, and those are resizable.
    with suppress(RuntimeError):
        return bool(base.resizable(storage) or base.data_ptr(storage))
    return False


# An output of a node: where a tensor is attached to its graph.
Edge = tuple[Any, int]

_REFUSAL = suppress(RuntimeError)


def shows_saved_tensors() -> bool:
    """torch 2.9 shows one only by unpacking it, which runs the user's hooks or a checkpoint."""
    return hasattr(loaded_namespace("torch._C._autograd").get("SavedTensor"), "data")


def is_built_in_node(cls: type) -> bool:
    """Return True for torch's own nodes, which have a Python object only once asked for one."""
    return "next_functions" in class_namespace(cls)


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

    @classmethod
    def if_loaded(cls) -> "Graphs | None":
        """Return a new reader of graphs, or None in a process without torch's autograd."""
        return cls() if "_FunctionBase" in loaded_namespace("torch._C") else None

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

    def is_node(self, value: Any) -> bool:
        return self.is_custom(value) or is_built_in_node(type(value))

    def is_leaf(self, node: Any) -> bool:
        """Return True for the node that adds up a parameter's gradient."""
        return "variable" in class_namespace(type(node))

    def inputs_of(self, node: Any) -> list[Any]:
        return [each for each, _ in self._next_edges(node) if each is not None]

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
