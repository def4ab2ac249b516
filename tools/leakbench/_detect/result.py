"""What `check` and `watch` return, and its record in the format of the suite's own."""

import functools
import html
import os
import urllib.parse
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from .._base.modules import imported_whole
from .._base.units import STEP
from .._holders import Holder, SourceLine
from .._judge.decision import Verdict
from .._judge.scenario import judge_status
from .._meters.table import between_steps, collected_meter
from .._meters.trace import Trace
from .._records.build import (
    Observed,
    above,
    add_resident,
    holding_record,
    judged_variant,
    line_records,
    new_record,
    zero_of,
)
from .._records.environment import (
    allocator_settings,
    interpreter_environment,
    library_of,
    machine_environment,
)
from .._records.privacy import scrub_records, scrubber, without_arguments
from .._records.record import Record, VariantRecord, set_figure, unmeasured_variant
from .._records.store import file_prefix, new_run_folder, save_record
from .._scenario.facts import Settings
from .._worker.frameworks import torch as torch_framework
from . import wording
from .advice import advice_for
from .report import headline
from .result_data import Measured, ResultData
from .wording import describe

AResult = TypeVar("AResult", bound=ResultData)

_UNMEASURED = "it is not measured in a process of the user's"
_machine = functools.cache(machine_environment)


def process_environment(backend: str) -> dict[str, Any]:
    """Return the part of a record's environment that only the measured process knows."""
    facts = interpreter_environment() | {"allocator": allocator_settings()}
    # A script that never imported torch, or is still importing it, is not made to.
    if hasattr(imported_whole("torch"), "compile"):
        facts |= torch_framework.describe(backend)
    return facts


def _environment(backend: str) -> dict[str, Any]:
    return _machine() | process_environment(backend)


def make_record(
    result: ResultData,
    file: str | None = None,
    *,
    environment: Callable[[str], dict[str, Any]] = _environment,
    rank: int | None = None,
) -> Record:
    """Return a result's record. `file` is the script's name, and `environment` takes a backend."""
    backend = result.measured.backend if result.measured else "cpu"
    values: dict[str, Any] = {"step": _step_name(result)} | ({} if rank is None else {"rank": rank})
    outcomes = [holder.outcome for holder in result.harmless]
    record = new_record(
        origin=result.origin,
        scenario=result.name,
        file=file,
        backend=backend,
        status=judge_status({"observed": result.verdict}),
        reason=result.reason or None,
        summary=headline(wording.bare_report(result)),
        fix=advice_for(result).text,
        settings=Settings(size="", steps=result.steps, seed=0, values=values, given={}, capped={}),
        environment=environment(backend),
        baseline="the process after the first step",
        notes=list(map(without_arguments, [*outcomes, *wording.notes(result)])),
        variants={"observed": _variant(result)},
        ending=result.ending,
    )
    lines = [*result.kept_at, *(line for holder in result.holders for line in holder.kept_at)]
    if libraries := {
        name: version for line in lines for name, version in library_of(line.file).items()
    }:
        record["packages"] = {"observed": libraries}
    return scrub_records([record])[0]


def _step_name(result: ResultData) -> str:
    unit = result.measured.unit if result.measured else STEP
    return unit.name if unit.per_step == 1 else unit.span(1)


def scrubbed(result: AResult) -> AResult:
    """For whoever prints a holder, or the `repr`, as pytest does."""
    clean = scrubber()

    def lines(kept_at: tuple[SourceLine, ...]) -> tuple[SourceLine, ...]:
        return tuple(replace(line, text=clean(line.text, True)) for line in kept_at)

    def shown(holder: Holder) -> Holder:
        path, outcome = clean(holder.path, True), clean(holder.outcome, False)
        return replace(holder, path=path, kept_at=lines(holder.kept_at), outcome=outcome, owner="")

    return replace(
        result,
        holders=list(map(shown, result.holders)),
        harmless=list(map(shown, result.harmless)),
        outside=[
            replace(each, holder=each.holder and shown(each.holder)) for each in result.outside
        ],
        kept_at=lines(result.kept_at),
        notes=[clean(note, False) for note in result.notes],
    )


def prepare_records() -> None:
    """Do now what only the first record does, so that the meters of a running job never see it."""
    file_prefix(make_record(ResultData(Verdict.INCONCLUSIVE, "", 0))["scenario"])


def _variant(result: ResultData) -> VariantRecord:
    measured = result.measured
    variant = _judged(result, measured) if measured else unmeasured_variant(_UNMEASURED)
    variant["verdict"], variant["reason"] = result.verdict.value, result.reason
    if result.next:
        variant["next"] = result.next
    if result.outside:
        variant["outside"] = wording.outside_records(result)
    variant["lines"] = [asdict(row) | {"file": Path(row.file).name} for row in result.lines]
    if result.holdings:
        variant["holdings"] = [
            holding_record(replace(held, path=without_arguments(held.path)))
            for held in result.holdings
        ]
    return variant


def _judged(result: ResultData, measured: Measured) -> VariantRecord:
    baseline, meter = dict(measured.baseline), result.meter
    observed = Observed(
        steps=result.steps,
        baseline=baseline,
        traces={
            name: Trace(
                steps=trace["steps"], values=[v - zero_of(name, baseline) for v in trace["values"]]
            )
            for name, trace in measured.traces.items()
        },
        peaks=above(measured.highest, baseline),
        kept=above(measured.latest, baseline),
    )
    peak = observed["peaks"][meter], between_steps(meter)
    variant = judged_variant(measured.decision, observed, peak, meter, _UNMEASURED)
    if "resident" in measured.traces:
        add_resident(variant, observed)
    for account in variant["ledger"]["holders"]:
        account["path"] = without_arguments(account["path"])
    if result.smallest_leak:  # which may be that of another process of the job
        variant["smallest_leak_bytes_per_step"] = round(result.smallest_leak, 1)
    # An empty list says that the whole process was searched.
    if result.holders or measured.searched == "process":
        variant["holders"] = list(map(wording.private_record, result.holders))
    if result.harmless:
        variant["harmless"] = list(map(wording.private_record, result.harmless))
    if result.kept_at:
        variant["kept_at"] = line_records(result.kept_at)
    if result.collectable_bytes is None:
        reason = "it is run only where no variable holds the growth"
        variant["skipped"]["collectable_bytes"] = reason
    else:
        set_figure(
            variant, "collectable_bytes", result.collectable_bytes, collected_meter(meter, baseline)
        )
    return variant


@dataclass(frozen=True)
class Result(ResultData):
    def __str__(self) -> str:
        return describe(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str | None:
        """In a notebook: the report, above the curve."""
        if self.measured is None:
            return None
        from .._report.formats import render  # matplotlib, which a job must not pay for

        curve = urllib.parse.quote(render([make_record(self)], "svg"))
        image = f'<img alt="Memory against steps" src="data:image/svg+xml,{curve}">'
        return f"<pre>{html.escape(str(self))}</pre>{image}"

    def save(self, folder: str | os.PathLike[str] | None = None) -> Path:
        """Write the record into `folder`, or under .leakbench/runs/, and return its path."""
        return save_record(make_record(self), new_run_folder() if folder is None else Path(folder))
