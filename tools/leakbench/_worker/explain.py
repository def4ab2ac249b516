"""The passes that say where memory goes. They disturb it, so none shares a process with a trace."""

import gc
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

from .failures import WorkerError
from .protocol import Job, Slots
from .subject import Subject
from .variant import Variant, prepare

# Tracing lines is slow, and a few steps show each line's share.
MOST_TRACED_STEPS = 100
MOST_HOLDERS = 5


def _advance(variant: Variant, slots: Slots, until: int) -> int:
    while slots.values[Slots.STEP] < until and variant.step():
        slots.values[Slots.STEP] += 1
    return slots.values[Slots.STEP]


def holders(job: Job, module: ModuleType, slots: Slots) -> dict[str, Any]:
    """What gained memory in the second half of the steps, and how much of the growth that is.

    The variant's own names take milliseconds to search, and the whole process takes seconds.
    """
    from .._holders import Searcher, Snapshot, roots_of
    from .._holders.cause import cause_of
    from .._records.build import holder_record

    searcher, variant, steps = Searcher(), Variant(job, module), job["settings"]["steps"]

    def snapshot(whole_process: bool) -> Snapshot:
        if whole_process and gc.isenabled():  # garbage that is about to be freed holds nothing
            gc.collect()
        return searcher.snapshot(roots_of(variant.generator), whole_process=whole_process)

    variant.begin(prepare(job, module))
    last = _advance(variant, slots, steps // 2)
    for whole_process, until in ((False, steps * 3 // 4), (True, steps)):
        before = snapshot(whole_process)
        first, last = last, _advance(variant, slots, until)
        found = searcher.holders(before, snapshot(whole_process), last - first)
        cause = cause_of(found, job["growth"])
        if cause.is_named:
            break
    return {
        "holders": [holder_record(it) for it in found[:MOST_HOLDERS]],
        "cause": asdict(cause),
        "cut_short": searcher.cut_short,
    }


def lines(job: Job, module: ModuleType, slots: Slots) -> list[dict[str, Any]]:
    from .._lines import profile_lines

    variant = Variant(job, module)
    variant.begin(prepare(job, module))
    steps = min(job["settings"]["steps"], MOST_TRACED_STEPS)
    rows = profile_lines(
        lambda: _advance(variant, slots, steps), [job["path"]], cuda=job["backend"] == "cuda"
    )
    return [asdict(row) for row in rows]


def tensorboard(job: Job, module: ModuleType, slots: Slots) -> None:
    from .._records.scalars import ScalarLog

    folder = Path(job["tensorboard"], f"{Path(job['path']).stem}.{job['backend']}", job["variant"])
    scalars = ScalarLog(folder, job["count"], share=0.25)
    variant, steps = Variant(job, module), job["settings"]["steps"]
    subject = Subject(job, variant)
    variant.begin(prepare(job, module))
    for step in range(1, steps + 1):
        _advance(variant, slots, step)
        scalars.log(step, subject.read(), last=step == steps)
    if scalars.failure:
        raise WorkerError(scalars.failure)
