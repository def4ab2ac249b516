"""The built-in detectors. Each is one function, as anyone else's would be.

A detector gets a function that runs one step. It returns whether that leaks (None if it cannot
tell), or that together with a list of what it blames.
"""

import gc
import linecache
import resource
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

Step = Callable[[], object]

# The rule for tools that give figures and no verdict. It grants them what `check` assumes: queues
# fill within 400 steps, cycles divide 100 or are short, and 256 B a step is no leak.
WARM_UP_STEPS = 400
MEASURED_STEPS = 200
LEAK_BYTES = 256 * MEASURED_STEPS


def _repeat(step: Step, times: int) -> None:
    for _ in range(times):
        step()


def _grows(step: Step, read: Callable[[], int]) -> bool:
    _repeat(step, WARM_UP_STEPS)
    before = read()
    _repeat(step, MEASURED_STEPS)
    return read() - before > LEAK_BYTES


def _scenario_line(innermost_first: Iterable[tuple[str, int]]) -> str:
    """The scenario's line in a stack. If the holder's name is on it, that counts as named."""
    scenario = sys.modules["scenario"].__file__
    lines = (linecache.getline(*place) for place in innermost_first if place[0] == scenario)
    return next(lines, "").strip()


def leakbench(step: Step) -> tuple[bool | None, list[str]]:
    from .. import check

    result = check(step)
    leaks = {"leak": True, "clean": False}.get(result.verdict)
    return leaks, [str(holder) for holder in result.holders]


def psleak(step: Step) -> bool:
    from psleak import MemoryLeakTestCase

    try:
        MemoryLeakTestCase().execute(step)
    except AssertionError:
        return True
    return False


def memray(step: Step) -> tuple[bool, list[str]]:
    """Its leaks mode. Two captures, so that what a full queue leaves alive cancels out."""
    from memray import FileFormat, FileReader, Tracker

    sizes = []
    _repeat(step, 100)  # what is set up once must be in neither capture
    for steps in (WARM_UP_STEPS, WARM_UP_STEPS + MEASURED_STEPS):
        with tempfile.TemporaryDirectory() as folder:
            capture = Path(folder, "capture")
            with Tracker(capture, file_format=FileFormat.AGGREGATED_ALLOCATIONS):
                _repeat(step, steps)
                gc.collect()
            leaked = FileReader(capture).get_leaked_allocation_records(merge_threads=True)
            largest = sorted(leaked, key=lambda record: -record.size)
            sizes.append(sum(record.size for record in largest))
            stacks = [record.stack_trace() for record in largest[:3]]
    blamed = [_scenario_line((file, line) for _, file, line in stack) for stack in stacks]
    return sizes[1] - sizes[0] > LEAK_BYTES, blamed


def tracemalloc(step: Step) -> tuple[bool, list[str]]:
    import tracemalloc

    snapshots = []
    tracemalloc.start(8)
    for steps in (WARM_UP_STEPS, MEASURED_STEPS):
        _repeat(step, steps)
        gc.collect()
        snapshots.append(tracemalloc.take_snapshot())
    tracemalloc.stop()
    not_its_own = [tracemalloc.Filter(False, tracemalloc.__file__)]
    before, after = (snapshot.filter_traces(not_its_own) for snapshot in snapshots)
    changes = after.compare_to(before, "traceback")
    blamed = [
        _scenario_line((frame.filename, frame.lineno) for frame in reversed(change.traceback))
        for change in changes[:3]
    ]
    return sum(change.size_diff for change in changes) > LEAK_BYTES, blamed


def gc_census(step: Step) -> bool:
    import torch

    def tensor_bytes() -> int:
        gc.collect()
        tensors = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
        return sum(tensor.numel() * tensor.element_size() for tensor in tensors)

    return _grows(step, tensor_bytes)


def peak_rss(step: Step) -> bool:
    """The figure that asv's `peakmem_` benchmarks read."""
    unit = 1 if sys.platform == "darwin" else 1024
    return _grows(step, lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)
