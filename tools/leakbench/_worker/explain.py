"""The passes that say where memory goes. They disturb it, so none shares a process with a trace."""

import contextlib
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
STEPS_TO_TRACE = 12  # for the line that keeps the memory


def _advance(variant: Variant, slots: Slots, until: int) -> int:
    while slots.values[Slots.STEP] < until and variant.step():
        slots.values[Slots.STEP] += 1
    return slots.values[Slots.STEP]


def holders(job: Job, module: ModuleType, slots: Slots) -> dict[str, Any]:
    """What gained memory in the second half of the steps, how much of the growth, and where.

    The variant's own names take milliseconds to search, and the whole process takes seconds.
    """
    from .._holders import Observer, Searcher, roots_of, tracing
    from .._holders.cause import holder_evidence, scaled_to, shortlist
    from .._holders.levels import QuickMeter
    from .._records.build import holder_record, line_records

    searcher, variant, steps = Searcher(), Variant(job, module), job["settings"]["steps"]
    rate = job["growth"]

    def roots(whole_process: bool = False) -> dict[str, object]:
        if whole_process and gc.isenabled():  # garbage that is about to be freed holds nothing
            gc.collect()
        return roots_of(variant.generator)

    variant.begin(prepare(job, module))
    last = _advance(variant, slots, steps // 2)
    kept_for_tracing = min(steps // 8, STEPS_TO_TRACE)
    for whole_process, until in ((False, steps * 3 // 4), (True, steps - kept_for_tracing)):
        searcher.mark(roots(whole_process), whole_process=whole_process)
        first, last = last, _advance(variant, slots, until)
        found = shortlist(searcher.compare(roots(whole_process), max(last - first, 1)), rate)
        if is_named := holder_evidence(found, rate).is_named:
            break
    observer, traced = Observer(searcher, roots), [it for it in found if not it.is_expected]
    level = QuickMeter.of(job["meter"], rate) if traced or not is_named else None
    procedure = observer.trace(traced, level, is_named=is_named)
    with contextlib.closing(procedure), contextlib.suppress(StopIteration):
        with tracing.paused():
            next(procedure)
        while _advance(variant, slots, min(last + 1, steps)) > last:
            last += 1
            with tracing.paused():
                procedure.send(1)
    found = list(map(observer.completed, [*observer.lost, *found]))
    return {
        "holders": [holder_record(it) for it in scaled_to(rate, found[:MOST_HOLDERS])],
        "kept_at": line_records(observer.unheld_lines),
        "cause": asdict(holder_evidence(found, rate)),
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
