"""From a plan and its variants to a record with a status."""

from collections.abc import Mapping
from typing import Any

from .._base.units import format_bytes
from .._judge.method import BLIND, judge_against_fixed
from .._judge.status import Status, judge_status
from .._judge.verdict import Verdict
from .._records.record import FORMAT, Record, VariantRecord, get_figure, unmeasured_variant
from .._records.store import now
from .figures import Passes, variant_record
from .plan import Plan

_BASELINE = "the worker after its imports and a warm-up step on the device, before the variant"
_RANKS_BASELINE = "the worker and its ranks after a warm-up step, less what was prepared"
_COMPARED = {"retention": "kept_bytes", "duplication": "peak_bytes", "peak": "peak_bytes"}


def unmeasured_record(
    plan: Plan, environment: dict[str, Any], status: Status, reason: str | None
) -> Record:
    scenario, facts = plan.scenario, plan.scenario.facts
    return Record(
        format=FORMAT,
        origin="run",
        created=now(),
        scenario=scenario.name,
        scenario_version=facts.version,
        file=None if scenario.built_in else scenario.path.name,
        kind=facts.kind,
        backend=plan.backend,
        status=status,
        expected="skipped" if plan.unsupported else expected_status(plan, environment),
        reason=reason,
        summary=scenario.summary,
        fix=facts.fix,
        diff=scenario.diff,
        source=facts.source,
        settings=plan.settings,
        environment=environment,
        baseline=_BASELINE if plan.in_one_process else _RANKS_BASELINE,
        notes=[],
        variants={name: unmeasured_variant(reason or "") for name in scenario.variants},
    )


def measured_record(
    plan: Plan, environment: dict[str, Any], passes: Mapping[str, Passes]
) -> Record:
    record = unmeasured_record(plan, environment, "failed", None)
    variants = record["variants"] = {name: variant_record(plan, it) for name, it in passes.items()}
    record["notes"] = _notes(plan, passes)
    if errors := [f"{name}: {it.error}" for name, it in passes.items() if it.error]:
        record["reason"] = "; ".join(errors)
        return record
    leaky = variants.get("leaky")
    if plan.scenario.facts.kind in _COMPARED:
        _compare(variants, plan.scenario.facts.kind)
    if _judged_blind(plan, environment) and leaky and leaky["verdict"] == "clean":
        leaky["verdict"], leaky["reason"] = Verdict.INCONCLUSIVE.value, BLIND
    record["status"] = judge_status({name: Verdict(it["verdict"]) for name, it in variants.items()})
    if record["status"] != "reproduced":
        record["reason"] = _reason(variants)
    return record


def _compare(variants: Mapping[str, VariantRecord], kind: str) -> None:
    """Outside the growth kind, the leaky variant is judged against the fixed one."""
    leaky, fixed = variants["leaky"], variants["fixed"]
    if kind == "duplication" and None not in (leaky["trimmed_bytes"], fixed["trimmed_bytes"]):
        # Each rank also keeps freed activations and compiler scratch. That is no copy of
        # anything, is the same in both variants, and can outweigh the data.
        figure = "trimmed_bytes"
    else:
        figure = _COMPARED[kind]
    figures = [(int(get_figure(it, figure) or 0), it["meters"][figure]) for it in (leaky, fixed)]
    verdict, leaky["reason"] = judge_against_fixed(*figures)
    leaky["verdict"] = verdict.value


def _reason(variants: Mapping[str, VariantRecord]) -> str | None:
    reasons = []
    for name, variant in variants.items():
        if variant["verdict"] == "leak" and name != "leaky":
            reasons.append(f"{name}: it grows ({', '.join(variant['growing'])})")
        elif variant["reason"]:
            advice = (
                "; try more --steps" if variant["reason"].split(":")[0] in variant["traces"] else ""
            )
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
        if it.main and it.main["steps"] < settings["steps"]:
            notes.append(f"{name} ended after {it.main['steps']} of {settings['steps']} steps.")
    return list(dict.fromkeys(notes))


def _judged_blind(plan: Plan, environment: Mapping[str, Any]) -> bool:
    return bool(environment.get("heap_meter_blind")) and not plan.on_resident


def expected_status(plan: Plan, environment: Mapping[str, Any]) -> Status | None:
    """What this environment should give, or None where nobody knows."""
    if _judged_blind(plan, environment):
        return None
    seen = plan.scenario.facts.seen
    if not seen:
        return "clean" if plan.scenario.is_control else "reproduced"
    default_allocator = not (environment["allocator"] or environment.get("heap_meter_blind"))
    release, _, build = (environment["torch"] or "").partition("+")
    here = {
        **environment,
        "backend": plan.backend,
        "libc_name": (environment["libc"] or "").partition(" ")[0],
        "torch": release,
        "build": build,
        "allocator": "default" if default_allocator else "other",
    }
    for sighting in seen:
        if all(here.get(key) == value for key, value in sighting.items() if key != "status"):
            return "reproduced" if sighting["status"] == "reproduced" else "clean"
    return None
