"""Work out, once for each class, how to read its instances without running its code."""

import collections
import enum
import functools
import io
import os
import threading
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .definitions import is_definition
from .origin import is_own_class, is_user_class
from .raw import class_namespace, derives_from, flags_of, is_heap_type, mro_of, named_items
from .scopes import PAUSABLE

Reader = Callable[[Any], Any]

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


@dataclass(frozen=True, slots=True)
class Layout:
    shape: Shape
    # What the class says about a leak through it: "cache", "optimizer", "threads"...
    role: str
    is_definition: bool
    size_of: Reader
    header_bytes: int
    length_of: Reader | None
    iterator_of: Reader
    dict_of: Reader | None
    slots: tuple[tuple[str, Reader], ...]
    user_classes: tuple[type, ...]


def layout_of(cls: type) -> Layout:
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
    return Layout(
        shape=shape,
        role=_role_of(cls),
        is_definition=is_definition(cls),
        # An array's own size includes its buffer, which is counted as data.
        size_of=object.__sizeof__
        if shape is Shape.ARRAY
        else _first_in_c(namespaces, "__sizeof__", (types.MethodDescriptorType,)),
        header_bytes=_GC_HEADER_BYTES if flags_of(cls) & _HAS_GC else 0,
        length_of=_first_in_c(namespaces, "__len__", (types.WrapperDescriptorType,))
        if is_container
        else None,
        iterator_of=_first_in_c(namespaces, "__iter__", (types.WrapperDescriptorType,)),
        dict_of=None if dict_descriptor is None else dict_descriptor.__get__,
        slots=tuple(slots),
        user_classes=tuple(base for base in mro if is_heap_type(base) and is_user_class(base)),
    )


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
