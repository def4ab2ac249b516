"""How much is left of what a leak uses up."""

import contextlib
import re
import resource
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .._meters import device, process

MEMORY = "free memory"
GPU = "the GPU's free memory"
XLA = "the XLA device's free memory"
DESCRIPTORS = "the allowed open files"

_STATM = Path("/proc/self/statm")
_AVAILABLE = re.compile(r"MemAvailable: *(\d+)")
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"),
)


@dataclass(frozen=True)
class Outlook:
    """What runs out first, and when, if the growth goes on as it is."""

    resource: str
    steps: int


def demands(amounts: Mapping[str, float]) -> dict[str, float]:
    """What gains on these meters take from each resource."""

    def of(*meters: str) -> float:
        return sum(amounts.get(meter, 0) for meter in meters)

    taken = {
        MEMORY: max(of("heap", "python_heap", "shared"), of("resident")) + of("workers"),
        GPU: of("cuda_allocated"),
        XLA: of("xla_allocated"),
        DESCRIPTORS: of("descriptors"),
    }
    return {name: amount for name, amount in taken.items() if amount > 0}


def left(name: str) -> int:
    readers = {MEMORY: free_memory, GPU: _free_gpu, XLA: _free_xla, DESCRIPTORS: _free_descriptors}
    return max(readers[name](), 0)


def outlook(rates: Mapping[str, float]) -> Outlook | None:
    outlooks = [Outlook(name, int(left(name) / rate)) for name, rate in demands(rates).items()]
    return min(outlooks, key=lambda it: it.steps, default=None)


def free_memory() -> int:
    """The least that the machine, the container and `ulimit -v` leave."""
    free = [_available_bytes()]
    for names in _CGROUP_FILES:
        with contextlib.suppress(OSError, ValueError):
            limit, used, statistics = (Path("/sys/fs/cgroup", it).read_text() for it in names)
            cached = re.findall(r"^(?:in)?active_file (\d+)", statistics, re.MULTILINE)
            free.append(int(limit) - int(used) + sum(map(int, cached)))
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        free.append(address_space - mapped_bytes())
    return min(free)


# Importing psutil takes longer than a quick check, so it is kept for where there is no /proc.
def mapped_bytes() -> int:
    """The size of this process's address space."""
    if process.HAS_PROC:
        return int(_STATM.read_bytes().split()[0]) * resource.getpagesize()
    import psutil

    return int(psutil.Process().memory_info().vms)


def _available_bytes() -> int:
    if process.HAS_PROC and (match := _AVAILABLE.search(Path("/proc/meminfo").read_text())):
        return int(match[1]) * 1024
    import psutil

    return int(psutil.virtual_memory().available)


def _free_gpu() -> int:
    """On the GPU that holds most: asking one that is not in use would start a context on it."""
    cuda = sys.modules["torch"].cuda
    allocated, index = max(
        (device.cuda_statistic(gpu, "allocated_bytes"), gpu) for gpu in range(cuda.device_count())
    )
    cached = device.cuda_statistic(index, "reserved_bytes") - allocated
    return int(cuda.mem_get_info(index)[0] + cached)


def _free_xla() -> int:
    return device.xla_memory("bytes_limit") - device.xla_memory("bytes_used")


def _free_descriptors() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return (sys.maxsize if limit == resource.RLIM_INFINITY else limit) - process.descriptor_count()
