"""One night: the measuring, the records kept, and what changed since the last."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from .._base.errors import UsageError
from .._base.files import check_writable, make_ignored_folder, write_atomically
from .._base.git import find_commit, git, repository_of
from .._records.index import RecordIndex
from .._records.record import Record
from .._records.store import HOME
from .._report.progress import run_with_progress
from .._runner.options import Options
from .._runner.plan import Plan
from .._scenario.catalogue import CHECKOUT
from .asv_night import check_environments, measure_under_asv
from .baseline import pair_with_earlier
from .damage import set_aside_records
from .driver import Asv, is_leakbench_clone
from .measure import already_measured
from .nights import NIGHTS, SUMMARY, finished_nights, locked, open_night, say
from .summary import Summary


def run_night(plans: Sequence[Plan], options: Options, machine: str, store: Path | None) -> Summary:
    """Prints the summary, and only then marks the night finished, so that no alarm is lost."""
    root = _tracked_repository(plans)
    commit = find_commit(root)
    if commit is None:
        raise UsageError(f"nightly tracks commits, and git finds none in {root}")
    check_writable(store or root)
    store = store.absolute() if store else make_ignored_folder(root / HOME).parent / NIGHTS
    asv = Asv(root, machine, options.python) if is_leakbench_clone(root) else None
    if asv:
        check_environments(asv.environments, plans)
    # asv's own environments hold the commit. Any other interpreter sees the work tree.
    edits = git(root, "diff", "--no-ext-diff", "HEAD", "--") if options.python or not asv else ""
    with contextlib.ExitStack() as stack:
        folders = [asv.work, store / machine] if asv else [store / machine]
        locks = [stack.enter_context(locked(folder)) for folder in folders]
        index = RecordIndex(check_ends=True)
        index.scan([store / machine])
        index.refuse_newer_formats()
        index.scan(path for path in store.iterdir() if path.is_dir() and path.name != machine)
        purpose = _purpose(plans, options, commit, edits)
        night, resumed = open_night(store / machine, commit, purpose)
        say(f"{'Finishing the interrupted night' if resumed else 'Records'}: {night}")
        summary = Summary(f"leakbench nightly on {machine}, commit {commit[:8]}")
        if edits:
            summary.notes.append("The work tree was measured, with its uncommitted edits.")
        if asv:
            asv.locks = locks
            asv.register()
            measure_under_asv(asv, plans, options, night, commit, index, summary)
        else:
            summary.records += _measure_work_tree(plans, options, night / "python")
        summary.pairs = pair_with_earlier(summary.records, finished_nights(night.parent), index)
        summary.notes += set_aside_records(index)
        print(summary.markdown(), end="", flush=True)
        write_atomically(night / SUMMARY, summary.markdown())
    return summary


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
        (it.scenario.name, it.backend, it.python, it.scenario.path.read_bytes(), repr(it.settings))
        for it in plans
    )
    setting = commit, edits, options.python, options.optional, os.environ.get("PJRT_DEVICE")
    return hashlib.sha256(repr((work, setting)).encode()).hexdigest()


def _measure_work_tree(plans: Sequence[Plan], options: Options, folder: Path) -> list[Record]:
    """Without asv, which would have to be told how to build the user's project."""
    earlier = [already_measured(plan.scenario.name, plan.backend, folder) for plan in plans]
    missing = [plan for plan, record in zip(plans, earlier, strict=True) if record is None]
    with contextlib.closing(run_with_progress(missing, options, folder)) as measured:
        return [*filter(None, earlier), *measured]
