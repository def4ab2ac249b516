"""`leakbench bisect`"""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from ..._base.errors import UsageError
from ..._base.files import check_writable
from ..._records.store import new_run_folder
from ..._runner.run import make_plans
from ..._scenario.catalogue import find_scenario
from .. import flags

Name = Annotated[str, Argument(metavar="NAME|FILE", help="A scenario, or a file of your own.")]
Range = Annotated[
    str, Option("--torch", metavar="A..B", help="The releases to search; B may be latest.")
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
    name: Name,
    torch_range: Range,
    index_url: flags.IndexUrl = None,
    backend: Backend = "cpu",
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
    """Find the first release of torch in which a leak appears or goes away.

    Each release that it tries is installed once, and can take several GiB: see `leakbench envs`.

    Example: leakbench bisect mark_dirty_view --torch 2.9.0..2.13.0
    """
    from ..._releases.bisection import bisect, releases_in
    from ..._releases.index import parse_index
    from ..._releases.runs import why_no_release_applies

    if backend == "all":
        raise UsageError("bisect follows one backend: cpu, cuda or xla")
    scenario = find_scenario(name)
    options = flags.make_options(
        [backend], None, size, steps, seed, sets, repeat, jobs, timeout, memory_cap
    )
    options = replace(options, resident=False, holders=False)  # neither bears on the status
    plans = make_plans([scenario], options)
    if reason := why_no_release_applies(plans[0]):
        raise UsageError(f"{scenario.name} cannot be bisected on {backend}: {reason}")
    index = parse_index(index_url)
    folder = output or new_run_folder()
    check_writable(folder)
    return bisect(releases_in(torch_range, index), index, plans, options, folder, as_json)
