"""The one builder of records, for a scenario's variants and for a user's loop."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from .._holders.holder import Holder, Holding, SourceLine
from .._holders.raw import is_user_file
from .._judge.decision import Decision, judge
from .._judge.growth import Growth
from .._judge.limits import RESIDENT
from .._judge.scenario import Figure, resident_meter
from .._judge.trends import judge_trace
from .._meters.table import METERS, between_steps
from .._meters.trace import Trace
from .record import (
    FORMAT,
    Count,
    HolderRecord,
    HoldingRecord,
    LineRecord,
    Record,
    VariantRecord,
    set_figure,
    unmeasured_variant,
)
from .store import now


class Observed(TypedDict):
    """What the meters read. Bytes are above the baseline, and counts are as read."""

    steps: int
    baseline: dict[str, int]
    traces: dict[str, Trace]
    peaks: dict[str, int]
    kept: dict[str, int]


def new_record(**fields: Any) -> Record:
    """With what a record says where it has nothing to say."""
    record: Any = {"format": FORMAT, "created": now(), "scenario_version": 1, "kind": "growth"}
    record |= {"file": None, "expected": None, "reason": None, "notes": []}
    record |= dict.fromkeys(("summary", "fix", "diff", "source"), "")
    return record | fields  # type: ignore[no-any-return]


def judged_variant(
    decision: Decision, observed: Observed, peak: Figure, kept_meter: str, unmeasured: str
) -> VariantRecord:
    """`unmeasured` is the reason for every figure that is not set here or afterwards."""
    trends = decision.findings.shown
    variant = unmeasured_variant(unmeasured)
    variant["verdict"] = decision.verdict.value
    variant["reason"] = decision.reason
    variant["rule"] = decision.rule
    variant["ledger"] = json.loads(json.dumps(decision.findings.ledger))
    variant["steps"] = observed["steps"]
    variant["growing"] = {name: round(rate, 3) for name, rate in trends.growing.items()}
    _set_growth(variant, "growth_bytes_per_step", trends.growth, trends.meter)
    if smallest := decision.findings.smallest_leak:
        variant["smallest_leak_bytes_per_step"] = round(smallest[0], 1)
    for name, trace in observed["traces"].items():
        # Resident figures may come from another process: see `add_resident`.
        if METERS[name].is_saved and name != "resident":
            variant["traces"][name], variant["baseline"][name] = trace, observed["baseline"][name]
        if METERS[name].is_saved and METERS[name].is_count:
            count = Count(baseline=observed["baseline"][name], end=observed["kept"][name])
            variant["counts"][name] = count
    kept = observed["kept"][kept_meter]
    set_figure(variant, "kept_bytes", kept, kept_meter)
    if peak[0] < kept:  # the peak's usual meter does not see this memory
        peak = observed["peaks"][kept_meter], between_steps(kept_meter)
    set_figure(variant, "peak_bytes", *peak)
    return variant


def replayed(record: Record, name: str) -> Decision:
    """Judge a stored variant again, from its ledger, its traces and the record's ending."""
    variant = record["variants"][name]
    traces = {
        meter: Trace(
            steps=trace["steps"],
            values=[value + zero_of(meter, variant["baseline"]) for value in trace["values"]],
        )
        for meter, trace in variant["traces"].items()
    }
    return judge(variant["ledger"], traces, record.get("ending", "finished"))


def add_resident(variant: VariantRecord, observed: Observed) -> None:
    meter = resident_meter(observed["traces"])
    trace = variant["traces"][meter] = observed["traces"][meter]
    variant["baseline"][meter] = observed["baseline"][meter]
    set_figure(variant, "resident_peak_bytes", observed["peaks"][meter], meter)
    set_figure(variant, "resident_kept_bytes", observed["kept"][meter], meter)
    _set_growth(variant, "resident_growth_bytes_per_step", judge_trace(trace, RESIDENT), meter)


def _set_growth(variant: VariantRecord, figure: str, growth: Growth, meter: str) -> None:
    if growth.per_step is None:
        variant["skipped"][figure] = "there are too few readings to judge"
    else:
        set_figure(variant, figure, growth.per_step, meter)


def holder_record(holder: Holder) -> HolderRecord:
    record = HolderRecord(
        path=holder.path,
        bytes_per_step=holder.bytes_per_step,
        gain=holder.gain,
        evidence=holder.evidence,
    )
    if holder.kept_at:
        record["kept_at"] = line_records(holder.kept_at)
    return record


def holding_record(held: Holding) -> HoldingRecord:
    return HoldingRecord(path=held.path, bytes=held.bytes, device=held.device)


def line_records(lines: Sequence[SourceLine]) -> list[LineRecord]:
    return [
        LineRecord(file=shown_file(line.file), number=line.number, text=line.text) for line in lines
    ]


def shown_file(file: str) -> str:
    """Return a file's name or, for a library's, its path with the package: `torch/nn/init.py`."""
    installed = re.fullmatch(r".*/(?:site|dist)-packages/(.+)", file)
    return installed[1] if installed and not is_user_file(file) else Path(file).name


def above(readings: Mapping[str, int], baseline: Mapping[str, int]) -> dict[str, int]:
    return {name: value - zero_of(name, baseline) for name, value in readings.items()}


def zero_of(meter: str, baseline: Mapping[str, int]) -> int:
    return 0 if METERS[meter].is_count else baseline[meter]
