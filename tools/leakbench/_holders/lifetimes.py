"""Follow the objects of a traced step from the line that made them to the line that frees them.

A meter alone cannot tell a line that loses memory from one whose result is freed later.
"""

import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, Generic, TypeVar

from .._base.harmless import suppress
from .._base.unpatched import thread
from .moments import is_recording
from .objects import HAS_PARTS, Layouts, Shape
from .raw import loaded_namespace
from .roots import local_variables
from .snapshot import Usage, rounding_of
from .torch_objects import Buffers, Graphs, grad_fn_of, tensor_field, torch_overrides_off

Maker = TypeVar("Maker", bound=Hashable)

# The collector does not list these, so no census finds them. Nor does freeing one run any code.
_UNTRACKED = frozenset(map(id, (str, bytes, bytearray, int, float)))
_LEVELS = 3  # of containers and attributes below a variable
_MOST_NEARBY = 2048
_MOST_FOLLOWED = 4 * _MOST_NEARBY  # and fewer nodes than torch can free by recursion: see relay.py
_TENSOR_BYTES = 320  # of C++ objects beside a tensor's data
_FEW_REFERENCES = 16  # with more, it is a constant


def nearby_objects(frame: FrameType, returned: Any, layouts: Layouts) -> list[Any]:
    """Return a frame's variables, and what their containers and attributes have."""
    variables = frame.f_globals if frame.f_code.co_name == "<module>" else local_variables(frame)
    level = [returned, *list(variables.values())]
    found: dict[int, Any] = {}
    for _ in range(_LEVELS):
        entered = []
        room = _MOST_NEARBY - len(found)
        for value in level:
            if id(value) in found:
                continue
            found[id(value)] = value
            layout = layouts.of(value)
            size = layout.length_of(value) if layout.length_of else 1
            if layout.shape in HAS_PARTS and not layout.is_definition and size < room:
                entered.append(value)
                room -= size
        level = gc.get_referents(*entered)
    return list(found.values())


@dataclass(frozen=True)
class _Storage(Generic[Maker]):
    weak: int  # torch's weak pointer, which does not keep the data
    size: int
    maker: Maker | None


class Lifetimes(Generic[Maker]):
    """Strings and arrays are held until the job drops them, and freed here, where that is measured.

    Tensors are not held, since a GPU may have no room for that, and their sizes are known.
    """

    def __init__(self, *, on_host: bool | None) -> None:
        """`on_host` says where the tensors are that the meter reads. With None it reads none."""
        self._on_host = on_host
        self._layouts = Layouts()
        self._held: dict[int, Any] = {}
        self._makers: dict[int, Maker | None] = {}
        self._parameters: dict[int, Any] = {}  # whose gradients no variable has
        self._storages: dict[int, _Storage[Maker]] = {}
        self._nodes: set[int] = set()  # by their numbers
        self._bindings: dict[int, dict[str, tuple[int, Maker | None]]] = {}  # by frame
        # Of a step that has returned, by its thread: a finalizer may work on no other.
        self._variables: dict[int, list[tuple[Maker | None, list[Any]]]] = {}
        self._graphs = Graphs.if_loaded()

    def note(self, frame: FrameType, returned: Any, maker: Maker | None) -> int:
        """Enter what is new in a frame as `maker`'s, and return the number of new graph nodes."""
        tensors = []
        for value in nearby_objects(frame, returned, self._layouts):
            if self._layouts.of(value).shape is Shape.TENSOR:
                tensors.append(value)
            elif id(value) not in self._held and self._can_hold(value):
                self._held[id(value)] = value
                self._makers[id(value)] = maker
        if self._on_host is None or not self._graphs or is_recording():
            return 0
        known = len(self._nodes)
        with torch_overrides_off():
            tensors += self._saved_by_new_nodes(tensors)
            gradients = [tensor_field(each, "grad") for each in list(self._parameters.values())]
            self._note_storages(
                [*tensors, *(each for each in gradients if each is not None)], maker
            )
        return len(self._nodes) - known

    def note_variables(self, frame: FrameType, maker: Maker | None, *, is_last: bool) -> None:
        """Follow the variables of a function that we have called, whatever they are bound to.

        None of the job's code runs after its last event, so we may free them in its place.
        """
        variables = local_variables(frame)
        bindings = self._bindings.setdefault(id(frame), {})
        for name, value in variables.items():
            if bindings.get(name, (0, None))[0] != id(value):
                bindings[name] = id(value), maker
        if is_last:
            del self._bindings[id(frame)]
            held = [(bindings[name][1], [value]) for name, value in variables.items()]
            self._variables[thread.get_ident()] = held

    def _can_hold(self, value: Any) -> bool:
        if len(self._held) >= _MOST_FOLLOWED or sys.getrefcount(value) > _FEW_REFERENCES:
            return False
        if type(value) is loaded_namespace("numpy").get("ndarray"):
            return value.base is None and not value.dtype.hasobject
        return id(type(value)) in _UNTRACKED

    def _saved_by_new_nodes(self, tensors: list[Any]) -> list[Any]:
        graphs = self._graphs
        assert graphs
        saved: list[Any] = []
        pending = [node for node in map(grad_fn_of, tensors) if node is not None]
        while pending and len(self._nodes) < _MOST_FOLLOWED:
            node = pending.pop()
            inputs = graphs.inputs_of(node)
            if graphs.is_leaf(node):
                saved += graphs.saved_by(node)
            elif (number := graphs.edge_number(node, 0)) not in self._nodes:
                self._nodes.add(number)
                saved += graphs.saved_by(node)
                pending += inputs
        parameter = loaded_namespace("torch.nn").get("Parameter")
        self._parameters |= {id(each): each for each in saved if type(each) is parameter}
        return [each for each in saved if self._layouts.of(each).shape is Shape.TENSOR]

    def _note_storages(self, tensors: list[Any], maker: Maker | None) -> None:
        base = sys.modules["torch"]._C.StorageBase
        met: dict[int, Any] = {}
        buffers = Buffers(met)
        for tensor in tensors:
            buffers.count_tensor(tensor, Usage())
        for storage in met.values():
            if not issubclass(type(storage), base) or storage._cdata in self._storages:
                continue
            is_cpu = base.device.__get__(storage).type == "cpu"
            size = base.nbytes(storage) if is_cpu == self._on_host else 0
            size += _TENSOR_BYTES + rounding_of(size) if self._on_host else 0
            if size and len(self._storages) < _MOST_FOLLOWED:
                self._storages[storage._cdata] = _Storage(base._weak_ref(storage), size, maker)

    def freed_by_the_job(self) -> Iterator[tuple[Maker | None, int]]:
        """Yield the maker and the size of each tensor that has been freed since the last call."""
        for key, storage in list(self._storages.items()):
            base = sys.modules["torch"]._C.StorageBase
            if base._expired(storage.weak) and self._storages.pop(key, None):
                base._free_weak_ref(storage.weak)
                yield storage.maker, storage.size

    def free_dropped(self, read: Callable[[], int]) -> list[tuple[Maker | None, int]]:
        """Free what only we still have, and return by how much the meter fell for each maker."""
        variables = self._variables.pop(thread.get_ident(), [])
        freed = [part for maker, group in variables for part in self._free(maker, group, read)]
        groups: defaultdict[Maker | None, list[Any]] = defaultdict(list)
        for key in _unshared(self._held):
            groups[self._makers.pop(key, None)].append(self._held.pop(key, None))
        for key in _unshared(self._parameters):
            groups[None].append(self._parameters.pop(key, None))
        freed += [
            part for maker, group in groups.items() for part in self._free(maker, group, read)
        ]
        return freed

    def _free(
        self, maker: Maker | None, group: list[Any], read: Callable[[], int]
    ) -> list[tuple[Maker | None, int]]:
        """Free some objects. The tensors that go with them may have other makers."""
        before = read() if maker else 0
        for index in range(len(group)):  # the list itself is ours
            group[index] = None
        after = read() if maker else 0
        tensors = list(self.freed_by_the_job())
        return [*tensors, (maker, before - after - sum(size for _, size in tensors))]

    def drop_arrays(self) -> None:
        """Let go of the arrays, since NumPy does not resize one that has another reference."""
        for key, value in list(self._held.items()):
            if id(type(value)) not in _UNTRACKED:
                self._held.pop(key, None)

    def unreferenced(self) -> list[tuple[Maker, type, int]]:
        """Return the maker, class and size of each held object that lives though nothing has it."""
        for key in _unshared(self._held):
            self._held.pop(key, None)
        alive = {key: each for key, each in list(self._held.items()) if self._makers.get(key)}
        owners = [each for each in gc.get_referrers(*alive.values()) if self._is_jobs(each, alive)]
        owned = set(map(id, gc.get_referents(*owners)))
        return [
            (maker, type(each), sys.getsizeof(each))
            for key, each in alive.items()
            if key not in owned and (maker := self._makers[key]) is not None
        ]

    def _is_jobs(self, referrer: Any, alive: dict[int, Any]) -> bool:
        """A tuple may be the arguments of our own call, or one that a thread is still building."""
        return referrer is not alive and referrer is not self._held and type(referrer) is not tuple

    def release(self) -> None:
        self._held.clear()
        self._parameters.clear()
        self._variables.pop(thread.get_ident(), None)
        while self._storages:
            with suppress(KeyError):  # another thread has taken the last
                sys.modules["torch"]._C.StorageBase._free_weak_ref(self._storages.popitem()[1].weak)


def _unshared(objects: dict[int, Any]) -> list[int]:
    """Return the keys of the objects that only this dict has."""
    # With the references of the dict and of the call. Another thread may change the dict meanwhile.
    return [key for key in list(objects) if sys.getrefcount(objects.get(key)) <= 2]
