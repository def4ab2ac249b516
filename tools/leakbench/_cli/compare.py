"""`leakbench compare`, and with it a pull request's check."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .._base.errors import UsageError
from .._base.text import say
from .._records.reader import RecordReader
from .._records.record import is_measured
from .._releases.commits import described, fork_point, project_of, resolve_commit
from .._releases.runs import run_versions
from .._runner.plan import Options
from .._scenario.catalogue import Scenario, select_scenarios
from .._tracking.compare import compare, compare_records
from .._tracking.nights import record_stores
from . import flags

Before = Annotated[str, Argument(metavar="A", help="Before: a record file, a folder or a commit.")]
After = Annotated[str, Argument(metavar="B", help="After: a record file, a folder or a commit.")]
CommitFolders = Annotated[
    list[Path] | None,
    Option(
        "--records",
        metavar="DIR",
        help="Look for a commit's records here, not under .leakbench/. Repeatable.",
    ),
]
Fail = Annotated[
    bool,
    Option(
        "--fail-on-regression",
        help="Exit with 1 if a figure rose beyond noise, a leak is new, or a run broke.",
    ),
]


ToRun = Annotated[
    list[str] | None,
    Option(
        "--run",
        metavar="FILE|FOLDER",
        help="First measure these scenarios on commit B, and where it forked from commit A. "
        "Repeatable.",
    ),
]


def compare_command(
    before: Before,
    after: After,
    stores: CommitFolders = None,
    fail_on_regression: Fail = False,
    to_run: ToRun = None,
    backends: flags.Backends = None,
    python: flags.Python = None,
    jobs: flags.Jobs = None,
    timeout: flags.Timeout = None,
    memory_cap: flags.MemoryCap = None,
) -> int:
    """Print what changed beyond noise from A to B.

    Of several runs in a folder or of a commit, the newest counts. A commit is one of the
    repository that you are in. The output is Markdown, which can be posted as a comment. The
    flags from --backend on are those of `run`, and need --run.

    Example: leakbench compare origin/main HEAD --run memory/ --fail-on-regression
    """
    options = flags.make_options(
        backends, python, jobs=jobs, timeout=timeout, memory_cap=memory_cap
    )
    reader = RecordReader()
    if to_run and stores:
        raise UsageError("--run makes the records that are compared: leave out --records")
    if to_run:
        text, is_worse = _check_commits(before, after, select_scenarios(to_run), options)
    elif options != flags.make_options():
        raise UsageError("flags such as --backend and --jobs apply to a run: give --run")
    else:
        text, is_worse = compare(before, after, record_stores(stores or ()), reader)
    print(text, flush=True)
    for problem in reader.problems.values():
        say(f"Left out: {problem}")
    return int(fail_on_regression and is_worse)


def _check_commits(
    before: str, after: str, scenarios: Sequence[Scenario], options: Options
) -> tuple[str, bool]:
    """Measure a branch against its fork point, so that it gets no blame for later commits."""
    repository = project_of(scenarios)
    head = resolve_commit(repository, after)
    base = fork_point(repository, resolve_commit(repository, before), head)
    if base == head:
        raise UsageError(f"{after} has no commit that {before} lacks, so nothing can be compared")
    commits = [described(repository, commit) for commit in (base, head)]
    old, new = run_versions(scenarios, replace(options, resident=False), commits)
    text, is_worse = compare_records(str(commits[0]), old, str(commits[1]), new)
    finding = "passes"
    if is_worse or not any(map(is_measured, new)):
        finding = "fails"
    elif any(record["status"] == "failed" for record in old):
        finding = "is incomplete"
    heading = f"**The memory check {finding}**: commit {head[:8]} against {base[:8]}."
    return f"{heading}\n\n{text}", finding == "fails"
