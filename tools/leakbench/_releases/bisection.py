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
from .._base.text import plain, say
from .._envs.index import PackageIndex
from .._judge.status import Status
from .._records.record import Record
from .._runner.options import Options
from .._runner.plan import Plan
from .runs import run_release
from .search import DECISIVE, Bisection, agreed_status, find_change
from .versions import Release, offered, releases_between, resolve, split_range
from .views import describe_search, print_side_by_side


def releases_in(package: str, text: str, index: PackageIndex, python: str | None) -> list[Release]:
    ends = [resolve(package, end, index, python).version for end in split_range(text, package)]
    first, last = sorted(ends)
    if first.public == last.public:
        raise UsageError(f"{package} {text}: both ends are {first.public}, and a search needs two")
    versions = offered(package, index, python)
    for end in (first, last):
        if Version(end.public) not in versions:
            raise UsageError(
                f"{index.label} has no {package} {end} for this Python; "
                f"its releases run from {versions[0]} to {versions[-1]}"
            )
    return [Release(package, it) for it in releases_between(first, last, versions)]


def bisect(
    releases: Sequence[Release],
    index: PackageIndex,
    plans: Sequence[Plan],
    options: Options,
    folder: Path,
    as_json: bool,
) -> int:
    """The command's exit code: 0 for an answer, be it that nothing changes."""
    records: dict[Release, list[Record]] = {}

    def status_of(position: int) -> Status:
        release = releases[position]
        with contextlib.closing(run_release(release, index, plans, options, folder)) as done:
            records[release] = list(done)
        return agreed_status(record["status"] for record in records[release])

    say(f"{len(releases)} releases from {releases[0]} to {releases[-1].version}")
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
    search: Bisection, releases: Sequence[Release], records: Mapping[Release, Sequence[Record]]
) -> list[dict[str, Any]]:
    return [
        {
            "package": release.package,
            "release": str(release.version),
            **({"torch": str(release.version)} if release.package == "torch" else {}),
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
            table.add_row(f"{entry['release']} {entry['status']}:", Text(plain(entry["reason"])))
    if table.row_count:
        console.print(table)
        console.print()
