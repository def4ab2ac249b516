"""One night: the measuring, the records kept, and a summary of what changed since the baseline."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._base.errors import UsageError
from .._base.files import check_writable, make_ignored_folder, write_atomically
from .._base.git import find_commit, git, repository_of
from .._base.text import say
from .._base.versions import why_no_xla
from .._judge.scenario import Status
from .._records.environment import machine_environment
from .._records.privacy import scrub_records
from .._records.reader import RecordReader
from .._records.record import Record, is_as_expected
from .._records.store import HOME, NIGHTS, save_record
from .._report.morning import Morning
from .._runner.assemble import unmeasured_record
from .._runner.plan import Options, Plan
from .._scenario.catalogue import CHECKOUT
from .asv_driver import LOG, Asv, Environment, is_leakbench_clone
from .measure import Request, files_of, measure, saved_record
from .nights import (
    SUMMARY,
    locked,
    open_night,
    set_aside_asv_files,
    set_aside_records,
)
from .review import Review, save_remarks


@dataclass
class _Remarks:
    """What a night has to say besides its records."""

    failures: list[str] = field(default_factory=list)  # of asv itself
    notes: list[str] = field(default_factory=list)


def run_night(plans: Sequence[Plan], options: Options, machine: str, store: Path | None) -> Morning:
    """Measure, print the summary and write the page, and only then mark the night finished."""
    root = _tracked_repository(plans)
    commit = find_commit(root)
    if commit is None:
        raise UsageError(f"nightly tracks commits, and git finds none in {root}")
    check_writable(store or root)
    store = store.absolute() if store else make_ignored_folder(root / HOME).parent / NIGHTS
    asv = Asv(root, commit, machine) if is_leakbench_clone(root) else None
    remarks = _Remarks()
    if asv and not options.python:
        environments, edits = _environments(asv, plans), ""
        if git(root, "status", "--porcelain", "tools", "scenarios"):
            remarks.notes.append("asv measures the commit, so uncommitted edits were not measured.")
    else:
        environments, edits = [Environment()], git(root, "diff", "--no-ext-diff", "HEAD", "--")
        if edits:
            remarks.notes.append("The work tree was measured, with its uncommitted edits.")
    with contextlib.ExitStack() as stack:
        folders = [asv.work, store / machine] if asv else [store / machine]
        locks = [stack.enter_context(locked(folder)) for folder in folders]
        reader = RecordReader()
        earlier = reader.scan([store / machine])
        reader.refuse_newer_formats()
        reader.scan(path for path in store.iterdir() if path.is_dir() and path.name != machine)
        purpose = _purpose(plans, options, commit, edits)
        night, resumed = open_night(store / machine, commit, purpose)
        say(f"{'Finishing the interrupted night' if resumed else 'Records'}: {night}")
        if asv:
            asv.locks = locks
            remarks.notes += set_aside_asv_files(asv.results)
        for environment in environments:
            if own := [plan for plan in plans if plan.backend in environment.backends]:
                request = _request(own, options, environment, night / environment.name)
                _measure_in(environment, own, request, commit, asv, remarks)
        _without_environment(plans, options, environments, night, commit)
        if asv and (asv.results / "benchmarks.json").exists():  # not if nothing was ever built
            problem = asv.publish(night)
            remarks.failures += filter(None, [problem])
            say(f"Log: {night / LOG}" if problem else f"Site: {asv.site}")
        review = Review(night, reader, earlier)
        remarks.notes += set_aside_records(reader)
        save_remarks(night, remarks.failures, remarks.notes)
        summary = review.markdown()
        print(summary, end="", flush=True)
        say(f"Page: {review.write_page()}")
        write_atomically(night / SUMMARY, summary)
    return review.morning


def _environments(asv: Asv, plans: Sequence[Plan]) -> list[Environment]:
    environments = asv.environments()
    covered = {backend for environment in environments for backend in environment.backends}
    if why_no_xla():
        covered.add("xla")  # its records will give the reason
    if lacking := sorted({plan.backend for plan in plans} - covered):
        raise UsageError(f"asv.conf.json gives no environment here for {', '.join(lacking)}")
    return environments


def _request(
    plans: Sequence[Plan], options: Options, environment: Environment, folder: Path
) -> Request:
    return Request(
        records=str(folder),
        scenarios=list(dict.fromkeys(plan.scenario.name for plan in plans)),
        backends=list(dict.fromkeys(plan.backend for plan in plans)),
        # An environment that was built for XLA and cannot run it is broken.
        optional=[name for name in options.optional if name != "xla" or not environment.python],
        files=files_of([plan.scenario for plan in plans]),
        asked_for=[plan.scenario.name for plan in plans if plan.scenario.is_asked_for],
        python=options.python,
        settings=options.settings,
        resident=options.resident,
        jobs=options.jobs,
        timeout=options.timeout,
        memory_cap=options.memory_cap,
    )


def _measure_in(
    environment: Environment,
    plans: Sequence[Plan],
    request: Request,
    commit: str,
    asv: Asv | None,
    remarks: _Remarks,
) -> None:
    """Leave a record on disk for every plan, and give asv the figures."""
    folder, not_built, problem = Path(request.records), None, None
    if asv and environment.python:
        say(f"Building {environment.name}; log: {folder / LOG}")
        not_built = asv.install(environment, folder)
        problem = not_built or asv.measure(environment.python, request)
    else:
        measure(request)
    reason = problem or f"commit {commit[:8]} has no such scenario for this backend"
    records = [
        saved_record(plan.scenario.name, plan.backend, folder)
        or _unmeasured(plan, commit, "failed", reason, folder)
        for plan in plans
    ]
    if asv and not not_built:
        problem = asv.store(environment, request) or problem
    if problem and all(map(is_as_expected, records)):  # or a wrong status explains it
        remarks.failures.append(problem)


def _without_environment(
    plans: Sequence[Plan],
    options: Options,
    environments: Sequence[Environment],
    night: Path,
    commit: str,
) -> None:
    """Save the records of XLA, where it has no wheel."""
    status: Status = "skipped" if "xla" in options.optional else "failed"
    for plan in plans:
        if not any(plan.backend in environment.backends for environment in environments):
            _unmeasured(plan, commit, status, why_no_xla(), night / "no-environment")


def _unmeasured(
    plan: Plan, commit: str, status: Status, reason: str | None, folder: Path
) -> Record:
    environment = machine_environment() | {"commit": commit, "dirty": False}
    (record,) = scrub_records([unmeasured_record(plan, environment, status, reason)])
    save_record(record, folder)
    return record


def _tracked_repository(plans: Sequence[Plan]) -> Path:
    """Ours when run in a clone of leakbench, else the one that holds the user's files."""
    here = repository_of(Path.cwd())
    if here and is_leakbench_clone(here):
        return CHECKOUT or here
    files = {plan.scenario.path for plan in plans if not plan.scenario.built_in}
    theirs = {root for root in map(repository_of, files) if root}
    if len(theirs) > 1:
        raise UsageError(f"a night tracks one repository, and these files are in {len(theirs)}")
    if theirs:
        return theirs.pop()
    if CHECKOUT and is_leakbench_clone(CHECKOUT):
        return CHECKOUT
    raise UsageError(
        "nightly tracks commits: name scenario files that are in a git repository of yours, "
        "or run it in a git clone of leakbench"
    )


def _purpose(plans: Sequence[Plan], options: Options, commit: str, edits: str) -> str:
    """Equal for two runs when the second may keep what the first has measured."""
    work = sorted(
        (
            plan.scenario.name,
            plan.backend,
            plan.python,
            plan.scenario.path.read_bytes(),
            repr(plan.settings),
        )
        for plan in plans
    )
    setting = commit, edits, options.python, options.optional, os.environ.get("PJRT_DEVICE")
    return hashlib.sha256(repr((work, setting)).encode()).hexdigest()
