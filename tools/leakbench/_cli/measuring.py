"""The commands that measure scenarios: `run`, `bisect` and `score`."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Annotated

from typer import Option

from .._base.errors import UsageError
from .._base.files import check_writable
from .._base.text import say
from .._envs.builder import parse_index
from .._records.store import new_run_folder
from .._releases.bisection import bisect
from .._releases.runs import CodeVersion, VersionRunner, on_newest, why_no_release_applies
from .._releases.side_by_side import run_and_show
from .._releases.versions import releases_in
from .._runner.plan import with_packages
from .._runner.run import make_plans
from .._scenario.catalogue import Scenario, find_scenario, select_scenarios
from .._scenario.expected import released
from . import flags
from .flags import chosen_versions, named_releases

Lines = Annotated[bool, Option("--lines", help="Add each source line's peak and kept bytes.")]
Newest = Annotated[
    bool,
    Option("--newest", help="Try each released leak on its package's newest release instead."),
]


def run_command(
    names: flags.Names = None,
    tags: flags.Tags = None,
    kinds: flags.Kinds = None,
    everything: flags.All = False,
    backends: flags.Backends = None,
    python: flags.Python = None,
    torch: flags.Releases = None,
    packages: flags.Packages = None,
    commits: flags.Commits = None,
    newest: Newest = False,
    index_url: flags.IndexUrl = None,
    size: flags.Size = "small",
    steps: flags.Steps = None,
    seed: flags.Seed = 0,
    sets: flags.Sets = None,
    repeat: flags.Repeat = 1,
    resident: flags.Resident = None,
    lines: Lines = False,
    tensorboard: flags.TensorBoard = None,
    count: flags.Count = None,
    jobs: flags.Jobs = None,
    timeout: flags.Timeout = None,
    memory_cap: flags.MemoryCap = None,
    output: flags.RecordFolder = None,
    as_json: flags.Json = False,
) -> int:
    """Run scenarios, leaky beside fixed. By default the core five, on the CPU.

    Exits with 1 on a status that was not expected, such as a leak in a healthy variant, and with
    3 if there was none but a scenario failed.

    Example: leakbench run hidden_state --steps 200 --set hidden=256
    """
    if newest and (torch or packages or commits):
        raise UsageError(
            "--newest chooses each scenario's release: leave out --torch, --package and --commits"
        )
    scenarios = select_scenarios(names or (), tags or (), kinds or (), everything)
    options = flags.make_options(
        backends, python, size, steps, seed, sets, repeat, jobs, timeout, memory_cap
    )
    resident = flags.wants_resident(resident, everything or bool(commits), tags)
    options = replace(options, resident=resident, lines=lines, index=parse_index(index_url))
    if tensorboard or count:
        from .._detect.options import check_tensorboard, class_names

        check_tensorboard(tensorboard, class_names(count or ()))
        options = replace(options, tensorboard=str(tensorboard), count=count or ())
    plans = make_plans(scenarios, options)
    folder = output or new_run_folder()
    check_writable(folder)
    versions = chosen_versions(
        scenarios, torch or (), packages or (), commits or (), python, index_url
    )
    plans = list(map(on_newest, plans)) if newest else plans
    with VersionRunner(plans, options, folder) as runner:
        return run_and_show(versions, runner, as_json)


Range = Annotated[
    str | None,
    Option("--torch", metavar="A..B", help="The releases of torch to search; B may be latest."),
]
PackageRange = Annotated[
    str | None,
    Option(
        "--package",
        metavar="NAME==A..B",
        help="Those of another package.  [default: from a scenario's leaking to its fixed release]",
    ),
]
CommitRange = Annotated[
    str | None,
    Option("--commits", metavar="A..B", help="The commits of your repository to search."),
]
Backend = Annotated[str, Option("--backend", metavar="BACKEND", help="cpu, cuda or xla.")]
RepeatEach = Annotated[
    int,
    Option(
        "--repeat",
        metavar="N",
        min=1,
        max=1000,
        help="Run each version N times. One whose runs disagree is inconclusive.",
    ),
]


def bisect_command(
    name: flags.Name,
    torch_range: Range = None,
    package_range: PackageRange = None,
    commit_range: CommitRange = None,
    index_url: flags.IndexUrl = None,
    backend: Backend = "cpu",
    python: flags.Python = None,
    size: flags.Size = "small",
    steps: flags.Steps = None,
    seed: flags.Seed = 0,
    sets: flags.Sets = None,
    repeat: RepeatEach = 1,
    jobs: flags.Jobs = None,
    timeout: flags.Timeout = None,
    memory_cap: flags.MemoryCap = None,
    output: flags.RecordFolder = None,
    as_json: flags.Json = False,
) -> int:
    """Find the release or commit in which a leak comes or goes, or the peak changes.

    Each one that it tries is installed once, a torch in several GiB: see `leakbench envs`.

    Example: leakbench bisect my_loop.py --package tensordict==0.6.0..latest
    """
    if backend == "all":
        raise UsageError("bisect follows one backend: cpu, cuda or xla")
    scenario = find_scenario(name)
    options = flags.make_options(
        [backend], python, size, steps, seed, sets, repeat, jobs, timeout, memory_cap
    )
    # Neither resident figures nor holders bear on the status or the peak.
    options = replace(options, resident=False, holders=False, index=parse_index(index_url))
    plans = make_plans([scenario], options)
    torch = [torch_range] if torch_range else []
    packages = [package_range] if package_range else []
    package = ""
    if not commit_range:
        ranges = packages if torch or packages else [_own_range(scenario)]
        package, (text, *more) = named_releases(torch, ranges, python, index_url)
        if more:
            raise UsageError("bisect searches one range: give --torch or --package")
    if reason := why_no_release_applies(plans[0], package):
        raise UsageError(f"{scenario.name} cannot be bisected on {backend}: {reason}")
    versions: Sequence[CodeVersion]
    if commit_range:
        versions = chosen_versions([scenario], torch, packages, [commit_range], python, index_url)
    else:
        versions = releases_in(package, text, options.index, options.python)
    if len(versions) < 2:
        raise UsageError(f"--commits {commit_range} is one commit, and a search needs a range A..B")
    folder = output or new_run_folder()
    check_writable(folder)
    with VersionRunner(plans, options, folder) as runner:
        return bisect(versions, runner, as_json)


def _own_range(scenario: Scenario) -> str:
    leaking, fixed = (released(scenario.facts, variant) for variant in ("leaky", "fixed"))
    if not (leaking and fixed) or leaking == fixed:
        raise UsageError(
            "bisect needs a range: --commits A..B, --torch A..B or --package NAME==A..B"
        )
    return f"{leaking}..{fixed.version}"


Detectors = Annotated[
    list[str] | None,
    Option(
        "--detector",
        metavar="NAME|FILE.py:FUNCTION",
        help="leakbench, psleak, memray, tracemalloc, gc_census, peak_rss, or a function of your "
        "own. Repeatable.  [default: the six]",
    ),
]


def score_command(
    names: flags.Names = None,
    tags: flags.Tags = None,
    detector_names: Detectors = None,
    jobs: flags.Jobs = None,
    timeout: flags.Timeout = None,
    memory_cap: flags.MemoryCap = None,
    as_json: flags.Json = False,
) -> int:
    """Score leak detectors on the CPU growth scenarios.

    A detector's whole work on one variant counts as one step for --timeout.

    Example: leakbench score hidden_state --detector leakbench --detector peak_rss
    """
    from .._score.run import BUILT_IN, find_detector, run_detector, scorable, score_table

    detectors = [find_detector(name) for name in dict.fromkeys(detector_names or BUILT_IN)]
    if detector_names and (
        missing := [detector.missing for detector in detectors if detector.missing]
    ):
        raise UsageError(missing[0])
    options = flags.make_options(jobs=jobs, timeout=timeout, memory_cap=memory_cap)
    plans = scorable(select_scenarios(names or (), tags or (), everything=not names))
    if not plans:
        raise UsageError("none of these is a growth scenario or a control that runs on the CPU")
    scores, broken = [], False
    with with_packages(plans, options.index) as plans:
        if left_out := [plan.not_run[1] for plan in plans if plan.not_run]:
            more = f", and {len(left_out) - 1} more" if left_out[1:] else ""
            first = next(plan.scenario.name for plan in plans if plan.not_run)
            say(f"Left out {first}{more}: {left_out[0]}")
        if not (plans := [plan for plan in plans if not plan.not_run]):
            return 1
        for detector in (detector for detector in detectors if not detector.missing):
            say(f"scoring {detector.name}")
            with contextlib.closing(run_detector(detector, plans, options)) as given:
                own = list(given)
            scores += own
            broken |= all(score.error for score in own)
    if as_json:
        print(
            json.dumps([asdict(score) | {"names_holder": score.names_holder} for score in scores])
        )
    else:
        print(score_table(detectors, scores))
    return 1 if broken else 0
