"""What frameworks count themselves, besides CUDA: MPS, XPU, XLA, collectives and Jittor.

No reading runs pending work, or starts a runtime.
"""

import os
import sys
from typing import Any

from .._base.harmless import reraise_if_from_handler, suppress
from .errors import UnreadableError

# Device types that bring a module of their own, `torch.NAME`. A vendor's plug-in names another.
_OTHER_DEVICES = ("hpu", "mtia", "maia")


def xpu_has_started() -> bool:
    ask = getattr(sys.modules.get("torch.xpu"), "is_initialized", None)
    return bool(ask and ask())


def _on_each_xpu(statistic: str) -> list[int]:
    xpu = sys.modules["torch.xpu"]
    devices = map(xpu.memory_stats_as_nested_dict, range(xpu.device_count()))
    return [device[statistic]["all"]["current"] for device in devices]


def xpu_bytes() -> int:
    return sum(_on_each_xpu("allocated_bytes"))


def free_xpu_bytes() -> int:
    """How much more torch could allocate on the fullest XPU that it uses."""
    usage = zip(_on_each_xpu("allocated_bytes"), _on_each_xpu("reserved_bytes"), strict=True)
    return min(
        int(sys.modules["torch.xpu"].mem_get_info(device)[0]) + reserved - allocated
        for device, (allocated, reserved) in enumerate(usage)
        if reserved
    )


def mps_has_started() -> bool:
    """torch does not say whether MPS has started, so this waits for its first tensor."""
    if sys.platform != "darwin" or not hasattr(sys.modules.get("torch.mps"), "Event"):
        return False
    return bool(sys.modules["torch"].backends.mps.is_available() and mps_bytes())


def mps_bytes() -> int:
    return int(sys.modules["torch.mps"].current_allocated_memory())


def mps_driver_bytes() -> int:
    return int(sys.modules["torch.mps"].driver_allocated_memory())


def unread_devices() -> list[str]:
    """The device types that this process may have tensors on, and that have no meter."""
    names = vars(sys.modules["torch"]) if "torch" in sys.modules else {}
    plug_in = getattr(names.get("_C"), "_get_privateuse1_backend_name", lambda: "privateuseone")
    modules = {name: names[name] for name in (*_OTHER_DEVICES, plug_in()) if name in names}
    return [
        name
        for name, module in modules.items()
        if getattr(module, "is_initialized", lambda: True)()
    ]


def jittor_has_started() -> bool:
    return hasattr(sys.modules.get("jittor"), "liveness_info")


def jittor_variables() -> int:
    return int(sys.modules["jittor"].liveness_info()["lived_vars"])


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


_RECORDER_ENTRIES = 2000


def distributed_has_started() -> bool:
    ask = getattr(sys.modules.get("torch.distributed"), "is_initialized", None)
    return bool(ask and ask())


def _recorder_capacity() -> int:
    for name in ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"):
        with suppress(KeyError, ValueError):
            return int(os.environ[name])
    return _RECORDER_ENTRIES


def recorded_collectives() -> int:
    """The entries in torch.distributed's flight recorder, a ring that is slow to fill."""
    total = 0
    try:
        for group in list(sys.modules["torch.distributed.distributed_c10d"]._world.pg_map):
            with suppress(RuntimeError):  # a backend that records nothing
                total += group._get_sequence_number_for_group()
    except AttributeError:
        raise UnreadableError(
            "this torch does not count them, so its flight recorder may look like a leak until "
            "it is full; TORCH_FR_BUFFER_SIZE=0 turns it off"
        ) from None
    return min(total, _recorder_capacity())
