"""What XLA's runtime counts. No reading runs pending work, or starts the runtime."""

import sys
from typing import Any

from .._base.interrupts import reraise_if_from_handler
from .errors import UnreadableError


def _xla() -> Any:
    return sys.modules["torch_xla"]


def xla_has_started() -> bool:
    ask = getattr(sys.modules.get("_XLAC"), "_xla_runtime_is_initialized", None)
    return bool(ask and ask())


def xla_has_own_memory() -> bool:
    """On the CPU, XLA's buffers are on the heap."""
    return xla_has_started() and _xla().runtime.device_type() != "CPU"


class _TensorCount:
    """Tensors made less tensors destroyed, by counters that any code may set back to zero."""

    _MARK = "LeakbenchMark"  # a counter of our own, which is gone after such a reset
    _FEWEST_RESETS = 16  # torch.compile's bridge resets them once for each graph

    def __init__(self) -> None:
        self._readings = self._resets = self._offset = self._latest = 0

    def __call__(self) -> int:
        native = sys.modules["_XLAC"]
        names = ("CreateXlaTensor", "DestroyXlaTensor", self._MARK)
        made, destroyed, marks = (native._xla_counter_value(name) or 0 for name in names)
        if not marks:  # each such call leaks 90 B
            native._xla_increment_counter(self._MARK, 1)
        if self._readings and not marks:  # what changed since the last reading is lost
            self._resets += 1
            self._offset = self._latest - (made - destroyed)
        self._readings += 1
        if self._resets > max(self._FEWEST_RESETS, self._readings / 2):
            raise UnreadableError("the program keeps clearing XLA's counters")
        self._latest = self._offset + made - destroyed
        return self._latest


xla_tensors = _TensorCount()


def xla_graphs() -> int:
    return int(_xla().runtime.get_num_cached_compilation_graph())


def xla_bytes(statistic: str = "bytes_used") -> int:
    try:
        return int(_xla().core.xla_model.get_memory_info(_xla().device())[statistic])
    except RuntimeError as error:
        reraise_if_from_handler(error)
        raise UnreadableError("XLA gives no figure for this device, as under SPMD") from None
