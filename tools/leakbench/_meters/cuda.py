"""What CUDA's allocators and its driver count. No reading waits for the GPU, or starts it."""

import contextlib
import functools
import itertools
import os
import sys
from typing import Any

from .errors import UnreadableError

# For each GPU and statistic: its highest reading, and the number of the reading that set it.
_highs: dict[tuple[int, str], tuple[int, int]] = {}
_readings = itertools.count()


def _cuda() -> Any:
    return sys.modules["torch.cuda"]


def has_started() -> bool:
    ask = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    return bool(ask and ask())


def statistic(gpu: int, name: str, moment: str = "current") -> int:
    """One figure of the caching allocator, such as `allocated_bytes`; `moment` may be `peak`.

    `memory_allocated`, `memory_stats` and their siblings leave a reference cycle at every call
    (torch 2.9 to 2.13), which the heap meter would then see as 41 KB a step.
    """
    return int(_cuda().memory_stats_as_nested_dict(gpu)[name]["all"][moment])


def total(name: str, moment: str = "current") -> int:
    """Summed over the visible GPUs."""
    return sum(statistic(gpu, name, moment) for gpu in range(_cuda().device_count()))


def gpus_in_use() -> int:
    return sum(
        bool(statistic(it, "reserved_bytes", "peak")) for it in range(_cuda().device_count())
    )


def _is_counting() -> bool:
    return os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") in ("", "0")


def has_context() -> bool:
    """torch starts before it first uses a GPU, and only then does the driver list the process."""
    try:
        return has_started() and (not _is_counting() or total("reserved_bytes") > 0)
    except (AttributeError, KeyError):  # the statistics have changed, and their meters say so
        return True


def _followed(name: str) -> int:
    """The total, noting on the way which GPUs are at a new high."""
    reading, used = next(_readings), 0
    for gpu in range(_cuda().device_count()):
        used += (now := statistic(gpu, name))
        if now > _highs.get((gpu, name), (0, 0))[0]:
            _highs[gpu, name] = now, reading
    return used


def allocated_bytes() -> int:
    if not _is_counting():
        raise UnreadableError("PYTORCH_NO_CUDA_MEMORY_CACHING turns torch's count off")
    return _followed("allocated_bytes")


def reserved_bytes() -> int:
    return _followed("reserved_bytes")


def pinned_bytes() -> int:
    """Page-locked host memory that torch owns, in use or cached."""
    statistics = _cuda().host_memory_stats_as_nested_dict()
    # torch 2.9 calls it reserved. Later releases dropped that name, and gave its meaning to this.
    return int((statistics.get("reserved_bytes") or statistics["allocated_bytes"])["current"])


@functools.cache
def _driver() -> tuple[Any, list[Any]]:
    """NVML, and its handle for each GPU of the machine."""
    try:
        import pynvml
    except ImportError:
        raise UnreadableError("it needs `pip install nvidia-ml-py`") from None
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        raise UnreadableError(f"NVML does not start ({error})") from None
    handles = []
    for index in range(count):
        with contextlib.suppress(pynvml.NVMLError):  # another job's GPU
            handles.append(pynvml.nvmlDeviceGetHandleByIndex(index))
    return pynvml, handles


def driver_bytes() -> int:
    """All that this process has on the GPUs: torch's cache, the context, and other libraries."""
    nvml, handles = _driver()
    pid, used = os.getpid(), 0
    for handle in handles:
        with contextlib.suppress(nvml.NVMLError):
            processes = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
            used += sum(it.usedGpuMemory or 0 for it in processes if it.pid == pid)
    if not used:
        raise UnreadableError("NVML does not list this process, as happens in a container")
    return used


def free_bytes() -> int:
    """On the GPU that grew last. Asking about one that is not in use would start a context."""
    latest = max((reading for _, reading in _highs.values()), default=0)
    growing = {gpu for (gpu, _), (_, reading) in _highs.items() if reading == latest}
    return min(map(_free_on, growing or [_cuda().current_device()]))


def _free_on(gpu: int) -> int:
    free, capacity = _cuda().mem_get_info(gpu)
    allocated = statistic(gpu, "allocated_bytes")
    reachable = free + statistic(gpu, "reserved_bytes")
    with contextlib.suppress(RuntimeError):  # only the default allocator knows of a fraction
        reachable = min(reachable, capacity * _cuda().get_per_process_memory_fraction(gpu))
    return int(reachable - allocated)
