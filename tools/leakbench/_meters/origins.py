"""Which line and operator made each tensor that is still alive."""

import os
import sys
import sysconfig
import weakref
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any, Literal, NamedTuple

import torch

from .._base.modules import path_in_package

Phase = Literal["forward", "backward", "optimizer"]

_TORCH = os.path.dirname(torch.__file__) + os.sep  # noqa: PTH120
_LEAKBENCH = os.path.dirname(os.path.dirname(__file__)) + os.sep  # noqa: PTH120
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
# The functions of torch through which each phase is entered.
_ENTRANCES: dict[tuple[str, str], Phase] = {
    (f"{_TORCH}nn/modules/module.py", "_call_impl"): "forward",
    (f"{_TORCH}autograd/graph.py", "_engine_run_backward"): "backward",
    (f"{_TORCH}optim/optimizer.py", "wrapper"): "optimizer",
}
# Of autograd's nodes, this many of the newest can be traced to their line.
_NODES_REMEMBERED = 2**18


class CodeLine(NamedTuple):
    path: str = ""  # empty where no Python code outside torch was running
    module: str = ""
    number: int = 0
    function: str = ""

    @property
    def file(self) -> str:
        """Name the file in a way that does not depend on where it is installed."""
        return path_in_package(self.module, self.path)


class Origin(NamedTuple):
    line: CodeLine
    operator: str
    phase: Phase


class TensorOrigins:
    """Notes the origin of each new storage on one kind of device, and keeps none alive."""

    def __init__(self, device_type: str) -> None:
        self._device_type = device_type
        self._origins: weakref.WeakKeyDictionary[torch.UntypedStorage, Origin]
        self._origins = weakref.WeakKeyDictionary()
        self._distinct: dict[Origin, Origin] = {}
        # Allocated now, since a table that grew with the steps would be read as the workload's.
        self._node_lines: list[tuple[int, CodeLine] | None] = [None] * _NODES_REMEMBERED
        self._newest_node = -1
        self.latest = Origin(CodeLine(), "", "forward")

    def note(self, operator: Any, arguments: Any, keywords: Any, result: Any) -> None:
        """Note the storages that an operator has just made, and the line of its autograd node."""
        made = [storage for storage in self._storages(result) if storage not in self._origins]
        # A view makes no memory. torch.tensor() does, and then passes it through lift_fresh.
        if made and operator is not torch.ops.aten.lift_fresh.default:
            given = list(self._storages([arguments, list((keywords or {}).values())]))
            made = [storage for storage in made if storage not in given]
        node = torch._C._autograd._get_sequence_nr() - 1
        if not made and node == self._newest_node:
            return
        origin = self._origin(operator)
        origin = self._distinct.setdefault(origin, origin)
        if node != self._newest_node:
            self._newest_node = node
            self._node_lines[node % _NODES_REMEMBERED] = (node, origin.line)
        for storage in made:
            self._origins[storage] = origin
            self.latest = origin

    def alive(self) -> Counter[Origin]:
        """Add up the bytes of the live storages by origin. FSDP resizes them, so ask each."""
        sizes: Counter[Origin] = Counter()
        for storage, origin in list(self._origins.items()):
            sizes[origin] += storage.nbytes()
        return sizes

    def _storages(self, value: Any) -> Iterator[torch.UntypedStorage]:
        if isinstance(value, list | tuple):
            for item in value:
                yield from self._storages(item)
        elif isinstance(value, torch.Tensor) and torch._C._has_storage(value):
            storage = value.untyped_storage()
            if storage.device.type == self._device_type:
                yield storage

    def _origin(self, operator: Any) -> Origin:
        """Find the innermost line outside torch, or in backward the forward line that it undoes."""
        node = torch._C._current_autograd_node()
        line = None
        phase = None
        for frame in _stack():
            entered = _ENTRANCES.get((frame.f_code.co_filename, frame.f_code.co_name))
            phase = phase or entered  # the innermost, as an optimizer may run inside backward
            if entered == "backward":
                line = line or self._forward_line(node)
            line = line or _line_outside_torch(frame)
            if line and phase:
                break
        if node and phase != "optimizer":  # a checkpoint runs its forward pass again there
            phase = "backward"
        # A GPU's backward pass has a thread of its own, with no Python code on it.
        line = line or self._forward_line(node) or CodeLine()
        return Origin(line, operator.__name__.partition(".")[0], phase or "forward")

    def _forward_line(self, node: Any) -> CodeLine | None:
        if node is None:
            return None
        entry = self._node_lines[node._sequence_nr() % _NODES_REMEMBERED]
        return entry[1] if entry and entry[0] == node._sequence_nr() else None


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame
        frame = frame.f_back


def _line_outside_torch(frame: FrameType) -> CodeLine | None:
    path = frame.f_code.co_filename
    module = str(frame.f_globals.get("__name__"))
    is_standard = path.startswith(_STANDARD_LIBRARY) and "-packages" not in path
    is_ours = path.startswith(_LEAKBENCH) and module != "scenario"
    # Generated code has a name such as <eval_with_key>, or lies in Inductor's cache.
    is_torch = path.startswith((_TORCH, "<")) or module.startswith("torch.")
    if is_standard or is_ours or is_torch:
        return None
    return CodeLine(path, module, frame.f_lineno or 0, frame.f_code.co_name)
