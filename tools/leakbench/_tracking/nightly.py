"""One night: asv in each environment, the records kept, the site, and what changed."""

import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from .._base.errors import UsageError
from .._base.files import check_writable, make_ignored_folder, write_atomically
from .._base.git import git
from .._base.text import plain
from .._records.environment import machine_environment
from .._records.record import Record
from .._records.store import HOME, save_record
from .._runner.assemble import unmeasured_record
from .._runner.options import Options
from .._runner.plan import Plan
from .baseline import pair_with_earlier
from .damage import set_aside_asv_files, set_aside_records
from .driver import Asv, AsvEnvironment, find_checkout
from .index import Index
from .nights import NIGHTS, SUMMARY, finished_nights, locked, open_night
from .pairing import latest_records
from .request import AsvRequest, never_started
from .summary import Summary

_LOG = "asv.log"


def run_night(plans: Sequence[Plan], options: Options, machine: str, store: Path | None) -> Summary:
    """Prints the summary, and only then marks the night finished, so that no alarm is lost."""
    root = find_checkout()
    commit = git(root, "rev-parse", "--verify", "HEAD")
    check_writable(store or root)
    store = store.absolute() if store else make_ignored_folder(root / HOME).parent / NIGHTS
    asv, index = Asv(root), Index(check_ends=True)
    environments = asv.environments(options.python)
    if lacking := {it.backend for it in plans} - {b for it in environments for b in it.backends}:
        raise UsageError(
            f"asv.conf.json gives no environment here for {', '.join(sorted(lacking))}"
        )
    with locked(asv.work) as environments_lock, locked(store / machine) as nights_lock:
        asv.locks = [environments_lock, nights_lock]
        index.scan([store / machine])
        index.refuse_newer_formats()
        index.scan(path for path in store.iterdir() if path.is_dir() and path.name != machine)
        night, resumed = open_night(store / machine, commit, _purpose(plans, options, commit))
        _say(f"{'Finishing the interrupted night' if resumed else 'Records'}: {night}")
        summary = Summary(f"leakbench nightly on {machine}, commit {commit[:8]}")
        summary.notes += set_aside_asv_files(asv.results)
        if not options.python and git(root, "status", "--porcelain", "tools", "scenarios"):
            summary.notes.append("asv measures the commit, so uncommitted edits were not measured.")
        asv.register(machine)
        for environment in environments:
            if own := [plan for plan in plans if plan.backend in environment.backends]:
                folder = night / environment.name
                _say(
                    f"Running asv in {environment.python or environment.name}; log: {folder / _LOG}"
                )
                request = _request(own, options, environment, folder)
                names = sorted({plan.scenario.name for plan in own})
                problem = asv.run(environment, names, request, commit, folder / _LOG)
                summary.add(_collect(own, folder, commit, problem, index), problem)
        if (asv.results / "benchmarks.json").exists():  # not if nothing was ever built
            problem = asv.publish(night / _LOG)
            summary.failures += [f"publishing: {problem}"] if problem else []
            _say(f"Log: {night / _LOG}" if problem else f"Site: {asv.site}")
        summary.pairs = pair_with_earlier(summary.records, finished_nights(night.parent), index)
        summary.notes += set_aside_records(index)
        print(summary.markdown(), end="", flush=True)
        write_atomically(night / SUMMARY, summary.markdown())
    return summary


def _say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def _purpose(plans: Sequence[Plan], options: Options, commit: str) -> str:
    """Equal for two runs when the second may keep what the first has measured."""
    work = sorted((it.scenario.name, it.backend, it.scenario.path.read_bytes()) for it in plans)
    setting = commit, options.python, options.optional, os.environ.get("PJRT_DEVICE")
    return hashlib.sha256(repr((work, setting)).encode()).hexdigest()


def _request(
    plans: Sequence[Plan], options: Options, environment: AsvEnvironment, folder: Path
) -> AsvRequest:
    return AsvRequest(
        backends=sorted({plan.backend for plan in plans}),
        # An environment that was built for XLA and cannot run it is broken.
        optional=[it for it in options.optional if environment.python or it != "xla"],
        files={it.scenario.name: str(it.scenario.path) for it in plans if not it.scenario.built_in},
        records=str(folder),
        resident=options.resident,
        jobs=options.jobs,
        timeout=options.timeout,
        memory_cap=options.memory_cap,
    )


def _collect(
    plans: Sequence[Plan], folder: Path, commit: str, problem: str | None, index: Index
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
                record = unmeasured_record(
                    plan, like["environment"], like["status"], like["reason"]
                )
            else:
                environment = machine_environment() | {"commit": commit, "dirty": False}
                reason = problem or f"commit {commit[:8]} has no such scenario for this backend"
                record = unmeasured_record(plan, environment, "failed", reason)
            save_record(record, folder)
        records.append(record)
    return records
