"""The pass that finds the heap's peak, by reading it after every operator."""

import gc
from types import ModuleType

from .._meters import heap
from .._meters.malloc import malloc_bytes
from .protocol import Job, Slots
from .variant import Variant, prepare

# Python's small objects take a millisecond to read, and change little within a step.
PYTHON_READINGS = 32


def heap_peak(job: Job, module: ModuleType, slots: Slots) -> int:
    import torch

    from .._meters.operators import AfterEachOperator

    variant = Variant(job, module)
    highest = 0

    def read_malloc() -> None:
        nonlocal highest
        highest = max(highest, malloc_bytes())

    mode = AfterEachOperator(read_malloc)
    with mode:
        torch.ones(1).add_(1)  # the mode's own set-up belongs in the baseline
    heap.python_bytes()
    gc.collect(1)
    baseline = malloc_bytes() + heap.python_bytes()
    peak = highest = 0
    steps = job["settings"]["steps"]
    with mode:
        variant.begin(prepare(job, module))
        for step in range(1, steps + 1):
            if not variant.step():
                break
            read_malloc()
            slots.values[Slots.STEP] = step
            if step == steps or step % (steps // PYTHON_READINGS or 1) == 0:
                peak, highest = max(peak, highest + heap.python_bytes()), 0
    return max(peak, highest + heap.python_bytes()) - baseline
