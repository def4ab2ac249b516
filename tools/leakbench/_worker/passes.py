"""A worker: one pass over one variant. Each disturbs memory, so each has a process of its own."""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import time
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

from .._base.files import write_atomically
from .._base.modules import imported_files
from .._meters import heap
from .._meters.trace import Trace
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
_BYTES_TO_A_BLOCK = 2048  # with more, blocks of the usual 100 B are a twentieth of the growth


def _advance(variant: Variant, slots: Slots, until: int) -> int:
    while slots.values[Slots.STEP] < until and variant.step():
        slots.values[Slots.STEP] += 1
    return slots.values[Slots.STEP]


def holders(job: Job, module: ModuleType, slots: Slots) -> dict[str, Any]:
    """Run the variant again under the search, and return its books and what they show.

    The readings are those of the pass that was measured, which no search has disturbed.
    """
    from .._holders import roots_of, tracing
    from .._holders.bookkeeper import Job as Loop
    from .._holders.schedule import Schedule
    from .._holders.search import Search
    from .._judge.findings import Findings, find
    from .._judge.ledger import ledger_of
    from .._records.build import holder_record, line_records

    variant = Variant(job, module)
    traces = job["measured"]["traces"]
    terms = job["measured"]["terms"]
    steps = job["settings"]["steps"]

    def until(step: int) -> dict[str, Trace]:
        ends = {meter: bisect_right(trace["steps"], step) or 1 for meter, trace in traces.items()}
        return {
            meter: Trace(steps=trace["steps"][: ends[meter]], values=trace["values"][: ends[meter]])
            for meter, trace in traces.items()
        }

    def readings(step: int) -> dict[str, int]:
        return {meter: trace["values"][-1] for meter, trace in until(step).items()}

    def collect(step: int, meter: str, gained: float) -> dict[str, int]:
        if gc.isenabled():  # garbage that is about to be freed holds nothing
            gc.collect()
        return readings(step)

    def findings() -> Findings:
        return find(ledger_of(terms, search.books()), traces, "finished")

    search = Search(Loop(lambda: roots_of(variant.generator), collect))
    schedule = Schedule()
    python_share = None if _may_be_small_objects(traces) else 0
    variant.begin(prepare(job, module))
    for step in range(1, steps + 1):
        if _advance(variant, slots, step) < step:
            break
        with tracing.paused():
            search.traced.resume(step)
            now = readings(step)
            if schedule.is_due(step, now) or step == steps:
                schedule.advance(step, now)
                so_far = until(step)  # in a variable of ours, so that the search passes over it
                search.keeper.take(step, so_far, terms["limits"], hurry=3 * step > steps)
                search.seek_lines(step, findings(), python_share)
    search.traced.stop()
    found = search.explain(findings())
    package = search.observer.package if found.kept_at else ""
    shown = found.holders or [holder for holder in found.harmless if holder.is_expected]
    return {
        "holders": [holder_record(holder) for holder in shown[:MOST_HOLDERS]],
        "kept_at": line_records(found.kept_at),
        "books": search.books(),
        "is_named": found.is_named or not found.holders,
        "notes": [
            *search.notes,
            *filter(None, [found.rest and f"Beyond the holders' own bytes, {found.rest}."]),
            *filter(None, [package and f"The line that allocates it calls {package}."]),
            *(holder.outcome for holder in found.harmless if holder.is_expected),
        ],
    }


def _may_be_small_objects(traces: dict[str, Trace]) -> bool:
    """Return False if Python has gained too few blocks for them to matter beside the heap."""
    if not traces.keys() >= {"heap", "python_blocks"}:
        return True
    size, blocks = (
        traces[meter]["values"][-1] - traces[meter]["values"][len(traces[meter]["values"]) // 2]
        for meter in ("heap", "python_blocks")
    )
    return blocks * _BYTES_TO_A_BLOCK > size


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
