"""What XLA's runtime counts. No reading runs pending work, or starts the runtime."""

import sys
from typing import Any

from .errors import UnreadableError


def _xla() -> Any:
    return sys.modules["torch_xla"]


def has_started() -> bool:
    ask = getattr(sys.modules.get("_XLAC"), "_xla_runtime_is_initialized", None)
    return bool(ask and ask())


def has_own_memory() -> bool:
    """On the CPU, XLA's buffers are on the heap."""
    return has_started() and _xla().runtime.device_type() != "CPU"


def live_tensors() -> int:
    from torch_xla.debug import metrics

    made, destroyed = map(metrics.counter_value, ("CreateXlaTensor", "DestroyXlaTensor"))
    return int(made or 0) - int(destroyed or 0)


def compiled_graphs() -> int:
    return int(_xla().runtime.get_num_cached_compilation_graph())


def memory(statistic: str = "bytes_used") -> int:
    try:
        return int(_xla().core.xla_model.get_memory_info(_xla().device())[statistic])
    except RuntimeError:
        raise UnreadableError("XLA gives no figure for this device, as under SPMD") from None
