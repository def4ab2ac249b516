"""A worker: one pass over one variant. Each disturbs memory, so each has a process of its own."""

import contextlib
import gc
import importlib
import json
import os
import pkgutil
import runpy
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

from .._base.files import write_atomically
from .._base.modules import imported_files
from .._meters import heap
from .._scenario.catalogue import import_scenario
from .frameworks import load_framework
from .measure import measure
from .protocol import Job, Outcome, Slots, UnavailableError, WorkerError, describe_exception
from .variant import Subject, Variant, prepare


def _load(name: str) -> Callable[[Callable[[], object]], Any]:
    where, _, function = name.rpartition(":")
    names = runpy.run_path(where) if where.endswith(".py") else vars(importlib.import_module(where))
    if not callable(names.get(function)):
        raise WorkerError(f"{where} has no function {function}")
    return names[function]  # type: ignore[no-any-return]


def detect(job: Job, module: ModuleType, slots: Slots) -> dict[str, Any]:
    detector = _load(job["detector"])
    variant = Variant(job, module)
    variant.begin(prepare(job, module))
    variant.step()  # the first step holds the set-up
    generator = variant.generator

    def step() -> None:
        next(generator)

    gc.unfreeze()  # a detector meets the collector as it is in a user's process
    started = time.perf_counter()
    answer = detector(step)
    seconds = time.perf_counter() - started
    leaks, blamed = answer if isinstance(answer, tuple) else (answer, ())
    if leaks not in (True, False, None):
        raise WorkerError(f"the detector returned {leaks!r}, not True, False or None")
    return {
        "leaks": None if leaks is None else bool(leaks),
        "blamed": [str(name) for name in ([blamed] if isinstance(blamed, str) else blamed)][:3],
        "seconds": seconds,
    }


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
    from .._holders.holder import holder_evidence, scaled_to, shortlist
    from .._holders.observe import QuickMeter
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
    observer, traced = (
        Observer(searcher, roots),
        [holder for holder in found if not holder.is_expected],
    )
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
        "holders": [holder_record(holder) for holder in scaled_to(rate, found[:MOST_HOLDERS])],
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


def main(folder_name: str) -> None:
    folder = Path(folder_name)
    job: Job = json.loads((folder / "job").read_text())
    worker = os.getpid()
    outcome: Outcome
    try:
        load_framework(job["framework"]).preload(job["backend"])
        absent = _first_absent(job["needs"])
        outcome = {"absent": absent} if absent else {"value": _run(job, folder)}
    except UnavailableError as error:
        outcome = {"unavailable": " ".join(str(error).split())}
    except BaseException as error:
        outcome = {"error": describe_exception(error, job["path"])}
        outcome["modules"] = imported_files(error)
    if os.getpid() == worker:  # and not a child that the scenario forked
        write_atomically(folder / "outcome", json.dumps(outcome))
    os._exit(0)  # a scenario's threads, or a profiler left running, would hang or crash the exit


def _first_absent(needs: list[str]) -> str | None:
    """Of the names that the scenario needs, one that this release does not have."""
    for name in needs:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError):
            return name
    return None


def _run(job: Job, folder: Path) -> Any:
    slots = Slots(folder)
    if job["pass_name"] == "probe":
        return _environment(job)
    slots.values[Slots.STARTED] = 1
    module = import_scenario(job["path"])
    others = {
        "holders": holders,
        "lines": lines,
        "tensorboard": tensorboard,
        "detect": detect,
    }
    if job["pass_name"] in ("peak", "alive"):
        from .peak import alive_at_peak, heap_peaks  # which import torch

        observe = heap_peaks if job["pass_name"] == "peak" else alive_at_peak
        return observe(job, module, slots, folder)
    if job["pass_name"] in others:
        return others[job["pass_name"]](job, module, slots)
    return measure(job, module, slots, folder)


def _environment(job: Job) -> dict[str, Any]:
    from .._records.environment import interpreter_environment

    framework = load_framework(job["framework"])
    framework.require(job["backend"])
    found = interpreter_environment() | {"malloc": heap.allocator()}
    return found | framework.describe(job["backend"])
