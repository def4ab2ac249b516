"""`leakbench export`"""

from typing import Annotated

from typer import Option

from ..._base.errors import unknown
from ..._base.text import say
from ..._records.privacy import scrub
from ..._report.destination import check_destination, deliver
from ..._runner.run import make_plans
from ..._scenario.catalogue import find_scenario
from ..._scenario.facts import BACKENDS
from .. import flags

Backend = Annotated[
    str | None,
    Option(
        "--backend", metavar="BACKEND", help="cpu, cuda or xla.  [default: cpu, if it runs there]"
    ),
]


def command(
    name: flags.Name,
    output: flags.OutputFile = None,
    backend: Backend = None,
    size: flags.Size = "small",
    steps: flags.Steps = None,
    seed: flags.Seed = 0,
    sets: flags.Sets = None,
) -> None:
    """Write a scenario as one script that runs without leakbench.

    The script exits 1 while the leak is there, 0 when it is gone, and 125 when it cannot measure,
    so `git bisect run` can use it.

    Example: leakbench export hidden_state -o repro.py
    """
    from ..._export.script import export_script, neighbours

    scenario = find_scenario(name)
    backend = backend or next(it for it in BACKENDS if it in scenario.facts.backends)
    if backend not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    check_destination(output, [scenario.path])
    (plan,) = make_plans([scenario], flags.make_options([backend], None, size, steps, seed, sets))
    deliver(export_script(plan), output)
    if files := neighbours(plan):
        say(f"The scenario imports {', '.join(files)} from its folder: send that along.")
    # Changing the user's code could change what it does, so it is copied as it is.
    own = "" if scenario.built_in else scenario.path.read_text("utf-8", "replace")
    for line in [*own.splitlines(), *(sets or ())]:
        if scrub(line) != line:
            say(f"Before you share it, look at what is private in: {scrub(line).strip()[:200]}")
            break
