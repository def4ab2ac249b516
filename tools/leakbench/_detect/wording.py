"""An answer in words."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from .._base.text import format_table, plain
from .._base.units import STEP, format_bytes
from .._holders import SourceLine
from .._judge.limits import HELD_BYTES, RESIDENT_NOTE, RESIDENT_OVER_IN_USE, RISES, WARM_UP
from .._judge.process import recorder_allowance
from .._judge.verdict import Verdict, judge_trace
from .._lines.table import format_lines
from .._meters.table import METERS, Noise, label_of
from .._records.privacy import scrubber, without_arguments
from .advice import advice_for, scenario_for
from .answer import Answer, Measured

Rows = Iterator[tuple[str, str]]

_HOLDERS_SHOWN = 3
_SEARCHED = {
    "names": "none among your variables; libraries' own were not searched",
    "process": "no Python object that the search reached grows, so it is likely native memory",
    "python": "small Python objects that no container has, such as strings or tuples to which an "
    "extension has kept references",
}
# Each has another cure.
_KINDS_OF_MEMORY = {
    "cuda_allocated": "live tensors on the GPU; empty_cache() cannot free them",
    "cuda_reserved": "the allocator's cache, not live tensors: growing shapes, or CUDA graphs?",
    "cuda_pinned": "page-locked host memory, as of pin_memory() or non_blocking copies to the host",
    "cuda_driver": "GPU memory that torch does not count: another library's, CUDA's own, or "
    "tensors that bypass the caching allocator",
}


def describe(answer: Answer) -> str:
    rows = [("reason", answer.reason)] if answer.reason else []
    rows += _failure_rows(answer)
    if measured := answer.measured:
        rows += _holder_rows(answer, measured)
        rows += _harmless_rows(answer)
        rows += _growth_rows(answer, measured)
        rows += _advice_rows(answer, measured)
    rows += [("note", note) for note in notes(answer)]
    lines, clean = [headline(answer)], scrubber()
    for label, text in rows:
        if label not in ("fix", "like", "memory", "gc"):  # which have only our own words
            text = clean(without_arguments(text), label in ("holder", "holds", "line", "from"))
        lines.append(f"  {label:<6}  {plain(text)}")
    if answer.lines:
        lines += ["", clean(format_lines(answer.lines), True)]
    if answer.processes:
        lines += ["", clean(without_arguments(format_table(answer.processes)), True)]
    return "\n".join(lines)


def headline(answer: Answer) -> str:
    measured = answer.measured
    is_provisional = measured and measured.decision.provisional and answer.ending == "running"
    verdict = "provisional warning" if is_provisional else answer.verdict
    seen = f"{verdict} after {(measured.unit if measured else STEP).span(answer.steps)}"
    seen += f" in {plain(answer.process)}" if answer.process else ""
    if measured is None or answer.bytes_per_step is None:
        return seen
    finding = measured.decision.finding
    also = [name for name in finding.growing if name in finding.shares or METERS[name].is_count]
    gains = [_gain(name, measured) for name in dict.fromkeys([answer.meter, *also])]
    but = (
        ", which is no leak" if measured.decision.is_expected and answer.verdict == "clean" else ""
    )
    return f"{seen}: {', '.join(gains)}{but}"


def _gain(meter: str, measured: Measured) -> str:
    growth, unit = measured.decision.finding.growths[meter], measured.unit
    rhythm = growth.rhythm if growth.trend != "flat" else None
    amount = rhythm.jump if rhythm else (growth.per_step or 0) / unit.per_step
    size = f"{amount:+.3g}" if METERS[meter].is_count else format_bytes(amount, signed=True)
    often = f"about every {unit.about(rhythm.every)}" if rhythm else f"a {unit.name}"
    return f"{label_of(meter)} {size} {often}"


def _advice_rows(answer: Answer, measured: Measured) -> Rows:
    if advice := advice_for(answer):
        yield "fix", advice
        if scenario := scenario_for(advice, measured.backend):
            yield "like", f"`leakbench run {scenario.name}` shows the pattern beside its fix"


def _harmless_rows(answer: Answer) -> Rows:
    """A note says what became of each."""
    shown = {holder.path for holder in answer.holders[:_HOLDERS_SHOWN]}
    for holder in answer.harmless[:_HOLDERS_SHOWN]:
        if holder.path not in shown and holder.exemption not in ("ignored", "log"):
            yield "holder", holder.describe()
            yield from _line_rows(holder.kept_at)


def _failure_rows(answer: Answer) -> Rows:
    if answer.ending == "out_of_memory":
        if answer.steps < RISES:
            how = "too early to tell growth from the peak of one step"
        elif answer.measured and answer.measured.decision.took_the_memory:
            how = "it grew to that"
        elif answer.measured and answer.measured.decision.finding.unattributed:
            how = "the GPU filled with memory that torch does not count"
        else:
            how = "it was the peak of one step, not growth, that took it"
        yield "ended", f"out of memory: {how}"
    for held in answer.holdings:
        yield "holds", f"{held.path}: {format_bytes(held.bytes)} on {held.device}"


def _holder_rows(answer: Answer, measured: Measured) -> Rows:
    for holder in answer.holders[:_HOLDERS_SHOWN]:
        yield "holder", holder.describe()
        yield from _line_rows(holder.kept_at)
    if answer.verdict is not Verdict.LEAK and not (measured.decision.provisional or answer.kept_at):
        return
    if METERS[answer.meter].in_workers:
        yield "holder", "it is in a child process that was measured only from outside"
    elif not measured.searched and not answer.holdings:
        yield "holder", "not known: the search needs more steps"
    elif measured.searched and not measured.explained and answer.meter != "resident":
        rest = "for the rest, " if answer.holders else ""
        is_python = measured.is_python and measured.searched == "process"
        yield "holder", rest + _SEARCHED["python" if is_python else measured.searched]
    yield from _line_rows(answer.kept_at)
    is_unrooted = any(holder.evidence == "unrooted" for holder in answer.holders[:1])
    freed = None if measured.has_garbage else answer.collectable_bytes
    if freed is not None and measured.is_collectable:
        yield "gc", f"the collector is off, and gc.collect() frees it ({format_bytes(freed)})"
    elif freed is not None:
        yield "gc", "gc.collect() does not free it"
    elif is_unrooted and not measured.collector_runs:
        yield "gc", "the collector is off; if these are reference cycles, gc.collect() frees them"
    elif measured.explained and answer.holders and not is_unrooted:
        yield "gc", "it is still referred to, so gc.collect() cannot free it"


def _line_rows(lines: Sequence[SourceLine]) -> Rows:
    for depth, line in enumerate(lines):
        place = f"{Path(line.file).name}:{line.number}"
        yield "from" if depth else "line", f"{place}  {line.text}".rstrip()


def _growth_rows(answer: Answer, measured: Measured) -> Rows:
    finding, unit = measured.decision.finding, measured.unit
    if answer.steps_left is not None and answer.seconds_left is not None:
        if answer.meter in _KINDS_OF_MEMORY and answer.meter in finding.growing:
            yield "memory", _KINDS_OF_MEMORY[answer.meter]
        if answer.ending != "out_of_memory":
            span = _duration(answer.seconds_left)
            span = f"{unit.about(answer.steps_left)} more ({span})" if unit.per_step == 1 else span
            yield "lasts", f"at this rate, {measured.runs_out} would last about {span}"
    if answer.verdict is Verdict.CLEAN and answer.smallest_leak is not None:
        quiet = min(it.lasted for it in finding.growths.values())
        quiet = max(quiet, finding.growth.cycle.length, 1)
        shown = f"a leak above {unit.rate(answer.smallest_leak)} would have shown"
        yield (
            "limits",
            f"{shown}, if it comes at least every {unit.span(quiet)} and does not start later",
        )
    elif answer.verdict is Verdict.LEAK and answer.ending != "out_of_memory" and not answer.reason:
        lasted = max(
            (finding.growths[name].lasted for name in finding.growing), default=answer.steps
        )
        yield "limits", f"it has risen for {unit.span(lasted)}; it could yet stop or fall"


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return "a second or two"


def notes(answer: Answer) -> list[str]:
    measured = answer.measured
    if measured is None:
        return list(answer.notes)
    own = [holder.outcome for holder in answer.harmless] + list(_resident_notes(measured))
    if measured.decision.rule == "length_is_tested":
        own += [
            f"The length of {holder.path} is compared with {limit.capacity:,}, which it reaches "
            f"after about {measured.unit.about(limit.capacity / limit.items_per_step)}. Run "
            "for longer to see it stop or, if you trust the trimming, pass its name to `ignore`."
            for holder in answer.holders
            if (limit := holder.limit)
        ]
    if measured.garbage_class:
        own.append(f"The garbage includes instances of {measured.garbage_class}, kept by a cycle.")
    if (
        (measured.has_garbage or measured.garbage_class)
        and answer.collectable_bytes
        and not measured.decision.reason
    ):
        freed = format_bytes(answer.collectable_bytes)
        own.append(f"Garbage is left out: gc.collect() freed {freed}, as the collector would have.")
    if answer.verdict is Verdict.CLEAN:
        own += _clean_notes(answer, measured)
    return [*own, *answer.notes]


def _resident_notes(measured: Measured) -> Iterator[str]:
    finding, traces = measured.decision.finding, measured.traces
    resident = judge_trace(traces["resident"], RESIDENT_NOTE)
    in_use = sum(it for name, it in finding.shares.items() if METERS[name].noise is not Noise.PAGES)
    if resident.trend != "growing" or (resident.per_step or 0) <= RESIDENT_OVER_IN_USE * in_use:
        return
    if finding.growing.keys() & {"unexplained", "resident"}:
        return
    outside = judge_trace(traces.get("unexplained", traces["resident"]), RESIDENT_NOTE)
    if measured.touches_pages:
        cause = "the pages of a buffer that was allocated earlier are being touched"
    elif outside.trend == "flat":
        cause = "a mapped file is being read, or the gaps between malloc's blocks grow"
    else:
        cause = f"{format_bytes(outside.gained)} so far, which is too little to be judged"
    rate = measured.unit.rate(resident.per_step or 0)
    yield f"Resident memory rises {rate}, far more than what is in use: {cause}."


def _clean_notes(answer: Answer, measured: Measured) -> Iterator[str]:
    growths, unit = measured.decision.finding.growths, measured.unit
    growth = growths[answer.meter]
    if growth.cycle.length > WARM_UP * answer.steps or growth.cycle.height >= HELD_BYTES:
        height, length = format_bytes(growth.cycle.height), unit.about(growth.cycle.length)
        yield f"It rises by up to {height} and falls back, within about {length}."
    elif growth.trend == "flat" and (rise := growth.last_rise):
        kept = format_bytes(measured.latest[answer.meter] - measured.baseline[answer.meter])
        yield f"It last rose after {unit.span(rise.end)}, and has gained {kept} in all."
    outside = growths.get("cuda_driver") or measured.decision.finding.other_gpu
    if outside and outside.smallest:
        size = unit.rate(outside.smallest)
        yield f"In GPU memory that torch does not count, it would take {size} to show."
    in_workers = [growth for name, growth in growths.items() if METERS[name].in_workers]
    if smallest := max((growth.smallest or 0 for growth in in_workers), default=0):
        yield f"In workers, a leak above {unit.rate(smallest)} would have shown."
    elif "workers" in measured.traces:
        yield "Child processes were read too seldom to be judged."
    if allowed := recorder_allowance(measured.traces):
        yield f"{unit.rate(allowed)} is allowed while torch.distributed's flight recorder fills."
