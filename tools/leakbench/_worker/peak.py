"""Two passes inside the steps: one finds the heap's peak, the other what is alive at a peak.

They are apart because noting where each tensor came from takes memory itself.
"""

import gc
import importlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from .._base.text import shown_lines
from .._base.units import KIB
from .._base.versions import numbers
from .._meters import cuda, heap, process
from .._meters.heap import malloc_bytes
from .._meters.operators import AfterEachOperator, OperatorCallback
from .._meters.origins import Origin, TensorOrigins
from .._records.record import AtPeak, MadeAt, PeakLine
from .protocol import Job, Slots, WorkerError
from .ranks import RankProcesses
from .variant import Variant, prepare

# Python's small objects take a millisecond to read, and change little within a step.
PYTHON_READINGS = 32
SMALLEST_BUFFER = 16 * KIB  # that a rank waits to see freed
# Adding up the live tensors takes time. It is done again when memory has risen by the first
# factor, or by the second once it is near the peak.
COARSE_RISE = 1.1
FINE_RISE = 1.002
NEAR_THE_PEAK = 0.9
AT_THE_PEAK = 0.995
SMALLEST_LINE = 0.001  # of the peak; far below any change that is shown


def heap_peaks(job: Job, module: ModuleType, slots: Slots, folder: Path) -> list[int]:
    """Return the highest use of the heap after any operator, for each rank."""
    return _run_steps(job, module, slots, folder, _HeapPeak)


def alive_at_peak(job: Job, module: ModuleType, slots: Slots, folder: Path) -> AtPeak:
    """Return the tensors that are alive at the job's `peaks`, summed over the ranks."""
    found = _run_steps(job, module, slots, folder, _AliveAtPeak)
    if None in found:
        raise WorkerError("a second run did not come near that peak")
    sizes: Counter[Origin] = sum((alive for _, alive in found), Counter())
    reached_in: Origin = found[0][0]
    smallest = SMALLEST_LINE * sum(job["peaks"])
    shown = [(origin, size) for origin, size in sizes.most_common() if size >= smallest]
    paths = {origin.line.path for origin, _ in shown} | {reached_in.line.path}
    sources = {path: shown_lines(path) for path in paths}

    def made_at(origin: Origin) -> MadeAt:
        line = origin.line
        return MadeAt(
            file=line.file,
            number=line.number,
            text="".join(sources[line.path][line.number - 1 : line.number]).strip(),
            function=line.function,
            operator=origin.operator,
            phase=origin.phase,
        )

    return AtPeak(
        reached_in=made_at(reached_in),
        tensor_bytes=sizes.total(),
        lines=[PeakLine(**made_at(origin), bytes=size) for origin, size in shown],
    )


def _run_steps(
    job: Job, module: ModuleType, slots: Slots, folder: Path, make: Callable[[Job, Variant], Any]
) -> list[Any]:
    """Step the variant under an observer in each rank, and return each observer's result."""
    ask: Callable[[str], list[Any]]
    if "ranks" in job["settings"]["values"]:
        ask = RankProcesses(job, module, prepare(job, module), folder, make).ask
    else:
        variant = Variant(job, module)
        observer = make(job, variant)
        variant.begin(prepare(job, module))

        def ask(method: str) -> list[Any]:
            return [getattr(observer, method)()]

    # Ranks wait for each other inside a step, so none stops before the others.
    while slots.values[Slots.STEP] < job["settings"]["steps"] and any(ask("step")):
        slots.values[Slots.STEP] += 1
    return ask("result")


def _hook_operators(callback: OperatorCallback) -> AfterEachOperator:
    """Call back after each operator for the rest of this process, which ends with the pass.

    Keep the result. While it compiles, torch 2.9 frees a hook that only its own stack refers to.
    """
    hook = AfterEachOperator(callback)
    if numbers(torch.__version__) < (2, 10):
        _build_guards_under_a_hook()
    hook.__enter__()  # type: ignore[no-untyped-call]
    torch.ones(1).add_(1)  # the hook's own set-up belongs in the baseline
    heap.python_bytes()
    gc.collect(1)
    return hook


def _build_guards_under_a_hook() -> None:
    """Keep torch 2.9 from compiling again at every call, and then giving up.

    It builds a compiled function's guards with all hooks off, and checks them with ours on.
    """
    manager: Any = importlib.import_module("torch._dynamo.guards").CheckFunctionManager
    build = manager.__init__

    def build_under_a_hook(*arguments: Any, **keywords: Any) -> None:
        with AfterEachOperator(lambda *_: None):
            build(*arguments, **keywords)

    manager.__init__ = build_under_a_hook


class _HeapPeak:
    def __init__(self, job: Job, variant: Variant) -> None:
        self._variant = variant
        self._stride = job["settings"]["steps"] // PYTHON_READINGS or 1
        self._steps = 0
        self._peak = 0
        self._highest_malloc = 0  # since Python's objects were last read
        self._is_rank = "ranks" in job["settings"]["values"]
        self._highest_at_rest = 0
        self._hook = _hook_operators(self._read_malloc)
        self._baseline = heap.heap_bytes()
        self._highest_malloc = 0

    def _read_malloc(self, *_: object) -> None:
        level = malloc_bytes()
        # gloo's threads free a collective's buffers a moment after it has returned. Whether that
        # comes before this reading depends on the machine's load, so a new high waits for them.
        if self._is_rank and level > self._highest_at_rest + SMALLEST_BUFFER:
            process.wait_for_other_threads()
            level = malloc_bytes()
            self._highest_at_rest = max(self._highest_at_rest, level)
        self._highest_malloc = max(self._highest_malloc, level)

    def step(self) -> bool:
        """Run one step, and return whether more are wanted."""
        if not self._variant.step():
            return False
        self._read_malloc()
        self._steps += 1
        if self._steps % self._stride == 0:
            self._peak = max(self._peak, self._highest_malloc + heap.python_bytes())
            self._highest_malloc = 0
        return True

    def result(self) -> int:
        return max(self._peak, self._highest_malloc + heap.python_bytes()) - self._baseline


class _AliveAtPeak:
    """Follows the memory up to a peak that is known, which a steady loop reaches in two steps."""

    def __init__(self, job: Job, variant: Variant) -> None:
        self._variant = variant
        self._peak = job["peaks"][variant.rank]
        self._on_gpu = job["backend"] == "cuda"
        self._origins = TensorOrigins(job["backend"])
        self._found: tuple[Origin, Counter[Origin]] = (self._origins.latest, Counter())
        self._highest = 0  # the level at which that was found
        self._python_gain = 0  # as of the last step
        self._baseline = self._level()
        self._hook = _hook_operators(self._after_operator)
        self._baseline = self._level()
        self._python_baseline = heap.python_bytes()
        self._highest = 0

    def _level(self) -> int:
        return cuda.total("allocated_bytes") if self._on_gpu else malloc_bytes()

    def _after_operator(self, *call: Any) -> None:
        self._origins.note(*call)
        self._look()

    def _look(self) -> None:
        level = self._level() - self._baseline
        is_near = level + self._python_gain > NEAR_THE_PEAK * self._peak
        if level > self._highest * (FINE_RISE if is_near else COARSE_RISE):
            self._highest = level
            self._found = (self._origins.latest, self._origins.alive())

    def _has_reached(self, share: float) -> bool:
        return self._highest + self._python_gain >= share * self._peak

    def step(self) -> bool:
        """Run one step, and return whether more are wanted."""
        if not self._variant.step():
            return False
        if not self._on_gpu:
            self._python_gain = max(self._python_gain, heap.python_bytes() - self._python_baseline)
        self._look()
        return not self._has_reached(AT_THE_PEAK)

    def result(self) -> tuple[Origin, Counter[Origin]] | None:
        """Return the last origin before the peak and the bytes by origin, if the peak came."""
        # A GPU's peak includes scratch memory inside an operator, which this pass never reads.
        return self._found if self._on_gpu or self._has_reached(NEAR_THE_PEAK) else None
