"""How much is left of what a leak uses up."""

import contextlib
import resource
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from .._meters import cuda, process, xla
from .._meters.capacity import free_memory
from .._meters.errors import UnreadableError
from .._meters.table import Resource

MEMORY, GPU = Resource.MEMORY.value, Resource.GPU.value
XLA, DESCRIPTORS = Resource.XLA.value, Resource.DESCRIPTORS.value


@dataclass(frozen=True)
class Outlook:
    """What runs out first, and when, if the growth goes on as it is."""

    resource: str
    steps: int


def demands(amounts: Mapping[str, float]) -> dict[str, float]:
    """What gains on these meters take from each resource. Meters that overlap count once."""

    def most(*meters: str) -> float:
        return max(amounts.get(meter, 0) for meter in meters)

    heap = sum(map(most, ("heap", "python_heap", "malloc", "cpu_tensors")))
    own = max(heap + most("shared", "cuda_pinned"), most("resident"))
    taken = {
        MEMORY: own + most("workers") + most("mps_allocated", "mps_driver"),
        GPU: most("cuda_allocated", "cuda_reserved", "cuda_driver"),
        XLA: most("xla_allocated"),
        DESCRIPTORS: most("descriptors"),
    }
    return {name: amount for name, amount in taken.items() if amount > 0}


def left(name: str) -> int:
    readers = {
        MEMORY: free_memory,
        GPU: cuda.free_bytes,
        XLA: _free_xla,
        DESCRIPTORS: _free_descriptors,
    }
    return max(readers[name](), 0)


def outlook(rates: Mapping[str, float]) -> Outlook | None:
    outlooks = []
    for name, rate in demands(rates).items():
        # A device that has failed answers no more questions, and the verdict must still be given.
        with contextlib.suppress(RuntimeError, UnreadableError):
            outlooks.append(Outlook(name, int(left(name) / rate)))
    return min(outlooks, key=lambda it: it.steps, default=None)


def _free_xla() -> int:
    return xla.memory("bytes_limit") - xla.memory("bytes_used")


def _free_descriptors() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return (sys.maxsize if limit == resource.RLIM_INFINITY else limit) - process.descriptor_count()
