"""What would cure the growth, by where most of its bytes are and what holds them."""

import functools

from .._base.errors import UsageError
from .._holders import Holder
from .._judge.limits import DEFAULT_HEAP
from .._judge.verdict import Verdict
from .._meters.table import METERS
from .._scenario.catalogue import Scenario, catalogue
from .answer import Answer, Measured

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
_GRAPHS = "Keep loss.item() or output.detach(), not a tensor that has a graph."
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
_WORKERS = (
    "Try num_workers=0, so that the search can name it. If the growth then goes, the workers copy "
    "Python objects as they read them: store the data set in arrays."
)
_SHAPES = (
    "Growth that slows is typical of a native cache with an entry for each input shape. If your "
    "shapes vary, pad them to a few."
)
# The evidence whose scenario has the same cure.
_LIKE = {text: evidence for evidence, text in _BY_EVIDENCE.items()}
_LIKE |= {_GRAPHS: "graph-list", _SHAPES: "native-shapes"}


def advice_for(answer: Answer) -> str:
    measured = answer.measured
    if measured is None:
        return ""
    if answer.verdict is Verdict.LEAK and METERS[answer.meter].in_workers:
        return _WORKERS
    if _grows_like_a_shape_cache(measured):
        return _SHAPES
    if measured.explained and answer.holders and not answer.holders[0].is_expected:
        is_open = measured.decision.rule == "length_is_tested"
        return "" if is_open else _for_holder(answer.holders[0], measured)
    if answer.verdict is Verdict.LEAK and measured.searched == "process":
        return _CYCLE if measured.has_garbage else _NATIVE
    # Graphs and whole objects that wait to be freed are what a larger run would die of.
    piled = [it for it in answer.harmless[:1] if it.has_graphs or it.evidence == "cache"]
    return _for_holder(piled[0], measured) if piled and not piled[0].exemption else ""


def _for_holder(holder: Holder, measured: Measured) -> str:
    if "atexit" in holder.traits:
        return _ATEXIT
    if holder.evidence == "unrooted":
        if measured.is_collectable or measured.has_garbage:
            return _CYCLE
        return _GRAPH_CYCLE if any(it in ("node", "tensor") for _, it in holder.counts) else _NATIVE
    if holder.evidence in _BY_EVIDENCE and holder.evidence != "view":
        return _BY_EVIDENCE[holder.evidence]
    if "hook" in holder.traits:
        return _HOOK
    if "linked" in holder.traits:
        return _LINKED
    if holder.evidence == "view":
        return _BY_EVIDENCE["view"]
    if holder.has_graphs and holder.bytes_without_graphs <= DEFAULT_HEAP.per_step * holder.steps:
        return _GRAPHS
    cure = _SHARED if "shared" in holder.traits else _CLEAR
    return f"{cure} {_GRAPHS_TOO}" if holder.has_graphs else cure


def _grows_like_a_shape_cache(measured: Measured) -> bool:
    heap = measured.decision.finding.growths.get("heap")
    is_slowing = heap is not None and heap.trend == "growing" and heap.is_slowing
    return is_slowing and measured.searched == "process" and not measured.explained


@functools.cache
def scenario_for(advice: str, backend: str) -> Scenario | None:
    """One that shows this cure at work."""
    try:
        fitting = [it for it in catalogue() if it.facts.evidence == _LIKE.get(advice, "")]
    except UsageError:
        return None
    return next((it for on in (backend, "cpu") for it in fitting if on in it.facts.backends), None)
