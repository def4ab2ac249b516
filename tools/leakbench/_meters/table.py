"""Every meter, one row each."""

from dataclasses import dataclass
from enum import Enum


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
    XLA = "the XLA device's free memory"
    DESCRIPTORS = "the allowed open files"


@dataclass(frozen=True)
class Meter:
    label: str
    noise: Noise
    uses_up: Resource | None = None
    is_judged: bool = True  # False where it only explains another, or is judged on request
    is_device: bool = False  # it reads the bytes of live tensors on a device

    @property
    def is_count(self) -> bool:
        return self.noise is Noise.COUNT


# The first of these that a process has is its main meter.
METERS = {
    "cuda_allocated": Meter("CUDA allocated", Noise.EXACT, Resource.GPU, is_device=True),
    "xla_allocated": Meter("XLA device memory", Noise.EXACT, Resource.XLA, is_device=True),
    "heap": Meter("heap in use", Noise.HEAP, Resource.MEMORY),
    "heap_at_steps": Meter("heap in use, between steps", Noise.HEAP, is_judged=False),
    "resident": Meter("resident set", Noise.PAGES, Resource.MEMORY, is_judged=False),
    "python_heap": Meter("Python's small objects", Noise.HEAP, Resource.MEMORY),
    "shared": Meter("shared memory", Noise.HEAP, Resource.MEMORY),
    "tree": Meter("PSS of the process tree", Noise.PAGES, Resource.MEMORY),
    "workers": Meter("worker processes", Noise.PAGES, Resource.MEMORY),
    "cuda_reserved": Meter("CUDA reserved", Noise.SEGMENTS, Resource.GPU),
    "cuda_pinned": Meter("pinned memory", Noise.SEGMENTS, Resource.MEMORY),
    "cuda_driver": Meter("GPU memory by the driver", Noise.SEGMENTS, Resource.GPU),
    "mapped": Meter("address space", Noise.PAGES, is_judged=False),
    "python_blocks": Meter("Python blocks", Noise.COUNT, is_judged=False),
    "collectives": Meter("recorded collectives", Noise.COUNT, is_judged=False),
    "threads": Meter("threads", Noise.COUNT),
    "descriptors": Meter("descriptors", Noise.COUNT, Resource.DESCRIPTORS),
    "xla_tensors": Meter("XLA tensors", Noise.COUNT),
    "xla_graphs": Meter("compiled XLA graphs", Noise.COUNT),
    "jittor_vars": Meter("live Jittor variables", Noise.COUNT),
}


def label_of(name: str) -> str:
    """A later release's record may name a meter that this one does not know."""
    return METERS[name].label if name in METERS else name


def is_count(name: str) -> bool:
    return name in METERS and METERS[name].is_count
