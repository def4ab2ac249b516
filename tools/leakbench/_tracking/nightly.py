"""One night: the measuring, the records kept, and a summary of what changed since the last."""

import contextlib
import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._base.errors import UsageError
from .._base.files import check_writable, make_ignored_folder, write_atomically
from .._base.git import find_commit, git, repository_of
from .._base.text import say
from .._base.versions import why_no_xla
from .._judge.scenario import Status
from .._records.changes import ALARMS, Pair
from .._records.environment import machine_environment
from .._records.privacy import scrub, scrub_records
from .._records.reader import RecordReader
from .._records.record import Record, backend_label, is_as_expected, is_measured
from .._records.store import HOME, NIGHTS, save_record
from .._report.history import bullets, comparison_blocks, series_name
from .._report.text import markdown_table, markdown_text, status_text
from .._runner.assemble import unmeasured_record
from .._runner.plan import Options, Plan
from .._scenario.catalogue import CHECKOUT
from .asv_driver import LOG, Asv, Environment, is_leakbench_clone
from .compare import pair_with_earlier
from .measure import Request, files_of, measure, saved_record
from .nights import (
    SUMMARY,
    finished_nights,
    locked,
    open_night,
    set_aside_asv_files,
    set_aside_records,
)


@dataclass
class Summary:
    title: str
    records: list[Record] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # of asv itself
    notes: list[str] = field(default_factory=list)

    @property
    def alarms(self) -> Counter[str]:
        found = [
            change.finding
            for pair in self.pairs
            for change in pair.changes
            if change.finding in ALARMS
        ]
        wrong = [
            "failure" if record["status"] == "failed" else "unexpected status"
            for record in self.records
            if not is_as_expected(record)
        ]
        return Counter([*found, *wrong, *("failure" for _ in self.failures)])

    def markdown(self) -> str:
        alarms = ", ".join(f"{name} ({count})" for name, count in self.alarms.items())
        blocks = [
            f"# {markdown_text(self.title)}",
            f"**Alarm: {alarms}.**" if alarms else "No alarm.",
            _overview(self.records),
            bullets(map(scrub, [*_reasons(self.records), *self.failures])),
            *self._comparison(),
        ]
        if self.notes:
            blocks += ["## Notes", bullets(map(scrub, self.notes))]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _comparison(self) -> list[str]:
        pairs = [pair for pair in self.pairs if is_measured(pair.before)]
        paired = {id(pair.after) for pair in pairs}
        first = [
            series_name(record)
            for record in self.records
            if is_measured(record) and id(record) not in paired
        ]
        if not pairs:
            return ["No earlier night is comparable with this one."] if first else []
        days = ", ".join(sorted({pair.before["created"][:10] for pair in pairs}))
        return [
            f"## Since the last comparable night ({markdown_text(days)})",
            *comparison_blocks(pairs),
            markdown_text(f"No comparable night yet for {', '.join(first)}.") if first else "",
        ]


def _overview(records: Sequence[Record]) -> str:
    statuses: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for record in records:
        torch = str(record["environment"].get("torch") or "")
        statuses[backend_label(record), torch][record["status"]] += 1
    rows = [
        [*where, ", ".join(f"{count} {status}" for status, count in counts.items())]
        for where, counts in sorted(statuses.items())
    ]
    return markdown_table(("backend", "torch", "statuses"), rows)


def _reasons(records: Sequence[Record]) -> list[str]:
    """A line for each cause, as one absent backend or broken build stops many scenarios."""
    causes = defaultdict(list)
    for record in records:
        if not (is_measured(record) and is_as_expected(record)):
            cause = ": ".join(filter(None, (status_text(record), record["reason"])))
            causes[backend_label(record), cause].append(record["scenario"])
    return [
        f"{', '.join(names) if len(names) < 4 else f'{len(names)} scenarios'} on {backend}: {cause}"
        for (backend, cause), names in causes.items()
    ]


def run_night(plans: Sequence[Plan], options: Options, machine: str, store: Path | None) -> Summary:
    """Prints the summary, and only then marks the night finished, so that no alarm is lost."""
    root = _tracked_repository(plans)
    commit = find_commit(root)
    if commit is None:
        raise UsageError(f"nightly tracks commits, and git finds none in {root}")
    check_writable(store or root)
    store = store.absolute() if store else make_ignored_folder(root / HOME).parent / NIGHTS
    asv = Asv(root, commit, machine) if is_leakbench_clone(root) else None
    summary = Summary(f"leakbench nightly on {machine}, commit {commit[:8]}")
    if asv and not options.python:
        environments, edits = _environments(asv, plans), ""
        if git(root, "status", "--porcelain", "tools", "scenarios"):
            summary.notes.append("asv measures the commit, so uncommitted edits were not measured.")
    else:
        environments, edits = [Environment()], git(root, "diff", "--no-ext-diff", "HEAD", "--")
        if edits:
            summary.notes.append("The work tree was measured, with its uncommitted edits.")
    with contextlib.ExitStack() as stack:
        folders = [asv.work, store / machine] if asv else [store / machine]
        locks = [stack.enter_context(locked(folder)) for folder in folders]
        reader = RecordReader()
        reader.scan([store / machine])
        reader.refuse_newer_formats()
        reader.scan(path for path in store.iterdir() if path.is_dir() and path.name != machine)
        purpose = _purpose(plans, options, commit, edits)
        night, resumed = open_night(store / machine, commit, purpose)
        say(f"{'Finishing the interrupted night' if resumed else 'Records'}: {night}")
        if asv:
            asv.locks = locks
            summary.notes += set_aside_asv_files(asv.results)
        for environment in environments:
            if own := [plan for plan in plans if plan.backend in environment.backends]:
                request = _request(own, options, environment, night / environment.name)
                _measure_in(environment, own, request, commit, asv, summary)
        summary.records += _without_environment(plans, options, environments, night, commit)
        if asv and (asv.results / "benchmarks.json").exists():  # not if nothing was ever built
            problem = asv.publish(night)
            summary.failures += filter(None, [problem])
            say(f"Log: {night / LOG}" if problem else f"Site: {asv.site}")
        summary.pairs = pair_with_earlier(summary.records, finished_nights(night.parent), reader)
        summary.notes += set_aside_records(reader)
        print(summary.markdown(), end="", flush=True)
        write_atomically(night / SUMMARY, summary.markdown())
    return summary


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
    summary: Summary,
) -> None:
    """Leaves a record for every plan, in the summary, and on disk, and gives asv the figures."""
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
    summary.records += records
    if asv and not not_built:
        problem = asv.store(environment, request) or problem
    if problem and all(map(is_as_expected, records)):  # or a wrong status explains it
        summary.failures.append(problem)


def _without_environment(
    plans: Sequence[Plan],
    options: Options,
    environments: Sequence[Environment],
    night: Path,
    commit: str,
) -> list[Record]:
    """The records of XLA, where it has no wheel."""
    status: Status = "skipped" if "xla" in options.optional else "failed"
    return [
        _unmeasured(plan, commit, status, why_no_xla(), night / "no-environment")
        for plan in plans
        if not any(plan.backend in environment.backends for environment in environments)
    ]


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
