"""`leakbench run`: the same plans on each release in turn, or on what is installed."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from .._base.text import say
from .._envs.index import PackageIndex
from .._records.record import Record, is_as_expected
from .._report.terminal import print_record
from .._runner.options import Options
from .._runner.plan import Plan
from .runs import runs_on
from .versions import Release
from .views import print_side_by_side


def run_and_show(
    releases: Sequence[Release],
    index: PackageIndex,
    plans: Sequence[Plan],
    options: Options,
    folder: Path,
    as_json: bool,
) -> int:
    """The command's exit code."""
    runs: list[list[Record]] = []
    order = [(plan.backend, plan.scenario.name) for plan in plans]
    try:
        for run in runs_on(releases, index, plans, options, folder):
            runs.append([])
            with contextlib.closing(run):
                runs[-1].extend(run)
    finally:  # after Ctrl-C too, what has finished is shown
        for records in runs:
            records.sort(key=lambda record: order.index((record["backend"], record["scenario"])))
        every = [record for records in runs for record in records]
        if as_json:
            print(json.dumps(every))
        elif every:
            console = Console()
            console.print()
            on_torch = any(release.package == "torch" for release in releases)
            for record in every:
                print_record(
                    console, record, release=on_torch and bool(record["environment"]["torch"])
                )
            if len(releases) > 1:
                print_side_by_side(console, dict(zip(releases, runs, strict=False)))
        if every:
            say(f"Figures are above the baseline. Records: {folder}")
    return 0 if all(map(is_as_expected, every)) else 1
