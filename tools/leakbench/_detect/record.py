"""An answer as a record, in the format of the suite's own."""

import functools
import platform
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from .._holders import SourceLine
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
from .._records.environment import machine_environment
from .._records.privacy import scrub_records, scrubber, without_arguments
from .._records.record import HoldingRecord, Record, VariantRecord, set_figure, unmeasured_variant
from .._records.store import file_prefix
from .._scenario.settings import Settings
from .._worker.frameworks.torch import describe
from . import wording
from .answer import Answer, Measured
from .garbage import collected_meter

AnAnswer = TypeVar("AnAnswer", bound=Answer)

_UNMEASURED = "it is not measured in a process of the user's"
_machine = functools.cache(machine_environment)


def make_record(answer: Answer, file: str | None = None, **values: Any) -> Record:
    """`values` go into the settings. They are leakbench's own, never a script's arguments."""
    backend = answer.measured.backend if answer.measured else "cpu"
    like = wording.like(answer)
    values["step"] = answer.measured.unit if answer.measured else "step"
    record = new_record(
        origin=answer.origin,
        scenario=answer.name,
        file=file,
        backend=backend,
        status=judge_status({"observed": answer.verdict}),
        reason=answer.reason or None,
        summary=wording.headline(answer),
        fix=f"If it is like {like.name}: {like.facts.fix}" if like else "",
        settings=Settings(size="", steps=answer.steps, seed=0, values=values, given={}, capped={}),
        environment=environment(backend),
        baseline="the process after the first step",
        notes=list(map(without_arguments, wording.notes(answer))),
        variants={"observed": _variant(answer)},
        ending=answer.ending,
    )
    return scrub_records([record])[0]


def scrubbed(answer: AnAnswer) -> AnAnswer:
    """For whoever prints a holder, or the `repr`, as pytest does."""
    clean = scrubber()

    def lines(kept_at: tuple[SourceLine, ...]) -> tuple[SourceLine, ...]:
        return tuple(replace(line, text=clean(line.text, True)) for line in kept_at)

    holders = [
        replace(holder, path=clean(holder.path, True), kept_at=lines(holder.kept_at), owner="")
        for holder in answer.holders
    ]
    notes = [clean(note, False) for note in answer.notes]
    return replace(answer, holders=holders, kept_at=lines(answer.kept_at), notes=notes)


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
        variant["holders"] = [
            holder_record(replace(it, path=without_arguments(it.path))) for it in answer.holders
        ]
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
