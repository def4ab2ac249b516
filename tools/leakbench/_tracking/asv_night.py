"""A night's measuring in a clone of leakbench: asv in each environment, then the site."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._base.errors import UsageError
from .._base.git import git
from .._base.wheels import why_no_xla
from .._judge.status import Status
from .._records.environment import machine_environment
from .._records.index import RecordIndex
from .._records.record import Record
from .._records.store import save_record
from .._runner.assemble import unmeasured_record
from .._runner.options import Options
from .._runner.plan import Plan
from .asv_hooks import notes_on_missing_hooks
from .damage import set_aside_asv_files
from .driver import Asv, AsvEnvironment
from .nights import say
from .pairing import latest_records
from .request import AsvRequest, never_started
from .summary import Summary

_LOG = "asv.log"


def check_environments(environments: Sequence[AsvEnvironment], plans: Sequence[Plan]) -> None:
    covered = {backend for it in environments for backend in it.backends}
    if why_no_xla():
        covered.add("xla")  # its records will give the reason
    if lacking := sorted({plan.backend for plan in plans} - covered):
        raise UsageError(f"asv.conf.json gives no environment here for {', '.join(lacking)}")


def measure_under_asv(
    asv: Asv,
    plans: Sequence[Plan],
    options: Options,
    night: Path,
    commit: str,
    index: RecordIndex,
    summary: Summary,
) -> None:
    summary.notes += [*notes_on_missing_hooks(), *set_aside_asv_files(asv.results)]
    if not options.python and git(asv.root, "status", "--porcelain", "tools", "scenarios"):
        summary.notes.append("asv measures the commit, so uncommitted edits were not measured.")
    for environment in asv.environments:
        if own := [plan for plan in plans if plan.backend in environment.backends]:
            folder = night / environment.name
            say(f"Running asv in {environment.python or environment.name}; log: {folder / _LOG}")
            request = _request(own, options, environment, folder)
            names = sorted({plan.scenario.name for plan in own})
            problem = asv.run(environment, names, request, commit, folder / _LOG)
            summary.add(_collect(own, folder, commit, problem, index), problem)
    if not any("xla" in environment.backends for environment in asv.environments):
        status: Status = "skipped" if "xla" in options.optional else "failed"
        for plan in plans:
            if plan.backend == "xla":
                record = unmeasured_record(plan, _environment_at(commit), status, why_no_xla())
                save_record(record, night / "no-environment")
                summary.records.append(record)
    if (asv.results / "benchmarks.json").exists():  # not if nothing was ever built
        problem = asv.publish(night / _LOG)
        summary.failures += [f"publishing: {problem}"] if problem else []
        say(f"Log: {night / _LOG}" if problem else f"Site: {asv.site}")


def _environment_at(commit: str) -> dict[str, Any]:
    return machine_environment() | {"commit": commit, "dirty": False}


def _request(
    plans: Sequence[Plan], options: Options, environment: AsvEnvironment, folder: Path
) -> AsvRequest:
    return AsvRequest(
        backends=sorted({plan.backend for plan in plans}),
        # An environment that was built for XLA and cannot run it is broken.
        optional=[it for it in options.optional if environment.python or it != "xla"],
        files={it.scenario.name: str(it.scenario.path) for it in plans if not it.scenario.built_in},
        records=str(folder),
        settings=options.settings,
        resident=options.resident,
        jobs=options.jobs,
        timeout=options.timeout,
        memory_cap=options.memory_cap,
    )


def _collect(
    plans: Sequence[Plan], folder: Path, commit: str, problem: str | None, index: RecordIndex
) -> list[Record]:
    """A record for every plan. asv exits with 0 where it ran nothing, so none is taken on trust."""
    saved = {
        (it["scenario"], it["backend"]): it for it in latest_records(index.scan([folder]), index)
    }
    absent = {
        (plan.backend, plan.scenario.facts.framework): record
        for plan in plans
        if (record := saved.get((plan.scenario.name, plan.backend))) and never_started(record)
    }
    records = []
    for plan in plans:
        record = saved.get((plan.scenario.name, plan.backend))
        if record is None:
            if like := absent.get((plan.backend, plan.scenario.facts.framework)):
                # The other record may be of a file in another repository.
                shared = {
                    key: it for key, it in like["environment"].items() if "project_" not in key
                }
                record = unmeasured_record(plan, shared, like["status"], like["reason"])
            else:
                reason = problem or f"commit {commit[:8]} has no such scenario for this backend"
                record = unmeasured_record(plan, _environment_at(commit), "failed", reason)
            save_record(record, folder)
        records.append(record)
    return records
