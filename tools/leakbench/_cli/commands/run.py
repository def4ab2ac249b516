"""`leakbench run`"""

from dataclasses import replace
from typing import Annotated

from typer import Option

from ..._base.errors import UsageError
from ..._base.files import check_writable
from ..._records.store import new_run_folder
from ..._releases.runs import on_newest
from ..._releases.side_by_side import run_and_show
from ..._runner.run import make_plans
from ..._scenario.catalogue import select_scenarios
from .. import flags
from ..releases import chosen_releases

Lines = Annotated[bool, Option("--lines", help="Add each source line's peak and kept bytes.")]
Newest = Annotated[
    bool,
    Option("--newest", help="Try each released leak on its package's newest release instead."),
]


def command(
    names: flags.Names = None,
    tags: flags.Tags = None,
    kinds: flags.Kinds = None,
    everything: flags.All = False,
    backends: flags.Backends = None,
    python: flags.Python = None,
    torch: flags.Releases = None,
    packages: flags.Packages = None,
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

    Example: leakbench run hidden_state --steps 200 --set hidden=256
    """
    if newest and (torch or packages):
        raise UsageError(
            "--newest chooses each scenario's release: leave out --torch and --package"
        )
    scenarios = select_scenarios(names or (), tags or (), kinds or (), everything)
    options = flags.make_options(
        backends, python, size, steps, seed, sets, repeat, jobs, timeout, memory_cap
    )
    options = replace(
        options, resident=flags.wants_resident(resident, everything, tags), lines=lines
    )
    if tensorboard or count:
        from ..._detect.options import check_tensorboard, class_names

        check_tensorboard(tensorboard, class_names(count or ()))
        options = replace(options, tensorboard=str(tensorboard), count=count or ())
    plans = make_plans(scenarios, options)
    folder = output or new_run_folder()
    check_writable(folder)
    releases, index = chosen_releases(torch or (), packages or (), python, index_url)
    plans = list(map(on_newest, plans)) if newest else plans
    return run_and_show(releases, index, plans, options, folder, as_json)
