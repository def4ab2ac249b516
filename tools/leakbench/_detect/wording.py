"""A result in words."""

from collections.abc import Iterator

from .._base.text import plain
from .._base.units import format_bytes
from .._judge.verdict import COUNT_METERS, Verdict
from .._records.record import METER_NAMES
from .._report.text import NATIVE
from .decision import LEVEL_STEPS
from .matching import Match, matches
from .result import Measured, Result

_HOLDERS_SHOWN = 3
_NO_OBJECTS = "none of your variables grows and no Python objects pile up, so the memory is native"
_PARTLY_NATIVE = "these are a small part of it, and the rest is native"


def describe(result: Result) -> str:
    rows = [("reason", result.reason)] if result.reason else []
    if result.measured:
        rows += _holder_rows(result, result.measured)
        rows += _outlook_rows(result, result.measured)
        rows += [("like", f"{it.scenario}: {it.fix}") for it in like(result)]
    rows += [("note", note) for note in notes(result)]
    lines = [headline(result), *(f"  {label:<6}  {plain(text)}" for label, text in rows)]
    if result.lines:
        from .._lines.table import format_lines

        lines += ["", format_lines(result.lines)]
    return "\n".join(lines)


def headline(result: Result) -> str:
    unit = result.measured.unit if result.measured else "step"
    seen = f"{result.verdict} after {result.steps:,} {unit}{'' if result.steps == 1 else 's'}"
    if result.measured is None or result.bytes_per_step is None:
        return seen
    rates = {result.meter: result.bytes_per_step} | result.measured.decision.finding.growing
    gains = ", ".join(
        f"{METER_NAMES[meter]} "
        + (f"{rate:+.3g}" if meter in COUNT_METERS else format_bytes(rate, signed=True))
        for meter, rate in rates.items()
    )
    text = f"{seen}: {gains} a {unit}"
    if result.verdict is Verdict.CLEAN and result.smallest_leak is not None:
        text += f"; a leak above {format_bytes(result.smallest_leak)} would have shown"
    return text


def like(result: Result) -> list[Match]:
    if not (result.measured and result.measured.explained):
        return []
    return matches(result.holders[0], result.measured.backend)


def _holder_rows(result: Result, measured: Measured) -> Iterator[tuple[str, str]]:
    for holder in result.holders[:_HOLDERS_SHOWN]:
        yield "holder", holder.describe().replace(" a step", f" a {measured.unit}")
    if result.verdict is not Verdict.LEAK:
        return
    if result.meter == "workers":
        yield "holder", "it is in child processes; with num_workers=0 the search can name it"
        return
    if not measured.searched:
        yield "holder", "not known: the search needs more steps"
    elif not measured.explained and result.meter != "resident":
        native = NATIVE if measured.searched_process else _NO_OBJECTS
        yield "holder", _PARTLY_NATIVE if result.holders else native
    freed = result.collectable_bytes
    kept = measured.latest[result.meter] - measured.baseline[result.meter]
    if freed is not None and freed > kept / 4 and result.meter != "resident":
        yield "gc", f"gc.collect() frees {format_bytes(freed)}, of {format_bytes(kept)} gained"
    elif freed is not None:
        yield "gc", "gc.collect() does not free it"
    elif measured.explained:
        yield "gc", "it is still referred to, so gc.collect() cannot free it"


def _outlook_rows(result: Result, measured: Measured) -> Iterator[tuple[str, str]]:
    if result.steps_left is not None and result.seconds_left is not None:
        steps = int(float(f"{result.steps_left:.2g}"))
        span = f"{steps:,} more {measured.unit}s ({_duration(result.seconds_left)})"
        yield "lasts", f"at this rate, {measured.runs_out} would last about {span}"


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return "a second or two"


def notes(result: Result) -> list[str]:
    return [*(_findings(result, result.measured) if result.measured else ()), *result.notes]


def _findings(result: Result, measured: Measured) -> Iterator[str]:
    decision, unit = measured.decision, measured.unit
    growths = decision.finding.growths
    resident = decision.resident.per_step if decision.resident else None
    heap = growths["heap"].per_step if "heap" in growths else None
    if resident and heap is not None and result.meter != "shared" and resident > 4 * heap:
        over = "a flat heap" if growths["heap"].trend == "flat" else "a heap that grows far less"
        cause = (
            "the heap is fragmenting, or something maps memory without malloc"
            if decision.maps_more
            else "most often, pages that were allocated earlier are being touched"
        )
        yield f"Resident memory rises {format_bytes(resident)} a {unit} over {over}: {cause}."
    if result.verdict is not Verdict.CLEAN:
        return
    if result.steps < LEVEL_STEPS:
        yield "The run was short: a leak that comes only now and then may not have had its turn."
    if "workers" in growths and (smallest := growths["workers"].smallest):
        yield f"In workers, a leak above {format_bytes(smallest)} a {unit} would have shown."
    if decision.recorder_allowance:
        allowed = format_bytes(decision.recorder_allowance)
        yield f"{allowed} a {unit} is allowed while torch.distributed's flight recorder fills."
