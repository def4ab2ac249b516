"""From what the passes brought back to a record, with its figures and its status."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._base.files import source_hash
from .._base.units import format_bytes
from .._judge.decision import Decision, Verdict, judge
from .._judge.ledger import Books, Collected, Terms, ledger_of
from .._judge.limits import FEWEST_STEPS, TENTH
from .._judge.scenario import (
    Figure,
    Method,
    Status,
    device_meter,
    judge_status,
    kept_meter,
    tracked_peak,
    variant_terms,
)
from .._judge.trends import Trends
from .._meters.process import memory_limit
from .._meters.table import DEVICE_METERS, Resource, collected_meter, label_of
from .._records.build import add_resident, judged_variant, new_record
from .._records.project import OtherCodeError, confirmed, shown_path
from .._records.record import (
    NO_COMMIT,
    AtPeak,
    HolderRecord,
    LineRecord,
    Record,
    VariantRecord,
    get_figure,
    judged_figure,
    set_figure,
    unmeasured_variant,
)
from .._scenario.expected import expected_status
from .._worker.protocol import Measurement
from .plan import Plan

_NO_FRESH_PASS = "resident figures need a fresh process, which --resident starts"


@dataclass
class Passes:
    """What came back for one variant. `main` is the pass that is judged."""

    main: Measurement | None = None
    fresh: Measurement | None = None
    collecting: Measurement | None = None  # the same with a collection halfway, to tell garbage
    heap_peaks: list[int] = field(default_factory=list)  # of each rank, or of the one process
    at_peak: AtPeak | None = None
    modules: dict[str, str] = field(default_factory=dict)  # the files that were imported
    holders: list[HolderRecord] | None = None
    kept_at: list[LineRecord] = field(default_factory=list)
    books: Books | None = None  # the search's
    lines: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    absent: str | None = None  # something that the scenario needs


def _method(plan: Plan, passes: Passes) -> Method:
    facts, tuned = plan.scenario.facts, passes.main is not passes.fresh
    ranks = plan.settings["values"].get("ranks", 1)
    return Method(
        kind=facts.kind,
        backend=plan.backend,
        resident=plan.on_resident,
        exact_heap=tuned,
        intended_growth=facts.intended_growth,
        processes=ranks,
        is_compared=not plan.scenario.is_control,
    )


def terms_of(plan: Plan, passes: Passes) -> Terms:
    main = passes.main
    assert main
    terms = variant_terms(_method(plan, passes), main["steps"], main["traces"])
    terms["room"] = {Resource.MEMORY.name: memory_limit()}
    terms["blind"] = main["blind"]
    # One collection may have freed what the set-up left, so it takes two to show no growth.
    if (run := passes.collecting) and run["collected"]:
        for meter in terms["limits"].keys() & run["collected"].keys():
            freed = run["kept"][meter] - run["collected"][meter]
            terms["collections"] += [
                Collected(
                    step=run["steps"] // 2,
                    meter=meter,
                    reading=run["collected_early"][meter],
                    freed=0,
                ),
                Collected(
                    step=run["steps"], meter=meter, reading=run["collected"][meter], freed=freed
                ),
            ]
    return terms


def decide(plan: Plan, passes: Passes, compared: Sequence[Figure] = ()) -> Decision:
    """Judge a variant. Outside the growth kind, `compared` has its figure and the fixed one's."""
    assert passes.main
    terms = terms_of(plan, passes)
    terms["compared"] = list(compared)
    return judge(ledger_of(terms, passes.books), passes.main["traces"], "finished")


def may_be_garbage(trends: Trends, main: Measurement) -> bool:
    """Return True if the trace is not flat, and the last collection freed a good part of it."""
    is_whole = bool(main["collected"]) and main["steps"] >= 2 * FEWEST_STEPS
    if not (main["collector_on"] and is_whole) or trends.growth.is_flat:
        return False
    freed = main["kept"][trends.meter] - main["collected"][trends.meter]
    return freed > TENTH * trends.growth.gained


def _tracked_peak(plan: Plan, passes: Passes) -> Figure:
    assert passes.main
    heap_peak = sum(passes.heap_peaks) if passes.heap_peaks else None
    return tracked_peak(_method(plan, passes), passes.main["peaks"], heap_peak)


def exact_peaks(plan: Plan, passes: Passes) -> list[int]:
    """Return each rank's peak on its heap or its device. Empty if another meter has the peak."""
    assert passes.main
    peak, meter = _tracked_peak(plan, passes)
    if meter in DEVICE_METERS:
        return passes.main["rank_peaks"] or [peak]
    return passes.heap_peaks if meter == "heap" else []


def variant_record(plan: Plan, passes: Passes, compared: Sequence[Figure] = ()) -> VariantRecord:
    main, method = passes.main, _method(plan, passes)
    if main is None:
        return unmeasured_variant(passes.error or "it did not run")
    decision = decide(plan, passes, compared)
    peak = _tracked_peak(plan, passes)
    meter = kept_meter(method, decision.findings.shown, main["kept"])
    variant = judged_variant(decision, main, peak, meter, "the variant ended before its last step")
    variant["results"], variant["lines"] = main["results"], passes.lines
    variant["holders"] = passes.holders
    if passes.kept_at:
        variant["kept_at"] = passes.kept_at
    if variant["meters"]["peak_bytes"] == peak[1]:  # and not that of memory which it cannot see
        if passes.at_peak:
            variant["at_peak"] = passes.at_peak
        if not plan.in_one_process and (peaks := exact_peaks(plan, passes)):
            variant["rank_peak_bytes"] = peaks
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
        environment=environment | (plan.project.environment() if plan.project else {}),
        baseline=_BASELINE if plan.in_one_process else _RANKS_BASELINE,
        variants={name: unmeasured_variant(reason or "") for name in scenario.variants},
    )
    if plan.pins:
        asked = {name: dict(pins) for name, pins in plan.pins.items()}
        record["packages"] = asked | {
            name: {**installed.versions} for name, installed in plan.installed.items()
        }
    if plan.release:
        record["environment"]["chosen_package"] = str(plan.release)
    if added := plan.build.dependencies.versions:
        record["environment"]["project_dependencies"] = " ".join(map("==".join, added.items()))
    if plan.torch_wheel:
        record["environment"]["torch_wheel"] = plan.torch_wheel
    if not scenario.built_in:
        record["path"] = shown_path(scenario.path)
    if facts.upstream_fix:
        record["upstream_fix"] = facts.upstream_fix
    return record


def measured_record(
    plan: Plan, environment: dict[str, Any], passes: Mapping[str, Passes]
) -> Record:
    notes = _notes(plan, passes)
    try:
        plan = _with_confirmed_commit(plan, passes)
    except OtherCodeError as error:
        if plan.project and plan.project.built_into:  # it is that commit's figures that are wanted
            return unmeasured_record(plan, environment, "failed", str(error))
        notes.append(f"{NO_COMMIT} {error} Install the project again, or with `pip install -e .`.")
        plan = replace(plan, project=None)
    record = unmeasured_record(plan, environment, "failed", None)
    variants = record["variants"] = {
        name: variant_record(plan, done) for name, done in passes.items()
    }
    record["notes"] = notes
    if errors := [f"{name}: {done.error}" for name, done in passes.items() if done.error]:
        record["reason"] = "; ".join(errors)
        return record
    if any(done.main and done.main["blind"] for done in passes.values()):
        record["expected"] = None
    if record["kind"] != "growth" and "leaky" in variants:
        figure = judged_figure(record["kind"], variants)
        compared = [_figure(variants[name], figure) for name in ("leaky", "fixed")]
        variants["leaky"] = variant_record(plan, passes["leaky"], compared)
    record["status"] = judge_status(
        {name: Verdict(variant["verdict"]) for name, variant in variants.items()}
    )
    if record["status"] != "reproduced":
        record["reason"] = _reason(variants)
    return record


def _with_confirmed_commit(plan: Plan, passes: Mapping[str, Passes]) -> Plan:
    """Return the plan with the commit whose code ran, or raise OtherCodeError."""
    project = plan.project
    if project is None:
        return plan
    for done in passes.values():
        project = confirmed(project, plan.scenario.path, done.modules)
    if plan.build.folders and not any(done.error for done in passes.values()):
        files = (file for done in passes.values() for file in done.modules.values())
        if not any(file.startswith(tuple(plan.build.folders)) for file in files):
            raise OtherCodeError(f"The scenario imports nothing of commit {project.hash[:8]}.")
    return replace(plan, project=project)


def _figure(variant: VariantRecord, figure: str) -> Figure:
    return int(get_figure(variant, figure) or 0), variant["meters"][figure]


def _reason(variants: Mapping[str, VariantRecord]) -> str | None:
    reasons = []
    for name, variant in variants.items():
        if variant["verdict"] == "leak" and name != "leaky":
            reasons.append(f"{name}: it grows ({', '.join(map(label_of, variant['growing']))})")
        elif variant["reason"]:
            ledger = variant["ledger"]
            needs_steps = not (
                ledger["compared"] or ledger["blind"] or variant["verdict"] == "leak"
            )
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
    for name, done in passes.items():
        notes += done.notes + (done.main["notes"] if done.main else [])
        if done.main and done.main["steps"] < settings["steps"]:
            notes.append(f"{name} ended after {done.main['steps']} of {settings['steps']} steps.")
    return list(dict.fromkeys(notes))
