"""A result in words."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import chain

from .._base.units import STEP, format_bytes, format_count
from .._holders import Holder
from .._judge.decision import Decision, Verdict
from .._judge.findings import Findings
from .._judge.limits import ALIKE, DEFAULT_HEAP, HELD_BYTES, RISES, WARM_UP_PARTS
from .._meters.table import METERS, label_of
from .._records.build import holder_record, holding_record, line_records
from .._records.privacy import scrubber, without_arguments
from .._records.record import HolderRecord, OutsideRecord
from .._report.remarks import (
    HOLDERS_SHOWN,
    NO_HOLDER,
    Remark,
    Topic,
    holder_remarks,
    holding_remarks,
    line_remarks,
    outside_remarks,
    smallest_leak_text,
)
from .._report.text import format_lines
from .advice import GAPS, advice_for, generates_code
from .report import Report, Row, format_report
from .result_data import Measured, ResultData

_SEARCHED = {
    "names": "none among your variables; libraries' own were not searched",
    "process": f"{NO_HOLDER}, so it is likely native memory",
    "python": "small Python objects, such as strings, that an extension has not released",
}
_ONLY_OUR_WORDS = (Topic.NEXT, Topic.FIX, Topic.MEMORY, Topic.GC)
_NOT_NEWS = ("ignored", "log")  # exemptions
PROVISIONAL = "provisional warning"


def describe(result: ResultData, saved_at: str = "") -> str:
    return format_report(report_of(result), saved_at=saved_at)


def report_of(result: ResultData) -> Report:
    remarks = [Remark(Topic.REASON, result.reason)] if result.reason else []
    remarks += [Remark(Topic.NEXT, result.next)] if result.next else []
    remarks += _failure_remarks(result)
    advice = advice_for(result)
    if measured := result.measured:
        remarks += _holder_remarks(result, measured)
        remarks += outside_remarks(outside_records(result))
        remarks += _growth_remarks(result, measured)
    remarks += [Remark(Topic.FIX, advice.text)] if advice.text else []
    remarks += [Remark(Topic.NOTE, note) for note in notes(result)]
    report = bare_report(result)
    report["rows"] = _rows(remarks) + list(chain.from_iterable(harmless_rows(result).values()))
    report["evidence"] = advice.evidence
    if result.lines:
        report["lines"] = scrubber()(format_lines(list(map(asdict, result.lines))), True)
    return report


def _rows(remarks: Iterable[Remark]) -> list[Row]:
    clean = scrubber()
    return [
        (
            remark.topic.name,
            str(remark)
            if remark.topic in _ONLY_OUR_WORDS
            else clean(without_arguments(str(remark)), bool(remark.code or remark.place)),
        )
        for remark in remarks
    ]


def bare_report(result: ResultData) -> Report:
    """Return a report that has only its headline."""
    measured = result.measured
    is_provisional = measured and measured.decision.provisional and result.ending == "running"
    return Report(
        verdict=PROVISIONAL if is_provisional else result.verdict.value,
        span=(measured.unit if measured else STEP).span(result.steps),
        growth=_growth(result, measured) if measured and result.bytes_per_step is not None else "",
        rows=[],
        evidence="",
        backend=measured.backend if measured else "cpu",
        lines="",
    )


def _growth(result: ResultData, measured: Measured) -> str:
    seen = measured.decision.findings
    if result.verdict is not Verdict.CLEAN:
        return gains_text(seen)
    if seen.shown.rising:
        return f"{label_of(result.meter)} grows, but {_why_no_leak(result)}"
    return f"{label_of(result.meter)} {_how_flat(result, measured)}"


def gains_text(seen: Findings) -> str:
    """Return what each meter that grows gains a step, as a headline gives it."""
    trends = seen.shown
    also = [name for name in trends.growing if name in trends.shares or METERS[name].is_count]
    main = [trends.meter] if trends.meter in trends.rising or not also else []
    return ", ".join(_gain(name, seen) for name in dict.fromkeys([*main, *also]))


def _why_no_leak(result: ResultData) -> str:
    reasons = {
        "ignored": "in what is ignored",
        "log": "in a small log",
        "capture": "in pytest's capture",
    }
    expected = [holder for holder in result.harmless if holder.is_expected]
    whys = [reasons.get(holder.exemption, "up to a limit") for holder in expected]
    return f"only {' and '.join(dict.fromkeys(whys))}" if whys else "not without end"


def _how_flat(result: ResultData, measured: Measured) -> str:
    """A rate below the smallest leak is scatter, unless the user has allowed that much."""
    rate = result.bytes_per_step or 0
    allowed, _ = measured.decision.findings.ledger["limits"][result.meter]
    if DEFAULT_HEAP.per_step < rate <= allowed and METERS[result.meter].is_in_use:
        return f"stays within the {measured.unit.rate(allowed)} that is allowed"
    return "does not keep growing"


def _gain(meter: str, seen: Findings) -> str:
    growth = seen.shown.growths[meter]
    unit = seen.unit
    period = 0 if growth.is_flat else growth.period
    amount = (growth.per_step or 0) * (period or 1 / unit.per_step)
    size = format_count(amount) if METERS[meter].is_count else format_bytes(amount, signed=True)
    often = f"about every {unit.about(period)}" if period else f"a {unit.name}"
    return f"{label_of(meter)} {size} {often}"


def harmless_rows(result: ResultData) -> dict[str, list[Row]]:
    """Return, by path, the rows that tell of each holder that grew and is no leak."""
    rows = {}
    for number, holder in enumerate(result.harmless):
        record = private_record(holder)
        is_news = number < HOLDERS_SHOWN and holder.exemption not in _NOT_NEWS
        remarks = holder_remarks([record] * is_news, Topic.HARMLESS)
        rows[record["path"]] = _rows([*remarks, Remark(Topic.NOTE, holder.outcome)])
    return rows


def outside_records(result: ResultData) -> list[OutsideRecord]:
    return [
        OutsideRecord(
            when=growth.when,
            bytes=growth.bytes,
            holder=private_record(growth.holder) if growth.holder else None,
        )
        for growth in result.outside
    ]


def private_record(holder: Holder) -> HolderRecord:
    """Return a holder's record, without the script's arguments in its path."""
    return holder_record(replace(holder, path=without_arguments(holder.path)))


def _failure_remarks(result: ResultData) -> Iterator[Remark]:
    if result.ending == "out_of_memory":
        yield Remark(Topic.ENDED, out_of_memory_text(result.decision))
    yield from holding_remarks(list(map(holding_record, result.holdings)))


def out_of_memory_text(decision: Decision | None) -> str:
    if decision is None or decision.findings.ledger["steps"] < RISES:
        return "out of memory, too early to tell growth from the peak of one step"
    if decision.took_the_memory:
        return "out of memory, caused by steady growth"
    if decision.findings.totals.unattributed:
        return "out of memory, caused by GPU memory that torch does not count"
    return "out of memory, caused by the peak of one step, and not by growth"


def _holder_remarks(result: ResultData, measured: Measured) -> Iterator[Remark]:
    yield from holder_remarks(list(map(holder_record, result.holders)))
    if result.verdict is not Verdict.LEAK and not (measured.decision.provisional or result.kept_at):
        return
    if not METERS[result.meter].can_be_held:
        yield Remark(Topic.HOLDER, "not known: this memory was measured only from outside")
    elif not measured.searched and not result.holdings:
        yield Remark(Topic.HOLDER, "not known: the search needs more steps")
    elif measured.searched and not measured.explained and result.meter != "beyond_heap":
        rest = "for the rest, " if result.holders else ""
        yield Remark(Topic.HOLDER, rest + _unheld_text(measured))
    yield from line_remarks(line_records(result.kept_at), Topic.MAKER)
    if result.kept_at and measured.package:
        yield Remark(Topic.PACKAGE, f"the package {measured.package}")
    if measured.rest:
        yield Remark(Topic.REST, measured.rest)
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


def _unheld_text(measured: Measured) -> str:
    """Say what is known of growth that has no holder."""
    if measured.decision.findings.ledger["garbage_at_most"]:
        return "garbage that waits for the collector"
    is_python = measured.is_python and measured.searched == "process"
    return _SEARCHED["python" if is_python else measured.searched]


def _growth_remarks(result: ResultData, measured: Measured) -> Iterator[Remark]:
    seen = measured.decision.findings
    trends = seen.shown
    unit = measured.unit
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
        quiet = min(each.growth.lasted or result.steps for each in seen.remainders.values())
        quiet = max(quiet, trends.growth.cycle_length, 1)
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
    own = list(_resident_notes(measured))
    own += [
        f"The length of {holder.path} is compared with {limit.capacity:,}, which it reaches "
        f"after about {measured.unit.about(limit.capacity / limit.items_per_step)}."
        for holder in result.holders
        if (limit := holder.limit)
    ]
    seen = measured.decision.findings
    last = len(seen.ledger["snapshots"]) - 1
    if result.verdict is Verdict.LEAK and any(
        each.state == "gaining" and each.account["last_seen"] < last for each in seen.holders
    ):
        own.append(
            "The holder was out of reach at the end, as a function's variable is once that has "
            "returned. If it was emptied just before, that was not seen."
        )
    if generates_code(measured):
        own.append(
            "A library generated code as the loop ran. oneDNN keeps a kernel for each input shape, "
            "up to ONEDNN_PRIMITIVE_CACHE_CAPACITY, which is 1,024 unless it is set."
        )
    if measured.cycle:
        own.append(f"Most garbage hangs from one kind of cycle: {measured.cycle.text}.")
    if (
        (measured.has_garbage or measured.cycle)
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
    if any(snapshot["touched"] for snapshot in measured.decision.findings.ledger["snapshots"]):
        cause = "the pages of a buffer that was allocated earlier are being touched"
    elif rise.outside_heap is None:
        cause = f"a mapped file is being read, or {GAPS}"
    else:
        cause = (
            f"that is {format_bytes(rise.outside_heap)} outside the heap, too little yet to judge"
        )
    rate = measured.unit.rate(rise.per_step)
    yield f"Resident memory rises {rate}, far more than what is in use: {cause}."


def _clean_notes(result: ResultData, measured: Measured) -> Iterator[str]:
    seen = measured.decision.findings
    growths = seen.totals.growths
    unit = measured.unit
    growth = growths[result.meter]
    if growth.cycle_length > result.steps / WARM_UP_PARTS or growth.cycle_height >= HELD_BYTES:
        height = format_bytes(growth.cycle_height)
        length = unit.about(growth.cycle_length)
        yield f"Memory rises by up to {height} and falls back, within about {length}."
    elif growth.is_flat and growth.last_rise > result.steps / WARM_UP_PARTS:
        kept = format_bytes(measured.latest[result.meter] - measured.baseline[result.meter])
        yield f"Memory last rose after {unit.span(growth.last_rise)}, and has gained {kept} in all."
    main = seen.remainders.get(result.meter)
    least = seen.smallest_leak
    if main and least and least[0] > ALIKE * (main.growth.smallest or least[0]):
        yield (
            f"The `limits` row is for {label_of(least[1])}. For {label_of(result.meter)}, it is "
            f"{unit.rate(main.growth.smallest or 0)}."
        )
    in_workers = [growth for name, growth in growths.items() if METERS[name].in_workers]
    if smallest := max((growth.smallest or 0 for growth in in_workers), default=0):
        yield f"In workers, {smallest_leak_text(smallest, unit)}."
    elif "workers" in measured.traces:
        yield "Child processes were read too seldom to be judged."
    if allowed := measured.recorder_allowance:
        yield f"{unit.rate(allowed)} is allowed while torch.distributed's flight recorder fills."
