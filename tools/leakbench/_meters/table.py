"""Every meter, one row each. A new meter is a reader and a row."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial

from . import accelerators, collectives, cuda, heap, malloc, process, workers, xla


class Noise(Enum):
    """How a healthy loop moves a meter. `_judge/limits.py` has the figures for each."""

    HEAP = "an allocator's bytes in use, with its caches of small blocks"
    EXACT = "a device allocator's own count"
    SEGMENTS = "large blocks, which a cache takes now and then"
    PAGES = "what the kernel has committed"
    COUNT = "things, not bytes"


class Resource(Enum):
    """What a leak uses up."""

    MEMORY = "free memory"
    GPU = "the GPU's free memory"
    XPU = "the XPU's free memory"
    XLA = "the XLA device's free memory"
    DESCRIPTORS = "the allowed open files"


@dataclass(frozen=True)
class Meter:
    label: str
    noise: Noise
    uses_up: Resource | None = None
    is_judged: bool = True  # False where it only explains another, or is judged on request
    is_device: bool = False  # it reads the bytes of live tensors on a device
    in_workers: bool = False  # it reads child processes, where no holder can be named
    is_saved: bool = True  # False where it only helps to judge the others
    is_slow: bool = False  # a reading takes milliseconds
    # None in place of a reading means that there is nothing to read just now.
    read: Callable[[], int | None] | None = None
    read_peak: Callable[[], int] | None = None  # the device's own high-water mark
    # Whether this process has the meter yet. Asking is cheap, and never starts a device.
    when: Callable[[], object] = lambda: True
    stands_in_for: str | None = None  # it is read only where that meter cannot be

    @property
    def is_count(self) -> bool:
        return self.noise is Noise.COUNT


def _jittor_variables() -> int:
    return int(sys.modules["jittor"].liveness_info()["lived_vars"])


_CUDA = partial(Meter, uses_up=Resource.GPU, when=cuda.is_counting)
_MPS = partial(Meter, uses_up=Resource.MEMORY, when=accelerators.mps_has_started)
_HOST = partial(Meter, uses_up=Resource.MEMORY)
_WORKERS = partial(_HOST, noise=Noise.PAGES, in_workers=True, is_slow=True)
_COUNT = partial(Meter, noise=Noise.COUNT)

# The first of these that a process has is its main meter.
METERS = {
    "cuda_allocated": _CUDA(
        "CUDA allocated",
        Noise.EXACT,
        is_device=True,
        read=partial(cuda.total, "allocated_bytes"),
        read_peak=partial(cuda.total, "allocated_bytes", "peak"),
    ),
    "xla_allocated": Meter(
        "XLA device memory",
        Noise.EXACT,
        Resource.XLA,
        is_device=True,
        read=xla.memory,
        read_peak=partial(xla.memory, "peak_bytes_used"),
        when=xla.has_own_memory,
    ),
    "mps_allocated": _MPS(
        "MPS allocated", Noise.EXACT, is_device=True, read=accelerators.mps_bytes
    ),
    "xpu_allocated": Meter(
        "XPU allocated",
        Noise.EXACT,
        Resource.XPU,
        is_device=True,
        read=accelerators.xpu_bytes,
        when=accelerators.xpu_has_started,
    ),
    "heap": _HOST("heap in use", Noise.HEAP, read=heap.heap_bytes, when=heap.is_whole),
    # A figure's meter: the highest reading of `heap`, where none was taken inside a step.
    "heap_at_steps": Meter("heap in use, between steps", Noise.HEAP, is_judged=False),
    "resident": _HOST("resident set", Noise.PAGES, is_judged=False, read=process.resident_bytes),
    # The process's own pages, less `heap` and malloc's free space. Read only in a user's process.
    "unexplained": _HOST("memory outside the heap", Noise.PAGES, is_judged=False),
    # These three stand in for `heap` where it cannot be read whole.
    "python_heap": _HOST(
        "Python's small objects",
        Noise.HEAP,
        read=heap.python_bytes,
        when=lambda: not heap.is_whole() and heap.can_read_python_bytes(),
    ),
    "malloc": _HOST(
        "malloc in use",
        Noise.HEAP,
        read=malloc.malloc_bytes,
        when=lambda: not heap.is_whole() and malloc.allocator(),
    ),
    "cpu_tensors": _HOST(
        "CPU tensors' data",
        Noise.EXACT,
        is_slow=True,
        read=heap.cpu_tensor_bytes,
        when=lambda: "torch.nn.parameter" in sys.modules and not malloc.holds_tensors(),
    ),
    "shared": _HOST(
        "shared memory", Noise.HEAP, read=process.shared_bytes, when=lambda: process.HAS_PROC
    ),
    # Read by whoever started the processes: `process.tree_bytes`.
    "tree": _HOST("PSS of the process tree", Noise.PAGES),
    "workers": _WORKERS("worker processes", read=workers.kept_bytes),
    "worker_pages": _WORKERS("worker processes' pages", read=workers.page_bytes),
    "worker_gpu": _WORKERS(
        "child processes' GPU memory", uses_up=Resource.GPU, read=workers.gpu_bytes
    ),
    "cuda_reserved": _CUDA(
        "CUDA reserved",
        Noise.SEGMENTS,
        read=partial(cuda.total, "reserved_bytes"),
        read_peak=partial(cuda.total, "reserved_bytes", "peak"),
    ),
    "cuda_pinned": _HOST(
        "pinned memory", Noise.SEGMENTS, read=cuda.pinned_bytes, when=cuda.has_started
    ),
    "cuda_driver": _CUDA(
        "GPU memory by the driver", Noise.SEGMENTS, read=cuda.driver_bytes, when=cuda.gpus_in_use
    ),
    # It may be another process's, so its growth forbids `clean` and proves no leak.
    "cuda_other": _CUDA(
        "other GPU memory, of all processes",
        Noise.SEGMENTS,
        is_judged=False,
        read=cuda.other_bytes,
        stands_in_for="cuda_driver",
        when=lambda: True,
    ),
    "mps_driver": _MPS(
        "MPS memory by the driver", Noise.SEGMENTS, read=accelerators.mps_driver_bytes
    ),
    # Tells memory that is newly mapped from pages of an old buffer that are newly touched.
    "mapped": Meter(
        "address space", Noise.PAGES, is_judged=False, is_saved=False, read=process.mapped_bytes
    ),
    "python_blocks": _COUNT("Python blocks", is_judged=False, read=sys.getallocatedblocks),
    "collectives": _COUNT(
        "recorded collectives",
        is_judged=False,
        is_saved=False,
        read=collectives.recorded,
        when=collectives.has_started,
    ),
    "threads": _COUNT("threads", read=process.thread_count),
    "descriptors": _COUNT(
        "descriptors", uses_up=Resource.DESCRIPTORS, read=process.descriptor_count
    ),
    "xla_tensors": _COUNT("XLA tensors", read=xla.live_tensors, when=xla.has_started),
    "xla_graphs": _COUNT("compiled XLA graphs", read=xla.compiled_graphs, when=xla.has_started),
    "jittor_vars": _COUNT(
        "live Jittor variables",
        read=_jittor_variables,
        when=lambda: hasattr(sys.modules.get("jittor"), "liveness_info"),
    ),
}


def label_of(name: str) -> str:
    """A later release's record may name a meter that this one does not know."""
    return METERS[name].label if name in METERS else name


def is_count(name: str) -> bool:
    return name in METERS and METERS[name].is_count
