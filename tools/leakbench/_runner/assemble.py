"""From a plan and its variants to a record with a status."""

from collections.abc import Mapping
from typing import Any

from .._base.files import source_hash
from .._base.units import format_bytes
from .._judge.method import judge_against_fixed
from .._judge.status import Status, judge_status
from .._judge.verdict import Verdict
from .._meters.table import label_of
from .._records.build import new_record
from .._records.environment import project_environment
from .._records.record import Record, VariantRecord, get_figure, judged_figure, unmeasured_variant
from .._scenario.expected import expected_status
from .figures import Passes, variant_record
from .plan import Plan

_BASELINE = "the worker after its imports and a warm-up step on the device, before the variant"
_RANKS_BASELINE = "the worker and its ranks after a warm-up step, less what was prepared"


def unmeasured_record(
    plan: Plan, environment: dict[str, Any], status: Status, reason: str | None
) -> Record:
    scenario, facts = plan.scenario, plan.scenario.facts
    expected = expected_status(scenario, plan.backend, environment, plan.release)
    record = new_record(
        origin="run",
        scenario=scenario.name,
        scenario_version=facts.version,
        scenario_hash=source_hash(scenario.path),
        file=None if scenario.built_in else scenario.path.name,
        kind=facts.kind,
        backend=plan.backend,
        status=status,
        expected="skipped" if plan.unsupported else expected,
        reason=reason,
        summary=scenario.summary,
        fix=facts.fix,
        diff=scenario.diff,
        source=facts.source,
        settings=plan.settings,
        environment=environment | ({} if scenario.built_in else project_environment(scenario.path)),
        baseline=_BASELINE if plan.in_one_process else _RANKS_BASELINE,
        variants={name: unmeasured_variant(reason or "") for name in scenario.variants},
    )
    if plan.pins:
        asked = {name: dict(pins) for name, pins in plan.pins.items()}
        record["packages"] = asked | {name: {**it.versions} for name, it in plan.installed.items()}
    if plan.release:
        record["environment"]["chosen_package"] = str(plan.release)
    if facts.upstream_fix:
        record["upstream_fix"] = facts.upstream_fix
    return record


def measured_record(
    plan: Plan, environment: dict[str, Any], passes: Mapping[str, Passes]
) -> Record:
    record = unmeasured_record(plan, environment, "failed", None)
    variants = record["variants"] = {name: variant_record(plan, it) for name, it in passes.items()}
    record["notes"] = _notes(plan, passes)
    if errors := [f"{name}: {it.error}" for name, it in passes.items() if it.error]:
        record["reason"] = "; ".join(errors)
        return record
    if any(it.main and it.main["blind"] for it in passes.values()):
        record["expected"] = None
    if record["kind"] != "growth" and "leaky" in variants:
        _compare(variants, judged_figure(record["kind"], variants))
    record["status"] = judge_status({name: Verdict(it["verdict"]) for name, it in variants.items()})
    if record["status"] != "reproduced":
        record["reason"] = _reason(variants)
    return record


def _compare(variants: Mapping[str, VariantRecord], figure: str) -> None:
    """Outside the growth kind, the leaky variant is judged against the fixed one."""
    leaky, fixed = variants["leaky"], variants["fixed"]
    figures = [(int(get_figure(it, figure) or 0), it["meters"][figure]) for it in (leaky, fixed)]
    verdict, leaky["reason"] = judge_against_fixed(*figures)
    leaky["verdict"], leaky["rule"] = verdict.value, "against_fixed"


def _reason(variants: Mapping[str, VariantRecord]) -> str | None:
    reasons = []
    for name, variant in variants.items():
        if variant["verdict"] == "leak" and name != "leaky":
            reasons.append(f"{name}: it grows ({', '.join(map(label_of, variant['growing']))})")
        elif variant["reason"]:
            needs_steps = variant.get("rule") in ("trace_is_unclear", "native_cache_may_be_filling")
            advice = "; try more --steps" if needs_steps else ""
            reasons.append(f"{name}: {variant['reason']}{advice}")
    return "; ".join(reasons) or None


def _notes(plan: Plan, passes: Mapping[str, Passes]) -> list[str]:
    settings, intended = plan.settings, plan.scenario.facts.intended_growth
    used = {**settings["values"], "steps": settings["steps"]}
    notes = [
        f"On {plan.backend}, {name} is capped at {used[name]}; this size has {wanted}."
        for name, wanted in settings["capped"].items()
    ]
    if intended:
        notes.append(f"Growth of up to {format_bytes(intended)} a step is declared as intended.")
    for name, it in passes.items():
        notes += it.notes + (it.main["notes"] if it.main else [])
        notes += it.cause.notes if it.cause else []
        if it.main and it.main["steps"] < settings["steps"]:
            notes.append(f"{name} ended after {it.main['steps']} of {settings['steps']} steps.")
    return list(dict.fromkeys(notes))
