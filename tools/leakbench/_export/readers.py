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


_WATCH_OPERATORS = """\
peak = HeapPeak().__enter__()  # on for the rest of this process
torch.ones(1)  # it sets itself up at its first operator
peak.highest = heap()"""


def readers_for(plan: Plan, has_workers: bool) -> dict[str, Reader]:
    heap = limits.heap_limits(on_xla=plan.backend == "xla", is_tuned=plan.on_exact_heap)
    readers = {}
    for name in _meter_names(plan, has_workers):
        limit = limits.limits_of(name, heap, plan.scenario.facts.intended_growth)
        # torch has no figure for one process. Only changes are shown, so the GPU's will do.
        label = "whole GPU, in use" if name == "cuda_driver" else METERS[name].label
        readers[name] = Reader(
            label, METERS[name].in_script, round(limit.per_step), _as_code(limit.noise)
        )
    return readers


def _meter_names(plan: Plan, has_workers: bool) -> list[str]:
    facts = plan.scenario.facts
    # Ours say where they show. A user's file may not, so it also gets the meters for the leaks
    # that can leave no mark on the heap. A release may move a leak from allocated to reserved.
    shown = {facts.memory, "reserved", *([] if plan.scenario.built_in else ["handles"])}
    if facts.kind in ("retention", "duplication"):
        names = ["tree" if has_workers else "resident"]
    else:
        names = ["resident", "heap"] if facts.resident else ["heap"]
        names += ["workers"] if has_workers else []
    if plan.backend == "cuda":
        on_gpu = [f"cuda_{it}" for it in ("reserved", "pinned", "driver") if it in shown]
        names = ["cuda_allocated", *on_gpu, *names]
    if plan.backend == "xla":
        names += ["xla_tensors", "xla_graphs"]
    return [*names, "threads", "descriptors"] if "handles" in shown else names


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
