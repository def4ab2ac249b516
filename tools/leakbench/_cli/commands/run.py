"""`leakbench run`"""

import contextlib
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from ..._base.errors import UsageError
from ..._base.files import check_writable
from ..._base.text import plain
from ..._records.record import Record, is_as_expected
from ..._records.store import new_run_folder
from ..._releases.runs import on_newest
from ..._releases.side_by_side import run_side_by_side
from ..._report.progress import run_with_progress
from ..._report.terminal import print_record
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
        from ..._detect.options import check_board, class_names

        check_board(tensorboard, class_names(count or ()))
        options = replace(options, tensorboard=str(tensorboard), count=count or ())
    plans = make_plans(scenarios, options)
    folder = output or new_run_folder()
    check_writable(folder)
    releases, index = chosen_releases(torch or (), packages or (), python, index_url)
    if releases:
        return run_side_by_side(releases, index, plans, options, folder, as_json)
    plans = list(map(on_newest, plans)) if newest else plans
    order = [(plan.backend, plan.scenario.name) for plan in plans]
    records: list[Record] = []
    try:
        with contextlib.closing(run_with_progress(plans, options, folder)) as finished:
            records.extend(finished)
    finally:  # after Ctrl-C too, what has finished is shown
        records.sort(key=lambda record: order.index((record["backend"], record["scenario"])))
        _show(records, folder, as_json)
    return 0 if all(map(is_as_expected, records)) else 1


def _show(records: list[Record], folder: Path, as_json: bool) -> None:
    if as_json:
        print(json.dumps(records))
    elif records:
        console = Console()
        console.print()
        for record in records:
            print_record(console, record)
    if records:
        print(plain(f"Figures are above the baseline. Records: {folder}"), file=sys.stderr)
