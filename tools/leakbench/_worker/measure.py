"""The pass that reads every meter after every step, in one process or in several ranks."""

import functools
import math
import time
from array import array
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from .._base.units import MIB
from .._meters import process, workers
from .._meters.table import METERS, Readings, is_count
from .._meters.trace import Pace, Pacer, Recorder
from .protocol import Job, Measurement, Slots
from .ranks import Ranks
from .variant import Subject, Variant, prepare

RESULTS_KEPT = 64
# Each step is read while that is cheap. mallinfo2 walks the free lists, so on a fragmented heap
# it is not, and readings are then spaced to take half of the time.
CHEAP_SECONDS = 0.02
PACE = Pace(share=0.5, overdraft=math.inf)
LONGEST_GAP = 12  # in steps, early in a run; the pacer widens it later
FEWEST_READINGS = 64
SETTLE_SECONDS = 0.3
_OF_CHILDREN = ["tree", *(name for name, meter in METERS.items() if meter.in_workers)]


def measure(job: Job, module: ModuleType, slots: Slots, folder: Path) -> Measurement:
    latest: Readings = {}
    steps = job["settings"]["steps"]
    pacer = Pacer(PACE, gap=max(1, min(steps // FEWEST_READINGS, LONGEST_GAP)))
    results = array("d", [math.nan]) * RESULTS_KEPT
    in_ranks = "ranks" in job["settings"]["values"]
    if in_ranks:
        before = process.tree_bytes()
        run = prepare(job, module)
        prepared = process.tree_bytes() - before
        subject: Subject | Ranks = Ranks(job, module, run, folder)
    else:
        prepared = 0
        variant = Variant(job, module)
        subject = Subject(job, variant)
        workers.follow_forks(subject)

    def read() -> Readings:
        readings = subject.read() | {"tree": process.tree_bytes()}
        if not in_ranks:
            readings["workers"] = workers.kept_bytes() or 0
            readings["worker_pages"] = workers.page_bytes() or readings["workers"]
        return readings

    latest |= read()
    recorder = Recorder({name: functools.partial(latest.__getitem__, name) for name in latest})
    highest, early = (array("q", [0]) * len(latest) for _ in range(2))
    # Every collector then starts from the same point, and start-up's garbage is not in the trace.
    subject.collect_young()
    baseline = read()
    baseline["tree"] -= prepared  # what `prepare` loaded is the variant's, not the ranks' start-up
    kernel_keeps_peak = process.reset_resident_peak()
    slots.values[Slots.TREE_PEAK] = 0
    if not in_ranks:
        variant.begin(prepare(job, module))

    done, cost = 0, 0.0
    while done < steps:
        stepped, result = subject.step()
        if not stepped:
            break
        if done < RESULTS_KEPT and result is not None:
            results[done] = result
        slots.values[Slots.STEP] = done = done + 1
        if done == job["collect_at"]:
            subject.collect()
            latest |= read()
            early[:] = array("q", latest.values())
        if cost < CHEAP_SECONDS or done == steps or pacer.is_due(done, time.perf_counter()):
            started = time.thread_time()  # by the wall clock, a busy machine would look like cost
            latest |= read()
            recorder.read(done)
            for index, value in enumerate(latest.values()):
                highest[index] = max(highest[index], value)
            cost = time.thread_time() - started
            if cost >= CHEAP_SECONDS:
                pacer.spend(done, cost)

    # A variant that ran out has dropped its locals: what it kept is in its last reading.
    kept = _settled(read) if done == steps else dict(latest)
    # In the tuned pass, ranks share pages with the supervisor, so only their heaps count.
    reads_children = (
        job["pass_name"] == "fresh" if in_ranks else bool(slots.values[Slots.HAD_CHILDREN])
    )
    peaks = {
        name: max(value, kept.get(name, value)) for name, value in zip(latest, highest, strict=True)
    }
    peaks |= {name: max(value, peaks[name]) for name, value in subject.device_peaks().items()}
    peaks["tree"] = max(peaks["tree"], slots.values[Slots.TREE_PEAK])
    notes, blind, collector_on = subject.notes(), subject.blind(), subject.collector_on()
    if kernel_keeps_peak and "resident" in peaks:
        peaks["resident"] = max(peaks["resident"], process.resident_peak_bytes())
    elif "resident" in peaks:
        notes = [*notes, "The kernel keeps no resident peak here: it is sampled every 20 ms."]
        rise = peaks["tree"] - baseline["tree"]
        peaks["resident"] = max(peaks["resident"], baseline["resident"] + rise)
    subject.collect()
    collected = read() if done == steps else {}
    trimmed = {}
    if in_ranks and reads_children and done == steps:
        subject.trim()
        trimmed = read()
    subject.close()
    subject.collect()
    closed = _settled(read)

    zero = {name: value for name, value in baseline.items() if not is_count(name)}
    names = [name for name in closed if name not in _OF_CHILDREN or reads_children]

    def above(readings: Readings) -> Readings:
        return {name: readings[name] - zero.get(name, 0) for name in names if name in readings}

    traces = recorder.traces(zero)
    return Measurement(
        baseline={name: baseline[name] for name in names},
        traces={name: traces[name] for name in names},
        peaks=above(peaks),
        kept=above(kept),
        collected=above(collected),
        collected_early=above(dict(zip(latest, early, strict=True))) if any(early) else {},
        trimmed=above(trimmed),
        closed=above(closed),
        rank_peaks=subject.rank_peaks if isinstance(subject, Ranks) else [],
        steps=done,
        results=[value if math.isfinite(value) else None for value in results[:done]],
        notes=notes,
        blind=blind,
        collector_on=collector_on,
        modules=subject.modules(),
    )


def _settled(read: Callable[[], Readings]) -> Readings:
    """Other threads and processes go on freeing for a moment after the step has returned."""
    readings = read()
    if readings["threads"] == 1:
        return readings
    for _ in range(10):
        time.sleep(SETTLE_SECONDS)
        before, readings = readings, read()
        if abs(readings["tree"] - before["tree"]) < MIB / 4:
            break
    return readings
