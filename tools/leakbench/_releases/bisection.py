"""`leakbench bisect`: the search, over real runs."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.version import Version
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._base.errors import UsageError
from .._base.text import plain
from .._judge.status import Status
from .._records.record import Record
from .._runner.options import Options
from .._runner.plan import Plan
from .index import PackageIndex
from .runs import run_release, say
from .search import DECISIVE, Bisection, agreed_status, find_change
from .versions import releases_between, split_range
from .views import describe_search, print_side_by_side


def releases_in(text: str, index: PackageIndex) -> list[Version]:
    first, last = sorted(map(index.resolve, split_range(text)))
    if first.public == last.public:
        raise UsageError(f"--torch {text}: both ends are {first.public}, and a search needs two")
    for end in (first, last):
        if Version(end.public) not in index.releases:
            oldest, newest = index.releases[0], index.releases[-1]
            raise UsageError(
                f"{index.label} has no torch {end} for this Python; "
                f"its releases run from {oldest} to {newest}"
            )
    return releases_between(first, last, index.releases)


def bisect(
    releases: Sequence[Version],
    index: PackageIndex,
    plans: Sequence[Plan],
    options: Options,
    folder: Path,
    as_json: bool,
) -> int:
    """The command's exit code: 0 for an answer, be it that nothing changes."""
    records: dict[Version, list[Record]] = {}

    def status_of(position: int) -> Status:
        release = releases[position]
        with contextlib.closing(run_release(release, index, plans, options, folder)) as done:
            records[release] = list(done)
        return agreed_status(record["status"] for record in records[release])

    say(f"{len(releases)} releases from torch {releases[0]} to {releases[-1]}")
    search = find_change(len(releases), status_of)
    entries = _entries(search, releases, records)
    answer = describe_search(search, releases)
    if as_json:
        print(json.dumps(entries))
        say(answer)
    else:
        console = Console()
        console.print()
        print_side_by_side(console, dict(sorted(records.items())))
        _print_reasons(console, entries)
        console.print(Text(answer, "bold"), soft_wrap=True)
    say(f"Figures are above the baseline. Records: {folder}")
    return 0 if search.outcome in ("found", "unchanged") else 1


def _entries(
    search: Bisection, releases: Sequence[Version], records: Mapping[Version, Sequence[Record]]
) -> list[dict[str, Any]]:
    return [
        {
            "torch": str(release),
            "status": search.statuses.get(position),
            "reason": _reason(records[release]) if release in records else None,
            "first_changed": search.outcome == "found" and position == search.after,
        }
        for position, release in enumerate(releases)
    ]


def _reason(records: Sequence[Record]) -> str | None:
    statuses = [record["status"] for record in records]
    if len(set(statuses)) > 1 and "failed" not in statuses:
        return f"its runs disagree: {', '.join(statuses)}"
    reasons = (it["reason"] for it in records if it["status"] == agreed_status(statuses))
    return next(reasons, None)


def _print_reasons(console: Console, entries: Sequence[Mapping[str, Any]]) -> None:
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for entry in entries:
        if entry["status"] not in (None, *DECISIVE):
            table.add_row(f"{entry['torch']} {entry['status']}:", Text(plain(entry["reason"])))
    if table.row_count:
        console.print(table)
        console.print()
