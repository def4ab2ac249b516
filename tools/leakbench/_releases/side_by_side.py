"""`leakbench run --torch` and `--package`: the same plans on each release in turn."""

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
from .runs import run_release
from .versions import Release
from .views import print_side_by_side


def run_side_by_side(
    releases: Sequence[Release],
    index: PackageIndex,
    plans: Sequence[Plan],
    options: Options,
    folder: Path,
    as_json: bool,
) -> int:
    """The command's exit code."""
    by_release: dict[Release, list[Record]] = {release: [] for release in releases}
    order = [(plan.backend, plan.scenario.name) for plan in plans]
    try:
        for release, records in by_release.items():
            with contextlib.closing(run_release(release, index, plans, options, folder)) as done:
                records.extend(done)
    finally:  # after Ctrl-C too, what has finished is shown
        for records in by_release.values():
            records.sort(key=lambda record: order.index((record["backend"], record["scenario"])))
        every = [record for records in by_release.values() for record in records]
        if as_json:
            print(json.dumps(every))
        elif every:
            console = Console()
            console.print()
            for record in every:
                has_torch = releases[0].package == "torch" and record["environment"]["torch"]
                print_record(console, record, release=bool(has_torch))
            if len(by_release) > 1:
                print_side_by_side(console, by_release)
        if every:
            say(f"Figures are above the baseline. Records: {folder}")
    return 0 if all(map(is_as_expected, every)) else 1
