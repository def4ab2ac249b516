"""What CUDA's allocators and its driver count.

No reading waits for a GPU, allocates on it, starts it, or changes which one is current.
"""

import functools
import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from .._base.harmless import reraise_if_from_handler, suppress
from .errors import UnreadableError


def _cuda() -> Any:
    return sys.modules["torch.cuda"]


def has_started() -> bool:
    ask = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    return bool(ask and ask())


def gpus_in_use() -> list[int]:
    """Those on which this process has a context. Asking about another's memory would start one."""
    if not has_started():
        return []
    has_context = sys.modules["torch"]._C._cuda_hasPrimaryContext
    return [gpu for gpu in range(_cuda().device_count()) if has_context(gpu)]


def statistic(gpu: int, name: str, moment: str = "current") -> int:
    """One figure of the caching allocator, such as `allocated_bytes`; `moment` may be `peak`.

    `memory_allocated`, `memory_stats` and their siblings leave a reference cycle at every call
    (torch 2.9 to 2.13), which the heap meter would then see as 41 KB a step.
    """
    try:
        return int(_cuda().memory_stats_as_nested_dict(gpu)[name]["all"][moment])
    except RuntimeError as error:
        reraise_if_from_handler(error)
        allocator = _cuda().get_allocator_backend()
        raise UnreadableError(f"torch's {allocator} allocator gives no statistics") from None


def total(name: str, moment: str = "current") -> int:
    """Summed over the visible GPUs."""
    return sum(statistic(gpu, name, moment) for gpu in range(_cuda().device_count()))


def is_counting() -> bool:
    """Whether torch's allocator has counted anything. With caching off, it reads 0 for ever."""
    return has_started() and total("reserved_bytes", "peak") > 0


def pinned_bytes() -> int:
    """Page-locked host memory that torch owns, in use or cached."""
    statistics = _cuda().host_memory_stats_as_nested_dict()
    # torch 2.9 calls it reserved. Later releases dropped that name, and gave its meaning to this.
    return int((statistics.get("reserved_bytes") or statistics["allocated_bytes"])["current"])


@functools.cache
def _driver() -> tuple[Any, list[Any]] | str:
    """Return NVML and its handle for each GPU of the machine, or why it cannot be used."""
    try:
        import pynvml
    except ImportError:
        return "it needs `pip install nvidia-ml-py`"
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return f"NVML does not start ({error})"
    handles = []
    for index in range(count):
        with suppress(pynvml.NVMLError):  # another job's GPU
            handles.append(pynvml.nvmlDeviceGetHandleByIndex(index))
    return pynvml, handles


def driver_bytes(pids: Collection[int] = ()) -> int:
    """All that these processes, or this one, have on the GPUs: caches, contexts and the rest."""
    if isinstance(driver := _driver(), str):
        raise UnreadableError(driver)
    nvml, handles = driver
    pids, used = pids or [os.getpid()], 0
    why_not = "NVML does not list this process, as happens in a container"
    for handle in handles:
        try:
            processes = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
            used += sum(entry.usedGpuMemory or 0 for entry in processes if entry.pid in pids)
        except nvml.NVMLError as error:
            why_not = f"NVML does not list a GPU's processes ({error}), as happens under MIG"
    if not used:
        raise UnreadableError(why_not)
    return used


def has_context(pid: int) -> bool:
    """Return True if another process has started CUDA. Unlike NVML, this works in a container."""
    with suppress(OSError):
        return b"/dev/nvidia-uvm" in Path(f"/proc/{pid}/maps").read_bytes()
    return False


def _counted(gpu: int, name: str) -> int:
    """To an allocator without statistics, all memory is another library's."""
    try:
        return statistic(gpu, name)
    except UnreadableError:
        return 0


class GpuUse(NamedTuple):
    allocated: int = 0
    reserved: int = 0
    in_use: int = 0  # by all processes together


def use_of(gpu: int) -> GpuUse:
    free, capacity = _cuda().mem_get_info(gpu)
    return GpuUse(
        _counted(gpu, "allocated_bytes"), _counted(gpu, "reserved_bytes"), capacity - free
    )


def other_bytes() -> int:
    """In use on this process's GPUs, by anything but its caching allocator."""
    return sum(in_use - reserved for _, reserved, in_use in map(use_of, gpus_in_use()))


def free_bytes(gpu: int) -> int:
    """How much more torch could allocate there."""
    free, capacity = _cuda().mem_get_info(gpu)
    reachable = free + _counted(gpu, "reserved_bytes")
    # Only the default allocator knows of a fraction. To tell it, torch 2.9 makes that GPU the
    # current one, which the context undoes.
    with suppress(RuntimeError), _cuda().device(gpu):
        reachable = min(reachable, capacity * _cuda().get_per_process_memory_fraction(gpu))
    return int(reachable - _counted(gpu, "allocated_bytes"))
