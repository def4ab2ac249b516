"""The commands of the nights: `nightly` and `accept`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .._base.errors import UsageError
from .._base.text import plain, say
from .._records.reader import RecordReader
from .._runner.run import make_plans
from .._scenario.catalogue import CORE, WORKLOAD, read_folder, select_scenarios
from .._tracking.baseline import accept
from .._tracking.nightly import run_night
from .._tracking.nights import find_machine, finished_nights, locked, machine_name
from .._tracking.review import Review
from . import flags

NightPython = Annotated[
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


def nightly_command(
    names: flags.Names = None,
    tags: flags.Tags = None,
    kinds: flags.Kinds = None,
    everything: flags.All = False,
    backends: flags.Backends = None,
    python: NightPython = None,
    machine: Machine = None,
    sets: flags.Sets = None,
    resident: flags.Resident = None,
    jobs: flags.Jobs = None,
    timeout: flags.Timeout = None,
    memory_cap: flags.MemoryCap = None,
    output: Store = None,
) -> int:
    """Measure, and print what changed since the baseline.

    In a clone of leakbench it runs asv: by default the core five and the workloads, on all
    backends that are there. In your own repository it measures the files that you name.

    The baseline is the first night, or the last that `leakbench accept` took. Exits with 1 on a
    regression, a changed verdict, a failure, or a required backend that did not run.

    Example: leakbench nightly --backend cpu
    """
    if not (names or tags or kinds or everything):
        tags = [CORE, WORKLOAD]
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


Accepted = Annotated[
    list[str] | None,
    Argument(
        metavar="[NAME|FILE|FOLDER]...",
        help="Accept only these scenarios.  [default: all of the last night]",
        show_default=False,
    ),
]
OfMachine = Annotated[
    str | None,
    Option("--machine", metavar="NAME", help="Whose night, if there are several machines'."),
]
InStore = Annotated[
    Path | None,
    Option("--output", "-o", metavar="DIR", help="The folder that `nightly --output` was given."),
]


def accept_command(
    names: Accepted = None, machine: OfMachine = None, store: InStore = None
) -> None:
    """Make the last night the baseline, which closes its alarms.

    Later nights are held against it. A failure stays an alarm until it is mended.

    Example: leakbench accept
    """
    folder = find_machine(store, machine)
    scenarios = [scenario for name in names or () for scenario in _scenario_names(name)]
    with locked(folder):
        for night, accepted in accept(folder, scenarios).items():
            print(plain(f"The baseline of {', '.join(accepted)} is now the night {night.name}."))
        review = Review(finished_nights(folder)[0], RecordReader())
        if still_open := review.morning.alarms:
            print(f"Still open: {', '.join(f'{name} ({n})' for name, n in still_open.items())}.")
        say(f"Page: {review.write_page()}")


def _scenario_names(name: str) -> list[str]:
    """Return the names that a word stands for. A file that was measured may be gone by now."""
    if any(Path(name).glob("*.py")):
        return [scenario.name for scenario in read_folder(Path(name))]
    return [Path(name).stem if name.endswith(".py") else name]
