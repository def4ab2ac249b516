"""A result in words."""

from collections.abc import Iterator
from dataclasses import asdict

from .._base.text import format_table, plain
from .._base.units import STEP, format_bytes, format_count
from .._judge.limits import (
    DEFAULT_HEAP,
    HELD_BYTES,
    RISES,
    WARM_UP,
)
from .._judge.trends import Verdict
from .._meters.table import METERS, label_of
from .._records.build import holder_record, holding_record, line_records
from .._records.privacy import scrubber, without_arguments
from .._report.remarks import (
    HOLDERS_SHOWN,
    NO_HOLDER,
    Remark,
    Topic,
    holder_remarks,
    holding_remarks,
    line_remarks,
    smallest_leak_text,
)
from .._report.text import format_lines
from .advice import advice_for, scenario_for
from .result_data import Measured, ResultData

_SEARCHED = {
    "names": "none among your variables; libraries' own were not searched",
    "process": f"{NO_HOLDER}, so it is likely native memory",
    "python": "small Python objects, such as strings, that an extension has not released",
}
_ONLY_OUR_WORDS = (Topic.FIX, Topic.LIKE, Topic.MEMORY, Topic.GC)


def describe(result: ResultData, saved_at: str = "") -> str:
    remarks = [Remark(Topic.REASON, result.reason)] if result.reason else []
    remarks += _failure_remarks(result)
    if measured := result.measured:
        remarks += _holder_remarks(result, measured)
        remarks += _harmless_remarks(result)
        remarks += _growth_remarks(result, measured)
        remarks += _advice_remarks(result, measured)
    remarks += [Remark(Topic.NOTE, note) for note in notes(result)]

    lines, clean = [headline(result)], scrubber()
    for remark in remarks:
        text = str(remark)
        if remark.topic not in _ONLY_OUR_WORDS:
            text = clean(without_arguments(text), bool(remark.code or remark.place))
        lines.append(f"  {remark.topic.label:<6}  {plain(text)}")
    if saved_at:
        lines.append(f"  {Topic.RECORD.label}  {plain(saved_at)}")
    if result.lines:
        lines += ["", clean(format_lines(list(map(asdict, result.lines))), True)]
    if result.processes:
        lines += ["", clean(without_arguments(format_table(result.processes)), True)]
    return "\n".join(lines)


def headline(result: ResultData) -> str:
    measured = result.measured
    is_provisional = measured and measured.decision.provisional and result.ending == "running"
    verdict = "provisional warning" if is_provisional else result.verdict
    seen = f"{verdict} after {(measured.unit if measured else STEP).span(result.steps)}"
    seen += f" in {plain(result.process)}" if result.process else ""
    if measured is None or result.bytes_per_step is None:
        return seen
    trends = measured.decision.trends
    also = [name for name in trends.growing if name in trends.shares or METERS[name].is_count]
    main = [result.meter] if result.meter in trends.rising or not also else []
    gains = [_gain(name, measured) for name in dict.fromkeys([*main, *also])]
    if result.verdict is not Verdict.CLEAN:
        return f"{seen}: {', '.join(gains)}"
    if measured.decision.is_expected:
        return f"{seen}: {label_of(result.meter)} grows, but {_why_no_leak(result)}"
    return f"{seen}: {label_of(result.meter)} {_how_flat(result, measured)}"


def _why_no_leak(result: ResultData) -> str:
    reasons = {
        "ignored": "in what is ignored",
        "log": "in a small log",
        "emptied": "until it is freed at the end",
    }
    expected = [holder for holder in result.harmless if holder.is_expected]
    whys = [
        reasons.get(holder.exemption, "up to a limit" if holder.bound else "in pytest's capture")
        for holder in expected
    ]
    return f"only {' and '.join(dict.fromkeys(whys))}" if whys else "not without end"


def _how_flat(result: ResultData, measured: Measured) -> str:
    """A rate below the smallest leak is scatter, unless the user has allowed that much."""
    rate, allowed = result.bytes_per_step or 0, measured.decision.trends.limits[result.meter]
    if DEFAULT_HEAP.per_step < rate <= allowed.per_step and METERS[result.meter].is_in_use:
        return f"stays within the {measured.unit.rate(allowed.per_step)} that is allowed"
    return "does not keep growing"


def _gain(meter: str, measured: Measured) -> str:
    growth, unit = measured.decision.trends.growths[meter], measured.unit
    rhythm = growth.rhythm if growth.trend != "flat" else None
    amount = rhythm.jump if rhythm else (growth.per_step or 0) / unit.per_step
    size = format_count(amount) if METERS[meter].is_count else format_bytes(amount, signed=True)
    often = f"about every {unit.about(rhythm.every)}" if rhythm else f"a {unit.name}"
    return f"{label_of(meter)} {size} {often}"


def _advice_remarks(result: ResultData, measured: Measured) -> Iterator[Remark]:
    advice = advice_for(result)
    if advice.text:
        yield Remark(Topic.FIX, advice.text)
    if advice.evidence and (scenario := scenario_for(advice.evidence, measured.backend)):
        yield Remark(
            Topic.LIKE, f"`leakbench run {scenario.name}` shows the pattern beside its fix"
        )


def _harmless_remarks(result: ResultData) -> Iterator[Remark]:
    """A note says what became of each."""
    shown = {holder.path for holder in result.holders[:HOLDERS_SHOWN]}
    others = [
        holder_record(holder)
        for holder in result.harmless[:HOLDERS_SHOWN]
        if holder.path not in shown and holder.exemption not in ("ignored", "log")
    ]
    return holder_remarks(others, Topic.HARMLESS)


def _failure_remarks(result: ResultData) -> Iterator[Remark]:
    if result.ending == "out_of_memory":
        if result.steps < RISES:
            how = "too early to tell growth from the peak of one step"
        elif result.measured and result.measured.decision.took_the_memory:
            how = "caused by steady growth"
        elif result.measured and result.measured.decision.trends.unattributed:
            how = "caused by GPU memory that torch does not count"
        else:
            how = "caused by the peak of one step, and not by growth"
        yield Remark(Topic.ENDED, f"out of memory, {how}")
    yield from holding_remarks(list(map(holding_record, result.holdings)))


def _holder_remarks(result: ResultData, measured: Measured) -> Iterator[Remark]:
    yield from holder_remarks(list(map(holder_record, result.holders)))
    if result.verdict is not Verdict.LEAK and not (measured.decision.provisional or result.kept_at):
        return
    if METERS[result.meter].in_workers:
        yield Remark(Topic.HOLDER, "it is in a child process that was measured only from outside")
    elif not measured.searched and not result.holdings:
        yield Remark(Topic.HOLDER, "not known: the search needs more steps")
    elif measured.searched and not measured.explained and result.meter != "resident":
        rest = "for the rest, " if result.holders else ""
        is_python = measured.is_python and measured.searched == "process"
        yield Remark(Topic.HOLDER, rest + _SEARCHED["python" if is_python else measured.searched])
    yield from line_remarks(line_records(result.kept_at))
    is_unrooted = any(holder.evidence == "unrooted" for holder in result.holders[:1])
    freed = None if measured.has_garbage else result.collectable_bytes
    if freed is not None and measured.is_collectable:
        yield Remark(
            Topic.GC, f"the collector is off, and gc.collect() frees it ({format_bytes(freed)})"
        )
    elif freed is not None:
        yield Remark(Topic.GC, "gc.collect() does not free it")
    elif is_unrooted and not measured.collector_runs:
        yield Remark(
            Topic.GC, "the collector is off; if these are reference cycles, gc.collect() frees them"
        )
    elif measured.explained and result.holders and not is_unrooted:
        yield Remark(Topic.GC, "it is still referred to, so gc.collect() cannot free it")


def _growth_remarks(result: ResultData, measured: Measured) -> Iterator[Remark]:
    trends, unit = measured.decision.trends, measured.unit
    if result.steps_left is not None and result.seconds_left is not None:
        if METERS[result.meter].explanation and result.meter in trends.growing:
            yield Remark(Topic.MEMORY, METERS[result.meter].explanation)
        if result.ending != "out_of_memory":
            span = _duration(result.seconds_left)
            span = f"{unit.about(result.steps_left)} ({span})" if unit.per_step == 1 else span
            yield Remark(
                Topic.LASTS, f"at this rate, {measured.runs_out} will run out in about {span}"
            )
    if result.verdict is Verdict.CLEAN and result.smallest_leak is not None:
        quiet = min(growth.lasted for growth in trends.growths.values())
        quiet = max(quiet, trends.growth.cycle.length, 1)
        shown = smallest_leak_text(result.smallest_leak, unit)
        yield Remark(
            Topic.LIMITS,
            f"{shown}, unless it starts later or comes less than once in {unit.span(quiet)}",
        )
    elif result.verdict is Verdict.LEAK and result.ending != "out_of_memory" and not result.reason:
        lasted = max((trends.growths[name].lasted for name in trends.growing), default=result.steps)
        yield Remark(
            Topic.LIMITS,
            f"memory grew for {unit.span(lasted)}; a longer run could still show it stop",
        )


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return "a second or two"


def notes(result: ResultData) -> list[str]:
    measured = result.measured
    if measured is None:
        return list(result.notes)
    own = [holder.outcome for holder in result.harmless] + list(_resident_notes(measured))
    if measured.decision.rule == "length_is_tested":
        own += [
            f"The length of {holder.path} is compared with {limit.capacity:,}, which it reaches "
            f"after about {measured.unit.about(limit.capacity / limit.items_per_step)}. Run "
            "for longer to see it stop or, if you trust the trimming, pass its name to `ignore`."
            for holder in result.holders
            if (limit := holder.limit)
        ]
    if measured.garbage_class:
        own.append(f"The garbage includes instances of {measured.garbage_class}, kept by a cycle.")
    if (
        (measured.has_garbage or measured.garbage_class)
        and result.collectable_bytes
        and not measured.decision.reason
    ):
        freed = format_bytes(result.collectable_bytes)
        own.append(f"Garbage is left out: gc.collect() freed {freed}, as the collector would have.")
    if result.verdict is Verdict.CLEAN:
        own += _clean_notes(result, measured)
    return [*own, *result.notes]


def _resident_notes(measured: Measured) -> Iterator[str]:
    if not (rise := measured.resident_rise):
        return
    if measured.touches_pages:
        cause = "the pages of a buffer that was allocated earlier are being touched"
    elif rise.outside_heap is None:
        cause = "a mapped file is being read, or the gaps between malloc's blocks grow"
    else:
        cause = (
            f"that is {format_bytes(rise.outside_heap)} outside the heap, too little yet to judge"
        )
    rate = measured.unit.rate(rise.per_step)
    yield f"Resident memory rises {rate}, far more than what is in use: {cause}."


def _clean_notes(result: ResultData, measured: Measured) -> Iterator[str]:
    growths, unit = measured.decision.trends.growths, measured.unit
    growth = growths[result.meter]
    if growth.cycle.length > WARM_UP * result.steps or growth.cycle.height >= HELD_BYTES:
        height, length = format_bytes(growth.cycle.height), unit.about(growth.cycle.length)
        yield f"Memory rises by up to {height} and falls back, within about {length}."
    elif growth.trend == "flat" and (rise := growth.last_rise):
        kept = format_bytes(measured.latest[result.meter] - measured.baseline[result.meter])
        yield f"Memory last rose after {unit.span(rise.end)}, and has gained {kept} in all."
    outside = growths.get("cuda_driver") or measured.decision.trends.other_gpu
    if outside and outside.smallest:
        size = unit.rate(outside.smallest)
        yield f"In GPU memory that torch does not count, a leak above {size} would have shown."
    in_workers = [growth for name, growth in growths.items() if METERS[name].in_workers]
    if smallest := max((growth.smallest or 0 for growth in in_workers), default=0):
        yield f"In workers, {smallest_leak_text(smallest, unit)}."
    elif "workers" in measured.traces:
        yield "Child processes were read too seldom to be judged."
    if allowed := measured.recorder_allowance:
        yield f"{unit.rate(allowed)} is allowed while torch.distributed's flight recorder fills."
