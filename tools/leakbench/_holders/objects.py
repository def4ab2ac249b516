"""How to read an object without running its code: its class's layout, and what it refers to."""

import collections
import enum
import functools
import gc
import io
import os
import re
import threading
import types
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from .._base.harmless import suppress
from . import raw
from .paths import END, ITEM
from .raw import (
    class_namespace,
    derives_from,
    flags_of,
    is_heap_type,
    is_own_class,
    is_own_file,
    is_user_class,
    mro_of,
    named_items,
)
from .roots import PAUSABLE, function_variables, local_variables, paused_state
from .snapshot import MOST_ITEMS

Reader = Callable[[Any], Any]
Steps = defaultdict[str, list[Any]]  # what objects refer to, under the step that leads there

_HAS_GC = 1 << 14
_GC_HEADER_BYTES = 16
_C_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_EXCEPTION_FIELDS = ("args", "__traceback__", "__context__", "__cause__")
_TEST_CAPTURES = (
    ("_pytest.logging", "LogCaptureHandler"),
    ("_pytest.recwarn", "WarningsRecorder"),
    ("_pytest.capture", "CaptureIO"),
)
# A process with torch has these by the ten thousand, and walking them would be most of a search.
_DEFINITIONS = frozenset(
    map(
        id,
        (
            *(type(None), bool, int, float, str, bytes, frozenset, enum.Enum, weakref.ref),
            *(property, staticmethod, classmethod, types.BuiltinFunctionType),
            *(types.GetSetDescriptorType, types.MemberDescriptorType, types.MappingProxyType),
            *(types.MethodDescriptorType, types.WrapperDescriptorType, types.CodeType),
            *(types.ClassMethodDescriptorType, types.GenericAlias, types.UnionType),
        ),
    )
)
_DEFINITION_MODULES = frozenset(
    (
        *("typing", "typing_extensions", "dataclasses", "inspect", "re", "_abc", "__future__"),
        *("_frozen_importlib", "_frozen_importlib_external", "torch._ops", "torchgen.model"),
    )
)
# A small dict with string keys is a record, and its keys are worth naming.
_MOST_NAMED_KEYS = 32
_MOST_NAMES_AT_A_PATH = 128
# But a key is the user's data, and may be a secret. So it is shown only where it is plainly a name,
# such as `val/loss`, `lastHiddenState` or `top5`: up to three words, each with up to two digits.
_WORD = r"(?:[A-Z]?[a-z]{1,15}(?![a-z])|[A-Z]{1,8}(?![A-Z]))\d{0,2}"
_NAME = re.compile(rf"_{{0,2}}(?:{_WORD}[_./]?){{1,3}}(?:(?<!\d)\d\d?)?_{{0,2}}", re.ASCII)
_MOST_NAMED_LAYERS = 64
_ARROW_DATA = ("Array", "ChunkedArray", "RecordBatch", "Table")
_NETWORK_TABLES = ("_modules", "_parameters", "_buffers")


class Shape(enum.Enum):
    OWN = enum.auto()  # leakbench's
    PLAIN = enum.auto()  # attributes and slots are all that it has
    NATIVE = enum.auto()  # written in C: only the collector knows what it refers to
    SEQUENCE = enum.auto()
    MAPPING = enum.auto()
    FUNCTION = enum.auto()
    NAMESPACE = enum.auto()  # a module or a class
    GENERATOR = enum.auto()
    FRAME = enum.auto()
    TRACEBACK = enum.auto()
    NETWORK = enum.auto()  # an nn.Module
    TENSOR = enum.auto()
    STORAGE = enum.auto()
    NODE = enum.auto()  # the `ctx` of a custom autograd Function
    ARRAY = enum.auto()


# Containers and plain objects, whose referents are their own parts.
HAS_PARTS = (Shape.SEQUENCE, Shape.MAPPING, Shape.PLAIN, Shape.NETWORK)


@dataclass(frozen=True, slots=True)
class Layout:
    shape: Shape
    # What the class says about a leak through it: "cache", "optimizer", "threads"...
    role: str
    is_definition: bool
    is_plain_data: bool  # a number, or a built-in container
    is_opaque: bool  # written in C, and no number, text, container, tensor or array
    size_of: Reader
    header_bytes: int
    length_of: Reader | None
    iterator_of: Reader
    dict_of: Reader | None
    slots: tuple[tuple[str, Reader], ...]
    user_classes: tuple[type, ...]


class Layouts(dict[int, tuple[type, Layout]]):
    """By the class's id, which is not used again while the class is kept here."""

    def of_class(self, cls: type) -> Layout:
        if id(cls) not in self:
            self[id(cls)] = cls, _layout_of(cls)
        return self[id(cls)][1]

    def of(self, instance: Any) -> Layout:
        return self.of_class(type(instance))


def is_definition(cls: type) -> bool:
    """Whether its instances describe code, and hold no data."""
    is_from_pybind = "__entries" in class_namespace(cls) or raw.class_name(cls) == "instancemethod"
    return (
        is_from_pybind
        or raw.module_name(cls) in _DEFINITION_MODULES
        or any(id(base) in _DEFINITIONS for base in mro_of(cls))
    )


def _layout_of(cls: type) -> Layout:
    mro = mro_of(cls)
    namespaces = [class_namespace(base) for base in mro]
    shape = _shape_of(cls)
    slots = [
        (name, member.__get__)
        for base, namespace in zip(mro[:-1], namespaces, strict=False)
        if shape is not Shape.FUNCTION and ("__slots__" in namespace or _shows_members(base))
        for name, member in named_items(namespace)
        if type(member) is types.MemberDescriptorType and name not in ("__dict__", "__weakref__")
    ]
    if issubclass(cls, BaseException):
        slots += [(name, vars(BaseException)[name].__get__) for name in _EXCEPTION_FIELDS]
    dict_descriptor = _first_in_c(namespaces, "__dict__", _C_DESCRIPTORS)
    is_container = shape is Shape.SEQUENCE or shape is Shape.MAPPING
    is_number = issubclass(cls, int | float) or derives_from(cls, "numpy", "number")
    is_known = is_number or issubclass(cls, str | bytes | bytearray) or is_definition(cls)
    in_c = shape in (Shape.PLAIN, Shape.NATIVE) and any(map(_is_written_in_c, mro[:-1]))
    return Layout(
        shape=shape,
        role=_role_of(cls),
        is_definition=is_definition(cls),
        is_plain_data=is_container or is_number,
        is_opaque=in_c and not is_known,
        size_of=_size_reader(cls, shape, namespaces),
        header_bytes=_GC_HEADER_BYTES if flags_of(cls) & _HAS_GC else 0,
        length_of=_first_in_c(namespaces, "__len__", (types.WrapperDescriptorType,))
        if is_container
        else None,
        iterator_of=_first_in_c(namespaces, "__iter__", (types.WrapperDescriptorType,)),
        dict_of=None if dict_descriptor is None else dict_descriptor.__get__,
        slots=tuple(slots),
        user_classes=tuple(base for base in mro if is_heap_type(base) and is_user_class(base)),
    )


def _size_reader(cls: type, shape: Shape, namespaces: list[Any]) -> Any:
    if shape is Shape.ARRAY:  # its own size includes its buffer, which is counted as data
        return object.__sizeof__
    if derives_from(cls, "mmap", "mmap"):
        return _mapped_bytes
    if any(derives_from(cls, "pyarrow.lib", name) for name in _ARROW_DATA):
        return _arrow_bytes
    return _first_in_c(namespaces, "__sizeof__", (types.MethodDescriptorType,))


def _mapped_bytes(mapping: Any) -> int:
    with suppress(ValueError):  # closed
        return int(raw.loaded_namespace("mmap")["mmap"].__len__(mapping))
    return 0


def _arrow_bytes(data: Any) -> int:
    """pandas 3 keeps text in these, outside malloc."""
    with suppress(Exception):  # such as data on a GPU
        return int(data.nbytes) if raw.module_name(type(data)) == "pyarrow.lib" else 0
    return 0


def _first_in_c(namespaces: list[Any], name: str, kinds: tuple[type, ...]) -> Any:
    for namespace in namespaces:
        if issubclass(type(found := namespace.get(name)), kinds):
            return found
    return None


def _shows_members(cls: type) -> bool:
    return cls is types.MethodType or cls is functools.partial


def _shape_of(cls: type) -> Shape:
    if is_own_class(cls):
        return Shape.OWN
    for bases, shape in (
        (_SEQUENCES, Shape.SEQUENCE),
        (dict, Shape.MAPPING),
        (types.FunctionType, Shape.FUNCTION),
        ((type, types.ModuleType), Shape.NAMESPACE),
        (PAUSABLE, Shape.GENERATOR),
        (types.FrameType, Shape.FRAME),
        (types.TracebackType, Shape.TRACEBACK),
    ):
        if issubclass(cls, bases):
            return shape
    for module, name, shape in (
        ("torch._C", "TensorBase", Shape.TENSOR),
        ("torch._C", "StorageBase", Shape.STORAGE),
        ("torch._C", "_FunctionBase", Shape.NODE),
        ("torch.nn", "Module", Shape.NETWORK),
        ("numpy", "ndarray", Shape.ARRAY),
    ):
        if derives_from(cls, module, name):
            return shape
    in_c = flags_of(cls) & _HAS_GC and any(map(_is_written_in_c, mro_of(cls)[:-1]))
    return Shape.NATIVE if in_c else Shape.PLAIN


def _is_written_in_c(cls: type) -> bool:
    constructor = class_namespace(cls).get("__new__")
    return not is_heap_type(cls) or type(constructor) is types.BuiltinFunctionType


def _role_of(cls: type) -> str:
    if derives_from(cls, "warnings", "WarningMessage") and "PYTEST_CURRENT_TEST" in os.environ:
        return "test-capture"  # pytest records them in a plain list
    if issubclass(cls, threading.Thread):
        return "threads"
    if issubclass(cls, io.FileIO) or derives_from(cls, "_socket", "socket"):
        return "descriptors"
    if cls is types.TracebackType:
        return "traceback"
    if derives_from(cls, "functools", "_lru_cache_wrapper"):
        return "cache"
    if derives_from(cls, "torch.optim", "Optimizer"):
        return "optimizer"
    if any(derives_from(cls, *capture) for capture in _TEST_CAPTURES):
        return "test-capture"
    return ""


def cache_info(cache: Any) -> Any:
    return raw.loaded_namespace("functools")["_lru_cache_wrapper"].cache_info(cache)


def attribute_tables(instance: Any, layout: Layout) -> list[Any]:
    """Its `__dict__`, and then those in which a network keeps its layers and tensors."""
    with suppress(AttributeError, TypeError):
        if layout.dict_of and issubclass(type(table := layout.dict_of(instance)), dict):
            names = _NETWORK_TABLES if layout.shape is Shape.NETWORK else ()
            inner = [dict.get(table, name) for name in names]
            return [table, *(each for each in inner if issubclass(type(each), dict))]
    return []


def add_variables(steps: Steps, variables: Iterable[tuple[str, Any]], form: str = ".{}") -> None:
    for name, value in variables:
        steps[form.format(name).replace(END, "")].append(value)


def add_attributes(steps: Steps, batch: list[Any], layout: Layout) -> list[Any]:
    """Add slots and attributes, and return the dicts that the attributes live in."""
    for name, read in layout.slots:
        for each in batch:
            with suppress(AttributeError):  # an empty slot
                value = read(each)
                steps[f".{name}"].append(value)
    all_tables = []
    for each in batch if layout.dict_of else ():
        tables = attribute_tables(each, layout)
        all_tables += tables
        # `net.head.weight`, as the user writes it, not `net._modules['head']._parameters...`.
        for table in tables:
            if table is tables[0] or dict.__len__(table) <= _MOST_NAMED_LAYERS:
                add_variables(steps, named_items(table))
            else:
                add_items(steps, [table], dict.values)
    return all_tables


def add_items(steps: Steps, batch: list[Any], iterator_of: Reader, most: int = MOST_ITEMS) -> None:
    """In order, and in one call into C, which no other thread can interrupt."""
    steps[ITEM] += islice(chain.from_iterable(map(iterator_of, batch)), most)


def add_entries(steps: Steps, mappings: list[Any], most: int) -> list[Any]:
    """Add the entries of dicts, and return the keys of those that are records."""
    by_key: Steps = defaultdict(list)
    keys, others = [], []
    for mapping in mappings:
        entries = list(dict.items(mapping)) if dict.__len__(mapping) <= _MOST_NAMED_KEYS else []
        if entries and all(type(key) is str for key, _ in entries):
            for key, value in entries:
                by_key[key].append(value)
                keys.append(key)
        else:
            others.append(mapping)
        if len(by_key) > _MOST_NAMES_AT_A_PATH:  # the keys are data, such as words
            by_key, keys, others = defaultdict(list), [], mappings
            break
    for key, values in by_key.items():
        steps[f"[{key!r}]" if _NAME.fullmatch(key) else ITEM] += values
    entries_in_order = chain.from_iterable(chain.from_iterable(map(dict.items, others)))
    steps[ITEM] += islice(entries_in_order, max(most - len(steps[ITEM]), 0))
    return keys


def add_scopes(steps: Steps, batch: list[Any], shape: Shape) -> None:
    """Add the variables of functions, generators, frames and tracebacks."""
    for each in batch:
        if shape is Shape.FUNCTION:
            if not is_own_file(each.__code__.co_filename):
                add_variables(steps, function_variables(each).items())
        elif shape is Shape.TRACEBACK:
            while each is not None:
                steps[".tb_frame"].append(each.tb_frame)
                each = each.tb_next
        elif shape is Shape.FRAME:
            if not is_own_file(each.f_code.co_filename):
                add_variables(steps, local_variables(each).items(), ".f_locals[{!r}]")
        else:
            frame, _ = paused_state(each)
            if frame is not None and not is_own_file(frame.f_code.co_filename):
                variables = local_variables(frame)
                add_variables(steps, variables.items())
                # The rest is its value stack: the iterators of its loops, and its delegate.
                known = {*map(id, variables.values()), id(frame), id(frame.f_globals)}
                known |= {id(frame.f_builtins), id(frame.f_back)}
                referents = gc.get_referents(each, frame)
                # A dict there is the frame's copy of its locals, which nothing must hold on to.
                steps[ITEM] += [
                    value
                    for value in referents
                    if id(value) not in known and type(value) is not dict
                ]
