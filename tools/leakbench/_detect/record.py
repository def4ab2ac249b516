"""An answer as a record, in the format of the suite's own."""

import functools
import platform
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from .._base.units import STEP
from .._holders import Holder, SourceLine
from .._judge.status import judge_status
from .._judge.verdict import Verdict
from .._meters import heap
from .._meters.trace import Trace
from .._records.build import (
    Observed,
    above,
    add_resident,
    holder_record,
    judged_variant,
    line_records,
    new_record,
    zero_of,
)
from .._records.environment import library_of, machine_environment
from .._records.privacy import scrub_records, scrubber, without_arguments
from .._records.record import (
    HolderRecord,
    HoldingRecord,
    Record,
    VariantRecord,
    set_figure,
    unmeasured_variant,
)
from .._records.store import file_prefix
from .._scenario.settings import Settings
from .._worker.frameworks.torch import describe
from . import wording
from .advice import advice_for
from .answer import Answer, Measured
from .garbage import collected_meter

AnAnswer = TypeVar("AnAnswer", bound=Answer)

_UNMEASURED = "it is not measured in a process of the user's"
_machine = functools.cache(machine_environment)


def make_record(answer: Answer, file: str | None = None, **values: Any) -> Record:
    """`values` go into the settings. They are leakbench's own, never a script's arguments."""
    backend = answer.measured.backend if answer.measured else "cpu"
    values["step"] = _step_name(answer)
    record = new_record(
        origin=answer.origin,
        scenario=answer.name,
        file=file,
        backend=backend,
        status=judge_status({"observed": answer.verdict}),
        reason=answer.reason or None,
        summary=wording.headline(answer),
        fix=advice_for(answer),
        settings=Settings(size="", steps=answer.steps, seed=0, values=values, given={}, capped={}),
        environment=environment("cpu" if answer.process else backend) | dict(answer.devices),
        baseline="the process after the first step",
        notes=list(map(without_arguments, [*wording.notes(answer), *_processes(answer)])),
        variants={"observed": _variant(answer)},
        ending=answer.ending,
    )
    lines = [*answer.kept_at, *(line for holder in answer.holders for line in holder.kept_at)]
    if libraries := {name: it for line in lines for name, it in library_of(line.file).items()}:
        record["packages"] = {"observed": libraries}
    return scrub_records([record])[0]


def _processes(answer: Answer) -> list[str]:
    return [f"{name}: {', '.join(filter(None, rest))}" for name, *rest in answer.processes[1:]]


def _step_name(answer: Answer) -> str:
    unit = answer.measured.unit if answer.measured else STEP
    return unit.name if unit.per_step == 1 else unit.span(1)


def scrubbed(answer: AnAnswer) -> AnAnswer:
    """For whoever prints a holder, or the `repr`, as pytest does."""
    clean = scrubber()

    def lines(kept_at: tuple[SourceLine, ...]) -> tuple[SourceLine, ...]:
        return tuple(replace(line, text=clean(line.text, True)) for line in kept_at)

    def shown(holder: Holder) -> Holder:
        path, outcome = clean(holder.path, True), clean(holder.outcome, False)
        return replace(holder, path=path, kept_at=lines(holder.kept_at), outcome=outcome, owner="")

    return replace(
        answer,
        holders=list(map(shown, answer.holders)),
        harmless=list(map(shown, answer.harmless)),
        kept_at=lines(answer.kept_at),
        notes=[clean(note, False) for note in answer.notes],
    )


def prepare_records() -> None:
    """Do now what only the first record does, so that the meters of a running job never see it."""
    file_prefix(make_record(Answer(Verdict.INCONCLUSIVE, "", 0))["scenario"])


def environment(backend: str) -> dict[str, Any]:
    facts = _machine() | {
        "python": platform.python_version(),
        "libc": " ".join(platform.libc_ver()).strip() or sys.platform,
        "heap_meter_blind": heap.why_malloc_is_blind(),
    }
    # A script that never imported torch, or is still importing it, is not made to.
    if hasattr(sys.modules.get("torch"), "compile"):
        facts |= describe(backend)
    return facts


def _variant(answer: Answer) -> VariantRecord:
    measured = answer.measured
    variant = _judged(answer, measured) if measured else unmeasured_variant(_UNMEASURED)
    variant["verdict"], variant["reason"] = answer.verdict.value, answer.reason
    variant["lines"] = [asdict(it) | {"file": Path(it.file).name} for it in answer.lines]
    if answer.holdings:
        variant["holdings"] = [
            HoldingRecord(path=without_arguments(it.path), bytes=it.bytes, device=it.device)
            for it in answer.holdings
        ]
    return variant


def _holder_records(holders: list[Holder]) -> list[HolderRecord]:
    return [holder_record(replace(it, path=without_arguments(it.path))) for it in holders]


def _judged(answer: Answer, measured: Measured) -> VariantRecord:
    baseline, meter = dict(measured.baseline), answer.meter
    observed = Observed(
        steps=answer.steps,
        baseline=baseline,
        traces={
            name: Trace(
                steps=it["steps"], values=[v - zero_of(name, baseline) for v in it["values"]]
            )
            for name, it in measured.traces.items()
        },
        peaks=above(measured.highest, baseline),
        kept=above(measured.latest, baseline),
    )
    peak = observed["peaks"][meter], "heap_at_steps" if meter == "heap" else meter
    variant = judged_variant(measured.decision, observed, peak, meter, _UNMEASURED)
    add_resident(variant, observed)
    variant["smallest_leak_bytes_per_step"] = answer.smallest_leak and round(
        answer.smallest_leak, 1
    )
    # An empty list says that the whole process was searched.
    if answer.holders or measured.searched == "process":
        variant["holders"] = _holder_records(answer.holders)
    if answer.harmless:
        variant["harmless"] = _holder_records(answer.harmless)
    if answer.kept_at:
        variant["kept_at"] = line_records(answer.kept_at)
    if answer.collectable_bytes is None:
        reason = "a collection is tried only on growth that the user's names do not hold"
        variant["skipped"]["collectable_bytes"] = reason
    else:
        set_figure(
            variant, "collectable_bytes", answer.collectable_bytes, collected_meter(meter, baseline)
        )
    return variant
