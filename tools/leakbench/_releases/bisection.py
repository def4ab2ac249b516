"""`leakbench bisect`: finding the release in which a status changes."""

import contextlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from packaging.version import Version
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._base.errors import UsageError
from .._base.text import plain, say
from .._envs.builder import PackageIndex
from .._judge.scenario import Status
from .._records.record import Record
from .._runner.plan import Options, Plan
from .runs import run_release
from .side_by_side import print_side_by_side
from .versions import Release, offered, releases_between, resolve, split_range

# Any other status says nothing about the release, so it is never on either side of a change.
DECISIVE = ("reproduced", "clean", "unexpected_leak")


@dataclass(frozen=True)
class Bisection:
    """Releases go by their position, oldest first."""

    outcome: Literal["found", "narrowed", "unchanged", "undecided_end"]
    statuses: Mapping[int, Status]  # of those that were run
    before: int  # the newest known to have the oldest one's status
    after: int  # the oldest known to have another


def agreed_status(statuses: Iterable[Status]) -> Status:
    """The status of a release that was run several times."""
    distinct = set(statuses)
    if len(distinct) == 1:
        return distinct.pop()
    return "failed" if "failed" in distinct else "inconclusive"


def find_change(count: int, status_of: Callable[[int], Status]) -> Bisection:
    """Ask for as few statuses as will do, none twice: each may cost an install."""
    statuses: dict[int, Status] = {}
    before, after = 0, count - 1
    for end in (before, after):
        statuses[end] = status_of(end)
        # Moving inwards would install every release for a scenario that fails on them all.
        if statuses[end] not in DECISIVE:
            return Bisection("undecided_end", statuses, before, after)
    if statuses[before] == statuses[after]:
        return Bisection("unchanged", statuses, before, after)
    while untried := [
        position for position in range(before + 1, after) if position not in statuses
    ]:
        middle = untried[len(untried) // 2]
        statuses[middle] = status_of(middle)
        if statuses[middle] == statuses[0]:
            before = middle
        elif statuses[middle] in DECISIVE:
            after = middle
    return Bisection("found" if after == before + 1 else "narrowed", statuses, before, after)


def describe_search(search: Bisection, releases: Sequence[Release]) -> str:
    """The answer, which claims nothing of a release that gave none."""
    before, after, statuses = search.before, search.after, search.statuses
    if search.outcome == "undecided_end":
        end = next(position for position, status in statuses.items() if status not in DECISIVE)
        return (
            f"No answer: the status on {releases[end]} is {statuses[end]}, and a search "
            "needs a verdict at both ends."
        )
    if search.outcome == "unchanged":
        between = " Releases between them were not run." if after - before > 1 else ""
        return (
            f"No change: the status is {statuses[before]} on both {releases[before]} and "
            f"{releases[after].version}.{between}"
        )
    change = f"The status changes from {statuses[before]} to {statuses[after]}"
    if search.outcome == "found":
        return (
            f"{change} in {releases[after]}; the release before it is {releases[before].version}."
        )
    unknown = ", ".join(
        f"{releases[position].version} ({statuses[position]})"
        for position in range(before + 1, after)
    )
    return (
        f"{change} after {releases[before]} and no later than {releases[after].version}. "
        f"No release can be named, as these gave no verdict: {unknown}."
    )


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
    return [Release(package, version) for version in releases_between(first, last, versions)]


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
    reasons = (
        record["reason"] for record in records if record["status"] == agreed_status(statuses)
    )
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
