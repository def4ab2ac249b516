"""Run an action once under a trace function, and report its memory by line."""

import gc
import sys
from collections.abc import Callable, Collection
from types import CodeType

from .._meters.heap import is_whole, why_malloc_is_blind
from .cuda import CudaCounter, can_read_cuda
from .gauge import HeapCounter
from .rows import LineMemory
from .tracer import _LineTracer


def why_no_lines() -> str | None:
    """A table needs the heap, or else CUDA's allocator."""
    return None if can_read_cuda() else why_malloc_is_blind()


def profile_lines(
    action: Callable[[], object], files: Collection[str], *, cuda: bool = False
) -> list[LineMemory]:
    """Peak and kept bytes for each line of `files` that `action` runs in this thread."""
    import torch

    from .._meters.operators import AfterEachOperator

    if isinstance(files, str):
        raise TypeError("files must be a collection of paths, not one path")
    if reason := why_no_lines():
        raise RuntimeError(f"cannot measure lines: {reason}")
    if cuda and not torch.cuda.is_available():
        raise RuntimeError("cannot measure lines on CUDA: torch sees no GPU")

    heap, cuda = is_whole(), cuda and can_read_cuda()
    tracer = _LineTracer(
        files, _operator_builders(), HeapCounter(reads_heap=heap), CudaCounter() if cuda else None
    )
    previous = sys.gettrace()
    with AfterEachOperator(tracer.after_operator):
        torch.empty(0, device="cpu")  # the hook's first use imports much of torch
        gc.collect()  # or that import's garbage would be freed during some line
        tracer.counter.resume()
        sys.settrace(tracer.on_call)
        try:
            action()
        finally:
            sys.settrace(previous)
    return tracer.totals.rows(heap=heap, cuda=cuda)


def _operator_builders() -> list[CodeType]:
    """The hook makes torch build and keep an object for each new operator, in this code.

    Should torch move it, a line is charged a few KiB for each operator that it is first to use.
    """
    operators = sys.modules.get("torch._ops")
    owners = (getattr(operators, name, None) for name in ("_OpNamespace", "OpOverloadPacket"))
    builders = (getattr(owner, "__getattr__", None) for owner in owners)
    return [it.__code__ for it in builders if it and hasattr(it, "__code__")]
