"""From what a variant's passes brought back to its figures and its verdict on growth."""

from dataclasses import dataclass, field
from typing import Any

from .._judge.decision import Decision, decide
from .._judge.evidence import Evidence, Garbage, HolderEvidence
from .._judge.limits import FEWEST_STEPS, GARBAGE_SHARE
from .._judge.method import Method, device_meter, judge_variant, kept_meter, tracked_peak
from .._judge.verdict import Trends
from .._meters.capacity import memory_limit
from .._meters.table import collected_meter
from .._records.build import add_resident, judged_variant
from .._records.record import (
    HolderRecord,
    LineRecord,
    VariantRecord,
    set_figure,
    unmeasured_variant,
)
from .._worker.protocol import Measurement
from .plan import Plan

_NO_FRESH_PASS = "resident figures need a fresh process, which --resident starts"


@dataclass
class Passes:
    """What came back for one variant. `main` is the pass that is judged."""

    main: Measurement | None = None
    fresh: Measurement | None = None
    collecting: Measurement | None = None  # the same with a collection halfway, to tell garbage
    heap_peak: int | None = None
    holders: list[HolderRecord] | None = None
    kept_at: list[LineRecord] = field(default_factory=list)
    cause: HolderEvidence | None = None
    lines: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    absent: str | None = None  # something that the scenario needs


def _method(plan: Plan, passes: Passes) -> Method:
    facts, tuned = plan.scenario.facts, passes.main is not passes.fresh
    ranks = plan.settings["values"].get("ranks", 1)
    return Method(facts.kind, plan.backend, plan.on_resident, tuned, facts.intended_growth, ranks)


def judge_pass(plan: Plan, passes: Passes) -> Trends:
    assert passes.main
    return judge_variant(_method(plan, passes), passes.main["traces"])


def _decide(plan: Plan, passes: Passes, main: Measurement) -> Decision:
    trends = judge_pass(plan, passes)
    evidence = Evidence(
        main["steps"],
        cause=passes.cause,
        garbage=_garbage(trends, passes.collecting),
        steps_left=memory_limit() / max(trends.bytes_per_step, 1),
        blind=main["blind"],
    )
    return decide(trends, evidence)


def may_be_garbage(trends: Trends, main: Measurement) -> bool:
    """Whether the trace is not flat, and the collection at the end freed a good part of it."""
    meter, growth = trends.meter, trends.growth
    is_whole = bool(main["collected"]) and main["steps"] >= 2 * FEWEST_STEPS
    if not (main["collector_on"] and is_whole) or growth.trend == "flat":
        return False
    freed = main["kept"][meter] - main["collected"][meter]
    return freed > max(trends.limits[meter].noise, GARBAGE_SHARE * growth.gained)


def _garbage(trends: Trends, collecting: Measurement | None) -> Garbage | None:
    """One collection may have freed what the set-up left, so it takes two to show no growth."""
    meter = trends.meter
    if not (collecting and meter in collecting["collected"]):
        return None
    steps, early, late = collecting["steps"], collecting["collected_early"], collecting["collected"]
    garbage = Garbage(meter, [(steps // 2, early[meter]), (steps, late[meter])])
    return garbage if garbage.beneath(trends).growths[meter].trend == "flat" else None


def variant_record(plan: Plan, passes: Passes) -> VariantRecord:
    main, method = passes.main, _method(plan, passes)
    if main is None:
        return unmeasured_variant(passes.error or "it did not run")
    decision = _decide(plan, passes, main)
    peak = tracked_peak(method, main["peaks"], passes.heap_peak)
    meter = kept_meter(method, decision.trends, main["kept"])
    variant = judged_variant(decision, main, peak, meter, "the variant ended before its last step")
    variant["results"], variant["lines"] = main["results"], passes.lines
    variant["holders"] = passes.holders
    if passes.kept_at:
        variant["kept_at"] = passes.kept_at
    _add_endings(variant, main, meter)
    if passes.fresh:
        add_resident(variant, passes.fresh)
    else:
        missing = [name for name in variant["skipped"] if name.startswith("resident_")]
        variant["skipped"] |= dict.fromkeys(missing, passes.error or _NO_FRESH_PASS)
    for figure, device in (
        ("device_peak_bytes", device_meter(main["peaks"])),
        ("device_reserved_peak_bytes", "cuda_reserved"),
    ):
        variant["skipped"][figure] = "this backend has no such meter"
        if device in main["peaks"]:
            set_figure(variant, figure, main["peaks"][device], device)
    return variant


def _add_endings(variant: VariantRecord, main: Measurement, meter: str) -> None:
    set_figure(variant, "closed_bytes", main["closed"][meter], meter)
    if main["trimmed"]:
        set_figure(variant, "trimmed_bytes", main["trimmed"]["tree"], "tree")
    else:
        variant["skipped"]["trimmed_bytes"] = "it is read only for ranks, at their last step"
    if main["collected"]:
        meter = collected_meter(meter, main["kept"])
        freed = max(main["kept"][meter] - main["collected"][meter], 0)
        set_figure(variant, "collectable_bytes", freed, meter)
