"""What would cure the growth, by where most of its bytes are and what holds them."""

import functools
from typing import NamedTuple

from .._base.errors import UsageError
from .._holders import Holder
from .._judge.decision import Verdict
from .._judge.limits import DEFAULT_HEAP, RISES, TENTH
from .._meters.table import METERS
from .._scenario.catalogue import Scenario, catalogue
from .result_data import Measured, ResultData


class Advice(NamedTuple):
    text: str = ""
    evidence: str = ""  # of the scenario that has the same cure


_BY_EVIDENCE = {
    "notebook": "IPython keeps every cell's result in Out. End the cell with `;`, or clear Out.",
    "traceback": "Keep the error's text, not the exception: it holds every variable of its frames.",
    "threads": "Stop and join each thread when its work is done, or use one pool for all of it.",
    "descriptors": "Close what you open. A worker's tensor holds a descriptor, so keep a clone().",
    "hooks": "Register the hook once, or remove it after each use with its handle's remove().",
    "optimizer": "Delete a parameter's entry from the optimizer when you replace the parameter.",
    "pending-sync": "Call torch_xla.sync() at the end of each step.",
    "graph-chain": "Detach what you carry from step to step, or compute it under torch.no_grad().",
    "cache": "Key the cache on plain values, never on self or a tensor, and give it a maxsize.",
    "view": "Copy the part that you keep, with clone() or copy(): a view holds all of its base.",
}
_CLEAR = "Clear or reset it once you have used what it holds, or keep only a running result."
_GRAPHS = Advice(
    "Keep loss.item() or output.detach(), not a tensor that has a graph.", "graph-list"
)
_GRAPHS_TOO = "Its tensors also have graphs, so detach them; that alone will not stop the growth."
_HOOK = (
    "A hook that is still on the model adds to it. Call its handle's remove() when you are done."
)
_SHARED = (
    "It belongs to a class or a module, so it outlives whatever adds to it. Remove each entry when "
    "it is done with, or clear it between uses."
)
_LINKED = "Each object refers to the one before it. Clear that link, or carry a copy without it."
_ATEXIT = (
    "Each atexit callback keeps its object for good. Call atexit.unregister() when it is done."
)
_CYCLE = "Break the reference cycle, with a weakref or by clearing the link, or call gc.collect()."
_GRAPH_CYCLE = (
    "A tensor and its own graph hold each other. Run this under torch.no_grad(), or detach what is "
    "written back into a tensor, a .grad or a ctx."
)
_NATIVE = (
    "A library keeps it, where Python cannot free it. Try another release, or reuse its objects."
)
_GAPS_SETTINGS = "MALLOC_MMAP_THRESHOLD_=65536 and MALLOC_ARENA_MAX=2"
GAPS = f"the gaps between malloc's blocks grow, which {_GAPS_SETTINGS} limit"
_GAPS_CURE = (
    "These are gaps in the heap: small blocks that stay keep large freed ones from being reused. "
    f"Keep numbers and not small tensors from each step, or start Python with {_GAPS_SETTINGS}."
)
_LOST = (
    "Nothing in Python refers to them, so an extension has kept a reference to each. Look at the "
    "calls that they are passed to, and try another release of that library."
)
_WORKERS = (
    "Try num_workers=0, so that the search can name it. If the growth then goes, the workers copy "
    "Python objects as they read them: store the data set in arrays."
)
_SHAPES = Advice(
    "This growth is typical of a native cache with an entry for each input shape. If your "
    "shapes vary, pad them to a few.",
    "native-shapes",
)


def advice_for(result: ResultData) -> Advice:
    measured = result.measured
    if measured is None:
        return Advice()
    if result.verdict is Verdict.LEAK and METERS[result.meter].in_workers:
        return Advice(_WORKERS)
    if measured.cycle and (measured.is_collectable or result.verdict is not Verdict.LEAK):
        return Advice(measured.cycle.fix)
    if result.meter == "beyond_heap" and result.verdict is not Verdict.CLEAN:
        return Advice(_GAPS_CURE)
    if _grows_like_a_shape_cache(measured):
        return _SHAPES
    if measured.explained and result.holders and not result.holders[0].is_expected:
        is_open = result.holders[0].limit and result.verdict is Verdict.INCONCLUSIVE
        return Advice() if is_open else _for_holder(result.holders[0], measured)
    if result.verdict is Verdict.LEAK and measured.searched == "process":
        return Advice(_CYCLE if measured.has_garbage else _NATIVE)
    # Graphs and whole objects that wait to be freed are what a larger run would die of.
    waiting = [
        holder for holder in result.harmless[:1] if holder.has_graphs or holder.evidence == "cache"
    ]
    return _for_holder(waiting[0], measured) if waiting and not waiting[0].exemption else Advice()


def _for_holder(holder: Holder, measured: Measured) -> Advice:
    if "atexit" in holder.traits:
        return Advice(_ATEXIT)
    if holder.evidence == "unrooted":
        if measured.is_collectable or measured.has_garbage:
            return Advice(_CYCLE)
        has_tensors = any(noun in ("node", "tensor") for _, noun in holder.counts)
        is_lost = measured.collector_runs or measured.was_collected
        return Advice(_GRAPH_CYCLE if has_tensors else _LOST if is_lost else _CYCLE)
    if holder.evidence not in _BY_EVIDENCE or holder.evidence == "view":
        if "hook" in holder.traits:
            return Advice(_HOOK)
        if "linked" in holder.traits:
            return Advice(_LINKED)
    if holder.evidence in _BY_EVIDENCE:
        return Advice(_BY_EVIDENCE[holder.evidence], holder.evidence)
    negligible = max(DEFAULT_HEAP.per_step * holder.steps, TENTH * TENTH * holder.bytes)
    if holder.has_graphs and holder.bytes_without_graphs <= negligible:
        return _GRAPHS
    cure = _SHARED if "shared" in holder.traits else _CLEAR
    return Advice(f"{cure} {_GRAPHS_TOO}" if holder.has_graphs else cure)


def _grows_like_a_shape_cache(measured: Measured) -> bool:
    heap = measured.decision.findings.shown.growths.get("heap")
    if heap is None or heap.trend != "growing" or measured.explained:
        return False
    return generates_code(measured) or (heap.is_slowing and measured.searched == "process")


def generates_code(measured: Measured) -> bool:
    """Return True if a library mapped more memory for generated code several times."""
    snapshots = measured.decision.findings.ledger["snapshots"]
    return len({snapshot["code"] for snapshot in snapshots}) > RISES


@functools.cache
def scenario_for(evidence: str, backend: str) -> Scenario | None:
    """One that shows this cure at work."""
    try:
        fitting = [scenario for scenario in catalogue() if scenario.facts.evidence == evidence]
    except UsageError:
        return None
    return next(
        (
            scenario
            for on in (backend, "cpu")
            for scenario in fitting
            if on in scenario.facts.backends
        ),
        None,
    )
