"""`leakbench bisect`"""

from dataclasses import replace
from typing import Annotated

from typer import Option

from ..._base.errors import UsageError
from ..._base.files import check_writable
from ..._envs.index import parse_index
from ..._records.store import new_run_folder
from ..._releases.bisection import bisect, releases_in
from ..._releases.runs import why_no_release_applies
from ..._runner.run import make_plans
from ..._scenario.catalogue import Scenario, find_scenario
from ..._scenario.pins import released
from .. import flags
from ..releases import named_releases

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
Backend = Annotated[str, Option("--backend", metavar="BACKEND", help="cpu, cuda or xla.")]
Repeat = Annotated[
    int,
    Option(
        "--repeat",
        metavar="N",
        min=1,
        max=1000,
        help="Run each release N times. One whose runs disagree is inconclusive.",
    ),
]


def command(
    name: flags.Name,
    torch_range: Range = None,
    package_range: PackageRange = None,
    index_url: flags.IndexUrl = None,
    backend: Backend = "cpu",
    python: flags.Python = None,
    size: flags.Size = "small",
    steps: flags.Steps = None,
    seed: flags.Seed = 0,
    sets: flags.Sets = None,
    repeat: Repeat = 1,
    jobs: flags.Jobs = None,
    timeout: flags.Timeout = None,
    memory_cap: flags.MemoryCap = None,
    output: flags.RecordFolder = None,
    as_json: flags.Json = False,
) -> int:
    """Find the first release of torch, or of any package, in which a leak appears or goes away.

    Each release that it tries is installed once, a torch in several GiB: see `leakbench envs`.

    Example: leakbench bisect my_loop.py --package tensordict==0.6.0..latest
    """
    if backend == "all":
        raise UsageError("bisect follows one backend: cpu, cuda or xla")
    scenario = find_scenario(name)
    torch, packages = [torch_range] if torch_range else [], [package_range] if package_range else []
    ranges = packages if torch or packages else [_own_range(scenario)]
    package, (text, *more) = named_releases(torch, ranges, python, index_url)
    if more:
        raise UsageError("bisect searches one range: give --torch or --package")
    options = flags.make_options(
        [backend], python, size, steps, seed, sets, repeat, jobs, timeout, memory_cap
    )
    options = replace(options, resident=False, holders=False)  # neither bears on the status
    plans = make_plans([scenario], options)
    if reason := why_no_release_applies(plans[0], package):
        raise UsageError(f"{scenario.name} cannot be bisected on {backend}: {reason}")
    index = parse_index(index_url)
    folder = output or new_run_folder()
    check_writable(folder)
    return bisect(
        releases_in(package, text, index, options.python), index, plans, options, folder, as_json
    )


def _own_range(scenario: Scenario) -> str:
    leaking, fixed = (released(scenario.facts, variant) for variant in ("leaky", "fixed"))
    if not (leaking and fixed) or leaking == fixed:
        raise UsageError("bisect needs a range: --torch A..B, or --package NAME==A..B")
    return f"{leaking}..{fixed.version}"
