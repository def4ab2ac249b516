"""`leakbench bisect`: finding the release or commit in which a status or a peak changes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich.console import Console
from rich.text import Text

from .._base.text import plain, say
from .._records.changes import Pair
from .._records.record import Record
from .._report.terminal import print_changed_lines
from .._report.text import clip
from .commits import GitCommit, merged_branch
from .runs import CodeVersion, VersionRunner
from .search import DECISIVE, PEAK, STATUS, Change, Runs, Search, agreed_status, search
from .side_by_side import print_reasons, print_side_by_side

SPARE_COMMITS = 15  # a commit takes seconds to build, where a release of torch takes gigabytes


@dataclass(frozen=True)
class Finding:
    """A change, with the versions from the last one before it to the first one after it."""

    change: Change
    versions: Sequence[CodeVersion]
    merge: GitCommit | None = None  # that brought these commits in

    @property
    def is_answer(self) -> bool:
        return self.change.is_exact or self.change.is_gradual


class _Bisection:
    def __init__(self, runner: VersionRunner) -> None:
        self._runner = runner
        self.runs: dict[CodeVersion, list[Record]] = {}
        self.branches: dict[CodeVersion, Sequence[CodeVersion]] = {}  # searched, by their merge
        self._found_in_branch: dict[CodeVersion, list[Finding]] = {}

    def search(self, versions: Sequence[CodeVersion], spare: int = 0) -> Search:
        def measure(position: int) -> Runs:
            records = list(self._runner.run(versions[position]))
            self.runs.setdefault(versions[position], []).extend(records)
            return records

        return search(len(versions), measure, spare)

    def findings(self, versions: Sequence[CodeVersion], found: Search) -> Iterator[Finding]:
        """Yield each change. One that is at a merge is followed into the merged branch."""
        for change in found.changes:
            finding = Finding(change, versions[change.before : change.after + 1])
            parent = finding.versions[0]
            merge = finding.versions[-1]
            if change.is_exact and isinstance(parent, GitCommit) and isinstance(merge, GitCommit):
                yield from self._inside(finding, parent, merge)
            else:
                yield finding

    def _inside(self, finding: Finding, parent: GitCommit, merge: GitCommit) -> Iterator[Finding]:
        """Yield the branch's changes, and then the merge's unless they are all of it."""
        branch = merged_branch(parent, merge)
        if len(branch) < 2:
            yield finding
            return
        if merge not in self.branches:
            say(f"{merge} is a merge: searching the commits that it brought in")
            self.branches[merge] = branch
            self._found_in_branch[merge] = list(self.findings(branch, self.search(branch)))
        aspect = finding.change.aspect
        inside = [other for other in self._found_in_branch[merge] if other.change.aspect is aspect]
        yield from (replace(other, merge=merge) for other in inside)
        if not inside or any(
            aspect.differs(self.runs[own], self.runs[outer])
            for own, outer in ((branch[0], parent), (branch[-1], merge))
        ):
            yield finding

    def pair(self, finding: Finding) -> Pair:
        return Pair(self.runs[finding.versions[0]][0], self.runs[finding.versions[-1]][0])


def bisect(versions: Sequence[CodeVersion], runner: VersionRunner, as_json: bool) -> int:
    """Search and print. Return the exit code: 0 for an answer, be it that nothing changes."""
    first = versions[0]
    say(f"{len(versions)} {first.noun}s from {first.short} to {versions[-1].short}")
    bisection = _Bisection(runner)
    found = bisection.search(versions, SPARE_COMMITS if isinstance(first, GitCommit) else 0)
    findings = list(bisection.findings(versions, found))
    every = list(dict.fromkeys(_with_branches(versions, bisection.branches)))
    runs = {version: bisection.runs[version] for version in every if version in bisection.runs}
    sentences = [_sentence(finding, bisection.pair(finding), runs) for finding in findings]
    is_whole = found.ends == (0, len(versions) - 1)
    summary = "" if findings and is_whole else _summary(versions, found)
    if as_json:
        print(json.dumps([_entry(version, runs.get(version), findings) for version in every]))
        say(" ".join([*sentences, summary]).strip())
    else:
        console = Console()
        console.print()
        print_side_by_side(console, {version: own[:1] for version, own in runs.items()})
        print_reasons(console, {version: _problem(own) for version, own in runs.items()})
        for finding, sentence in zip(findings, sentences, strict=True):
            console.print(Text(plain(sentence), "bold"), soft_wrap=True)
            if finding.change.aspect is PEAK:
                print_changed_lines(console, bisection.pair(finding))
        if summary:
            console.print(Text(plain(summary), "bold"), soft_wrap=True)
    say(f"Figures are above the baseline. Records: {runner.folder}")
    is_answered = all(finding.is_answer for finding in findings) if findings else is_whole
    return 0 if is_answered else 1


def _with_branches(
    versions: Sequence[CodeVersion], branches: Mapping[CodeVersion, Sequence[CodeVersion]]
) -> Iterator[CodeVersion]:
    for version in versions:
        yield from _with_branches(branches.get(version, ()), branches)
        yield version


def _sentence(finding: Finding, pair: Pair, runs: Mapping[CodeVersion, Runs]) -> str:
    """Word a finding. It claims nothing of a version that gave no answer."""
    before, *between, after = finding.versions
    if finding.change.aspect is STATUS:
        what = f"The status changes from {pair.before['status']} to {pair.after['status']}"
    elif not any(change.is_of_peak for change in pair.changes):
        change = next(change for change in pair.changes if change.hides_peak)
        what = f"The peak moves to another meter, from {change.before} to {change.after},"
    else:
        change = next(change for change in pair.changes if change.is_of_peak)
        subject = f"{change.variant} {change.what}".removeprefix("healthy ")
        verb = "rises" if change.finding == "regression" else "falls"
        what = f"The {subject} {verb} from {change.before} to {change.after} ({change.meter})"
    merged = f" It came in with the merge {finding.merge.short}." if finding.merge else ""
    if finding.change.is_gradual:
        return (
            f"{what} little by little, from {before} to {after.short}. "
            f"No one {after.noun} changes it beyond noise.{merged}"
        )
    if not between:
        title = f" ({clip(after.subject, 72)})" if isinstance(after, GitCommit) else ""
        return f"{what} in {after}{title}; the {after.noun} before it is {before.short}.{merged}"
    unknown = ", ".join(f"{version.short} ({_state(runs[version])})" for version in between)
    return (
        f"{what} after {before} and no later than {after.short}. "
        f"No {after.noun} can be named, as these gave no verdict: {unknown}.{merged}"
    )


def _summary(versions: Sequence[CodeVersion], found: Search) -> str:
    """Say what the search covered, where it found nothing or had to pass over an end."""
    noun = versions[0].noun
    if found.ends is None:
        position = next(
            (position for position, runs in found.runs.items() if _problem(runs)), len(versions) - 1
        )
        return (
            f"No answer: the status on {versions[position]} is {_state(found.runs[position])}, "
            "and a search needs a verdict at both ends."
        )
    first, last = found.ends
    sentences = []
    if not found.changes:
        both = f"on both {versions[first]} and {versions[last].short}"
        statuses = dict.fromkeys(agreed_status(found.runs[end]) for end in found.ends)
        sentences.append(
            f"No change: the status is {' or '.join(statuses)} {both}, and the peak is the same "
            "within noise."
        )
        if not_run := sum(position not in found.runs for position in range(first, last)):
            count = "" if not_run == last - first - 1 else f"{not_run} "
            sentences.append(f"{count}{noun}s between them were not run.".capitalize())
    if outside := [*versions[:first], *versions[last + 1 :]]:
        names = ", ".join(version.short for version in outside)
        sentences.append(
            f"Nothing is known of the {noun}s that were passed over at an end: {names}."
        )
    return " ".join(sentences)


def _state(runs: Runs) -> str:
    is_unsteady = agreed_status(runs) in DECISIVE and not PEAK.is_known(runs)
    return "unsteady" if is_unsteady else agreed_status(runs)


def _problem(runs: Runs) -> str:
    """Say why a version gave no answer. Empty if it gave one."""
    return "" if _state(runs) in DECISIVE else f"{_state(runs)}: {_reason(runs)}"


def _reason(runs: Runs) -> str | None:
    statuses = [record["status"] for record in runs]
    if len(set(statuses)) > 1 and "failed" not in statuses:
        return f"its runs disagree: {', '.join(statuses)}"
    if _state(runs) == "unsteady":
        return "its peak differs from run to run, beyond noise"
    reasons = (record["reason"] for record in runs if record["status"] == agreed_status(runs))
    return next(reasons, None)


def _entry(version: CodeVersion, runs: Runs | None, findings: Sequence[Finding]) -> dict[str, Any]:
    if isinstance(version, GitCommit):
        entry: dict[str, Any] = {"commit": version.hash}
    else:
        entry = {"package": version.package, "release": str(version.version)}
        entry |= {"torch": str(version.version)} if version.package == "torch" else {}
    exact = [finding.versions[-1] for finding in findings if finding.change.is_exact]
    return entry | {
        "status": agreed_status(runs) if runs else None,
        "reason": _reason(runs) if runs else None,
        "peak_bytes": next(iter(runs[0]["variants"].values()))["peak_bytes"] if runs else None,
        "first_changed": version in exact,
    }
