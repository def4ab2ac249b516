"""`leakbench nightly`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ..._base.errors import UsageError
from ..._runner.run import make_plans
from ..._scenario.catalogue import select_scenarios
from .. import flags

Python = Annotated[
    str | None,
    Option(
        "--python",
        metavar="PATH",
        help="Measure the work tree under this interpreter, and build no environment.",
    ),
]
Machine = Annotated[
    str | None,
    Option("--machine", metavar="NAME", help="File the night under this name, not the CPU's."),
]
Store = Annotated[
    Path | None,
    Option("--output", "-o", metavar="DIR", help="Keep nights here, not in .leakbench/nightly/."),
]


def command(
    names: flags.Names = None,
    tags: flags.Tags = None,
    kinds: flags.Kinds = None,
    everything: flags.All = False,
    backends: flags.Backends = None,
    python: Python = None,
    machine: Machine = None,
    sets: flags.Sets = None,
    resident: flags.Resident = None,
    jobs: flags.Jobs = None,
    timeout: flags.Timeout = None,
    memory_cap: flags.MemoryCap = None,
    output: Store = None,
) -> int:
    """Measure, keep the records, and print what changed since the last comparable night.

    In a clone of leakbench it runs asv: by default the core five, on all backends that are there.
    In your own repository it measures the files that you name. Exits with 1 on a regression, a
    changed verdict, a failure, or a required backend that did not run.

    Example: leakbench nightly --backend cpu
    """
    from ..._tracking.machine import machine_name
    from ..._tracking.nightly import run_night

    scenarios = select_scenarios(names or (), tags or (), kinds or (), everything)
    options = flags.make_options(
        backends or ["all"], python, sets=sets, jobs=jobs, timeout=timeout, memory_cap=memory_cap
    )
    options = replace(options, resident=flags.wants_resident(resident, everything, tags))
    plans = [plan for plan in make_plans(scenarios, options) if not plan.unsupported]
    for backend in backends or ():
        if backend != "all" and all(plan.backend != backend for plan in plans):
            raise UsageError(f"none of the chosen scenarios runs on {backend}")
    name = machine_name(machine, options.settings)
    return 1 if run_night(plans, options, name, output).alarms else 0
