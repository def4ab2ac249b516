"""Every meter, one row each, and the set of them that a process has.

A new meter is a reader and a row.
"""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import partial

from .._base.harmless import reraise_if_from_handler
from . import counters, cuda, heap, process, workers
from .errors import READ_ERRORS, UnreadableError


class Noise(Enum):
    """How a healthy loop moves a meter. `_judge/limits.py` has the figures for each."""

    HEAP = "an allocator's bytes in use, with its caches of small blocks"
    EXACT = "a device allocator's own count"
    SEGMENTS = "large blocks, which a cache takes now and then"
    OUTSIDE_HEAP = "the pages that a process has outside malloc"
    PAGES = "what the kernel has committed"
    COUNT = "things, not bytes"


class Resource(Enum):
    """What a leak uses up."""

    MEMORY = "free memory"
    GPU = "the GPU's free memory"
    XPU = "the XPU's free memory"
    XLA = "the XLA device's free memory"
    DESCRIPTORS = "file descriptors"
    SHM = "/dev/shm"


@dataclass(frozen=True)
class Meter:
    label: str
    noise: Noise
    uses_up: Resource | None = None
    within: str | None = None  # the meter that reads all of this memory, and more
    explanation: str = ""  # of growth here, where the label leaves the cure open

    # Reading it. None in place of a reading means that there is nothing to read just now.
    read: Callable[[], int | None] | None = None
    read_peak: Callable[[], int] | None = None  # the device's own high-water mark
    # Whether this process has the meter yet. Asking is cheap, and never starts a device.
    when: Callable[[], object] = lambda: True
    stands_in_for: str | None = None  # it is read only where that meter cannot be
    is_slow: bool = False  # a reading takes milliseconds
    survives_fork: bool = True  # False for a runtime with threads and locks
    in_workers: bool = False  # it reads child processes, where no holder can be named
    from_outside: bool = False  # the command reads it, of a process that does not explain itself
    is_machine_wide: bool = False  # another program may be what moves it
    fills_shm: bool = False  # it may also use up /dev/shm, which has a size of its own
    over_ranks: Callable[[list[int]], int] | None = sum  # None if pages would count twice
    on_one_gpu: str = ""  # the field of `cuda.GpuUse` that follows it
    in_script: str = ""  # the function that reads it in an exported script, as code

    # Judging it.
    is_judged: bool = True  # False where it only explains another, or is judged on request
    is_saved: bool = True  # False where it only helps to judge the others
    is_device: bool = False  # it reads the bytes of live tensors on a device
    ignores_tuning: bool = False  # its noise is like the heap's, but tuning malloc does not help
    is_required: bool = False  # nothing is clean if it cannot be read
    counts: str = ""  # the column of a holder's sizes that it counts
    # It is the process's pages less the heap, and is read only in a user's process.
    is_outside_heap: bool = False

    @property
    def is_count(self) -> bool:
        return self.noise is Noise.COUNT

    @property
    def is_in_use(self) -> bool:
        """Whether it reads bytes in use, which fall as soon as something is freed."""
        return self.noise in (Noise.HEAP, Noise.EXACT)

    @property
    def finds_leaks(self) -> bool:
        """Whether some bytes of this process are read by this meter and by none that is finer."""
        is_coarser = self.noise in (Noise.PAGES, Noise.SEGMENTS) and self.within is not None
        return not (self.is_count or self.in_workers or self.is_machine_wide or is_coarser)

    @property
    def can_be_held(self) -> bool:
        """Whether a search in the process that reads it could find what holds this memory."""
        return not (self.in_workers or self.from_outside or self.is_machine_wide)


_CUDA = partial(Meter, uses_up=Resource.GPU, when=cuda.is_counting)
_HOST = partial(Meter, uses_up=Resource.MEMORY)
_OWN = partial(_HOST, within="resident")
_DEVICE = partial(Meter, noise=Noise.EXACT, is_device=True, is_required=True)
_WORKERS = partial(_HOST, noise=Noise.PAGES, in_workers=True, is_slow=True)
_COUNT = partial(Meter, noise=Noise.COUNT)

# The first of these that a process has is its main meter.
METERS = {
    "cuda_allocated": _DEVICE(
        "CUDA allocated",
        uses_up=Resource.GPU,
        within="cuda_reserved",
        explanation="live tensors on the GPU; empty_cache() cannot free them",
        read=partial(cuda.total, "allocated_bytes"),
        read_peak=partial(cuda.total, "allocated_bytes", "peak"),
        when=cuda.is_counting,
        on_one_gpu="allocated",
        in_script='lambda: gpu()["allocated_bytes"]["all"]["current"]',
    ),
    "xla_allocated": _DEVICE(
        "XLA device memory",
        uses_up=Resource.XLA,
        read=counters.xla_bytes,
        read_peak=partial(counters.xla_bytes, "peak_bytes_used"),
        when=counters.xla_has_own_memory,
        survives_fork=False,
    ),
    "mps_allocated": _DEVICE(
        "MPS allocated",
        uses_up=Resource.MEMORY,
        within="mps_driver",
        read=counters.mps_bytes,
        when=counters.mps_has_started,
        survives_fork=False,
    ),
    "xpu_allocated": _DEVICE(
        "XPU allocated",
        uses_up=Resource.XPU,
        read=counters.xpu_bytes,
        when=counters.xpu_has_started,
        survives_fork=False,
    ),
    "heap": _OWN(
        "heap in use", Noise.HEAP, read=heap.heap_bytes, when=heap.is_whole, in_script="heap"
    ),
    # A figure's meter: the highest reading of `heap`, where none was taken inside a step.
    "heap_at_steps": Meter("heap in use, between steps", Noise.HEAP, is_judged=False),
    "resident": _HOST(
        "resident set",
        Noise.PAGES,
        read=process.resident_bytes,
        over_ranks=None,
        in_script="resident",
        is_judged=False,
    ),
    # The process's own pages, less `heap` and malloc's free space.
    "unexplained": _HOST(
        "memory outside the heap", Noise.OUTSIDE_HEAP, within="beyond_heap", is_outside_heap=True
    ),
    # The same with that free space, so that it also grows as the heap fragments.
    "beyond_heap": _OWN("resident memory beyond the heap", Noise.PAGES, is_outside_heap=True),
    # These three stand in for `heap` where it cannot be read whole.
    "malloc": _OWN(
        "malloc in use",
        Noise.HEAP,
        read=heap.malloc_bytes,
        when=lambda: not heap.is_whole() and heap.allocator(),
    ),
    "python_heap": _OWN(
        "Python's small objects",
        Noise.HEAP,
        read=heap.python_bytes,
        when=lambda: not heap.is_whole() and heap.can_read_python_bytes(),
    ),
    "cpu_tensors": _OWN(
        "CPU tensors' data",
        Noise.EXACT,
        read=heap.cpu_tensor_bytes,
        when=lambda: "torch.nn.parameter" in sys.modules and not heap.holds_tensors(),
        is_slow=True,
        is_required=True,
    ),
    "shared": _OWN(
        "shared memory",
        Noise.HEAP,
        read=process.shared_bytes,
        when=lambda: process.HAS_PROC,
        over_ranks=None,
        in_script='lambda: resident("RssShmem")',
        ignores_tuning=True,
        fills_shm=True,
    ),
    "shm_files": _HOST(
        "files in /dev/shm", Noise.PAGES, is_slow=True, is_machine_wide=True, fills_shm=True
    ),
    "own_pages": _HOST("resident memory", Noise.OUTSIDE_HEAP, from_outside=True),
    # Read by whoever started the processes: `process.tree_bytes`.
    "tree": _HOST("PSS of the process tree", Noise.PAGES, in_script="process_tree"),
    "workers": _WORKERS(
        "worker processes", within="worker_pages", read=workers.kept_bytes, in_script="workers"
    ),
    "worker_pages": _WORKERS("worker processes' pages", within="tree", read=workers.page_bytes),
    "worker_gpu": _WORKERS(
        "child processes' GPU memory",
        uses_up=Resource.GPU,
        within="cuda_other",
        read=workers.gpu_bytes,
        is_required=True,
    ),
    "cuda_reserved": _CUDA(
        "CUDA reserved",
        Noise.SEGMENTS,
        within="cuda_driver",
        explanation="the allocator's cache, not live tensors: growing shapes, or CUDA graphs?",
        read=partial(cuda.total, "reserved_bytes"),
        read_peak=partial(cuda.total, "reserved_bytes", "peak"),
        on_one_gpu="reserved",
        in_script='lambda: gpu()["reserved_bytes"]["all"]["current"]',
    ),
    "cuda_pinned": _HOST(
        "pinned memory",
        Noise.SEGMENTS,
        within="shared",
        explanation="page-locked host memory, from pin_memory() or non_blocking copies",
        read=cuda.pinned_bytes,
        when=cuda.has_started,
        in_script='lambda: pinned()["allocated_bytes"]["current"]',
    ),
    "cuda_driver": _CUDA(
        "GPU memory by the driver",
        Noise.SEGMENTS,
        explanation="GPU memory that torch does not count: another library's, CUDA's own, or "
        "tensors that bypass the caching allocator",
        read=cuda.driver_bytes,
        when=cuda.gpus_in_use,
        on_one_gpu="in_use",
        in_script="lambda: -torch.cuda.mem_get_info()[0]",
    ),
    # It may be another process's, so its growth forbids `clean` and proves no leak.
    "cuda_other": _CUDA(
        "GPU memory outside torch's allocator",
        Noise.SEGMENTS,
        read=cuda.other_bytes,
        when=lambda: True,
        stands_in_for="cuda_driver",
        over_ranks=max,  # ranks that share a GPU each read all of it
        on_one_gpu="in_use",
        is_judged=False,
        is_required=True,
    ),
    "mps_driver": _HOST(
        "MPS memory by the driver",
        Noise.SEGMENTS,
        read=counters.mps_driver_bytes,
        when=counters.mps_has_started,
        survives_fork=False,
    ),
    # Tells memory that is newly mapped from pages of an old buffer that are newly touched.
    "mapped": Meter(
        "address space", Noise.PAGES, read=process.mapped_bytes, is_judged=False, is_saved=False
    ),
    "python_blocks": _COUNT("Python blocks", read=sys.getallocatedblocks, is_judged=False),
    "collectives": _COUNT(
        "recorded collectives",
        read=counters.recorded_collectives,
        when=counters.distributed_has_started,
        survives_fork=False,
        is_judged=False,
        is_saved=False,
    ),
    "threads": _COUNT(
        "threads",
        read=process.thread_count,
        in_script='lambda: len(os.listdir("/proc/self/task"))',
        counts="threads",
    ),
    "descriptors": _COUNT(
        "descriptors",
        uses_up=Resource.DESCRIPTORS,
        read=process.descriptor_count,
        in_script='lambda: len(os.listdir("/proc/self/fd"))',
        counts="descriptors",
    ),
    "xla_tensors": _COUNT(
        "XLA tensors",
        read=counters.xla_tensors,
        when=counters.xla_has_started,
        survives_fork=False,
        in_script='lambda: counter("CreateXlaTensor") - counter("DestroyXlaTensor")',
        counts="tensors",
    ),
    "xla_graphs": _COUNT(
        "compiled XLA graphs",
        read=counters.xla_graphs,
        when=counters.xla_has_started,
        survives_fork=False,
        in_script="torch_xla.runtime.get_num_cached_compilation_graph",
    ),
    "jittor_vars": _COUNT(
        "live Jittor variables",
        read=counters.jittor_variables,
        when=counters.jittor_has_started,
        survives_fork=False,
    ),
}
DEVICE_METERS = [name for name, meter in METERS.items() if meter.is_device]

_WITHIN = {
    outer: [name for name, meter in METERS.items() if meter.within == outer]
    for outer in (None, *METERS)
}


def label_of(name: str) -> str:
    """A later release's record may name a meter that this one does not know."""
    return METERS[name].label if name in METERS else name


def is_count(name: str) -> bool:
    return name in METERS and METERS[name].is_count


def total_of(name: str, amounts: Mapping[str, float]) -> float:
    """A meter's amount, or the sum of those within it if that is more."""
    return max(amounts.get(name, 0), total_within(name, amounts))


def total_within(outer: str, amounts: Mapping[str, float]) -> float:
    return sum(total_of(name, amounts) for name in _WITHIN[outer])


def by_resource(amounts: Mapping[str, float]) -> dict[Resource, float]:
    """What gains on these meters take from each resource. Meters that overlap count once."""
    taken: dict[Resource, float] = {}
    for name in _WITHIN[None]:
        if (resource := METERS[name].uses_up) and (amount := total_of(name, amounts)) > 0:
            taken[resource] = taken.get(resource, 0) + amount
    if shared := sum(max(amount, 0) for name, amount in amounts.items() if METERS[name].fills_shm):
        taken[Resource.SHM] = shared
    return taken


def collected_meter(name: str, read: Collection[str]) -> str:
    """What a collection frees leaves the heap at once, and pages or segments only by luck."""
    if METERS[name].is_in_use or METERS[name].is_count:
        return name
    return next(
        (
            inner
            for inner in _WITHIN["resident"]
            if METERS[inner].noise is Noise.HEAP and inner in read
        ),
        name,
    )


def between_steps(name: str) -> str:
    """The meter of a peak that is only the highest reading of a trace."""
    return "heap_at_steps" if name == "heap" else name


Readings = dict[str, int]


class MeterSet:
    """A meter that cannot be read is left out, and `notes` says why."""

    def __init__(self, without: Collection[str] = ()) -> None:
        self.readers: dict[str, Callable[[], int | None]] = {}
        self._waiting = {n: meter for n, meter in METERS.items() if meter.read and n not in without}
        self._unreadable: dict[str, str] = {}
        self.add_new_meters()

    def add_new_meters(self) -> list[str]:
        """Take in the meters of devices that have started since, and name them."""
        new = []
        for name, meter in list(self._waiting.items()):
            if meter.stands_in_for and meter.stands_in_for not in self._unreadable:
                continue
            try:
                if meter.read and meter.when():
                    meter.read()  # the first reading also sets the meter up
                    self.readers[name] = meter.read
                    del self._waiting[name]
                    new.append(name)
            except READ_ERRORS as error:
                reraise_if_from_handler(error)
                self._leave_out(name, error)
        return new

    def read(self, only: Collection[str] = METERS) -> Readings:
        readings = {}
        for name in only:
            try:
                if name in self.readers and (value := self.readers[name]()) is not None:
                    readings[name] = value
            except READ_ERRORS as error:
                reraise_if_from_handler(error)
                self._leave_out(name, error)
        return readings

    def _leave_out(self, name: str, error: Exception) -> None:
        self._waiting.pop(name, None)
        self.readers.pop(name, None)
        why, _, _ = str(error).partition("\n")
        is_ours = isinstance(error, UnreadableError)
        self._unreadable[name] = why if is_ours else f"it raised {type(error).__name__}: {why}"

    def peaks(self) -> Readings:
        return {name: read() for name in self.readers if (read := METERS[name].read_peak)}

    @property
    def notes(self) -> list[str]:
        """What was not read, and what stood in."""
        notes = [
            f"Not measured: {METERS[name].label}; {why}." for name, why in self._unreadable.items()
        ]
        if "cuda_allocated" in self._waiting and cuda.has_started():
            notes.append(
                "Not measured: CUDA allocated; torch's caching allocator is off or unused."
            )
        if why := heap.why_malloc_is_blind():
            notes.append(f"The heap is read in parts, beside the resident set: {why}.")
        elif (name := heap.allocator()) != "glibc":
            notes.append(f"The heap is {name}'s count, which rounds each block up to a size class.")
        if not process.HAS_PROC:
            notes.append("There is no /proc: a process tree is summed without its shared pages.")
        return notes

    @property
    def blind(self) -> list[str]:
        """Memory that is known to be out of sight, so that no verdict may be `clean`."""
        unseen = [f"tensors on the {name} device" for name in counters.unread_devices()]
        for name in self._unreadable:
            meter = METERS[name]
            if meter.is_required and not (meter.is_device and self._is_read(meter.within)):
                unseen.append(meter.label)
        if not heap.allocator():
            unseen.append("a small leak in malloc")
        if not heap.can_read_python_bytes():
            unseen.append("a small leak of Python objects")
        return [f"No meter here can see {what}." for what in unseen]

    def _is_read(self, name: str | None) -> bool:
        """By that meter, its stand-in, or one around it."""
        if name is None:
            return False
        is_read = any(name in (other, METERS[other].stands_in_for) for other in self.readers)
        return is_read or self._is_read(METERS[name].within)
