"""Which meters an exported script reads, and the code that reads each."""

from dataclasses import dataclass

from .._base.units import MIB
from .._judge import limits
from .._meters.table import METERS
from .._runner.plan import Plan


@dataclass(frozen=True)
class Reader:
    """A row of the script's METERS."""

    label: str
    code: str  # of a function without arguments
    per_step: int
    in_all: str  # as code too


@dataclass(frozen=True)
class Compared:
    """The figure on which leaky is held against fixed, outside the growth kind."""

    title: str
    code: str
    margin: str
    start: str = ""  # runs before the baseline is read
    at_end: bool = False  # the last reading counts, and not the highest


_READERS = {
    "heap": ("heap bytes", "heap"),
    "resident": ("resident bytes", "resident"),
    "tree": ("tree PSS bytes", "process_tree"),
    "workers": ("workers' bytes", "workers"),
    "threads": ("threads", 'lambda: len(os.listdir("/proc/self/task"))'),
    "descriptors": ("open files", 'lambda: len(os.listdir("/proc/self/fd"))'),
    "xla_tensors": (
        "XLA tensors",
        'lambda: counter("CreateXlaTensor") - counter("DestroyXlaTensor")',
    ),
    "xla_graphs": ("XLA programs", "torch_xla.runtime.get_num_cached_compilation_graph"),
    "cuda_allocated": ("CUDA allocated", 'lambda: gpu()["allocated_bytes"]["all"]["current"]'),
    "cuda_reserved": ("CUDA reserved", 'lambda: gpu()["reserved_bytes"]["all"]["current"]'),
    "cuda_pinned": ("pinned bytes", 'lambda: pinned()["allocated_bytes"]["current"]'),
    # torch has no figure for one process. Only changes are shown, so the total can be left out.
    "cuda_driver": ("whole GPU, in use", "lambda: -torch.cuda.mem_get_info()[0]"),
}
_WATCH_OPERATORS = """\
peak = HeapPeak().__enter__()  # on for the rest of this process
torch.ones(1)  # it sets itself up at its first operator
peak.highest = heap()"""


def readers_for(plan: Plan, has_workers: bool) -> dict[str, Reader]:
    readers = {}
    for name in _meter_names(plan, has_workers):
        limit = _limits(plan, name)
        intended = 0 if METERS[name].is_count else plan.scenario.facts.intended_growth
        per_step = round(max(limit.per_step, intended))
        readers[name] = Reader(*_READERS[name], per_step, _as_code(limit.noise))
    return readers


def _meter_names(plan: Plan, has_workers: bool) -> list[str]:
    facts = plan.scenario.facts
    # Ours say where they show. A user's file may not, so it also gets the meters for the leaks
    # that can leave no mark on the heap. A release may move a leak from allocated to reserved.
    shown = {facts.memory, "reserved", *([] if plan.scenario.built_in else ["handles"])}
    if facts.kind in ("retention", "duplication"):
        names = ["tree" if has_workers else "resident"]
    else:
        names = ["resident"] * facts.resident + ["heap"] + ["workers"] * has_workers
    if plan.backend == "cuda":
        on_gpu = [f"cuda_{it}" for it in ("reserved", "pinned", "driver") if it in shown]
        names = ["cuda_allocated", *on_gpu, *names]
    if plan.backend == "xla":
        names += ["xla_tensors", "xla_graphs"]
    return names + ["threads", "descriptors"] * ("handles" in shown)


def _limits(plan: Plan, name: str) -> limits.Limits:
    if name == "heap" and plan.backend == "xla":
        return limits.XLA_HEAP
    if name == "heap" and plan.on_exact_heap:
        return limits.EXACT_HEAP
    return limits.WORKERS if name == "workers" else limits.LIMITS[METERS[name].noise]


def compared_for(plan: Plan, has_workers: bool) -> Compared | None:
    kind = plan.scenario.facts.kind
    exact, pages = _as_code(limits.EXACT_MARGIN), _as_code(limits.RESIDENT_MARGIN)
    if kind == "growth":
        return None
    if plan.backend == "cuda" and not plan.on_resident:
        start = "torch.cuda.reset_peak_memory_stats()"
        code = 'gpu()["allocated_bytes"]["all"]["peak"]'
        return Compared("Peak of CUDA allocated bytes", code, exact, start)
    at_end = kind == "retention"
    if has_workers:
        title = f"{'Last' if at_end else 'Highest'} PSS of the process tree in bytes"
        return Compared(title, "process_tree()", pages, at_end=at_end)
    if at_end:
        return Compared("Resident bytes at the end", "resident()", pages, at_end=True)
    if plan.on_exact_heap:
        return Compared("Peak of heap bytes", "peak.highest", exact, _WATCH_OPERATORS)
    start = 'print(5, file=open("/proc/self/clear_refs", "w"))  # restart the high-water mark'
    return Compared("Peak of resident bytes", 'resident("VmHWM")', pages, start)


def _as_code(size: float) -> str:
    if size < MIB:
        return str(round(size))
    return "2**20" if size == MIB else f"{size / MIB:g} * 2**20"
