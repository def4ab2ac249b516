"""A project's commits as versions: which ones a range names, and in which order."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from .._base.errors import UsageError
from .._base.git import GitError, find_commit, git, is_shallow, repository_of
from .._scenario.catalogue import Scenario


@dataclass(frozen=True)
class GitCommit:
    repository: Path
    hash: str
    parents: Sequence[str] = field(default=(), compare=False)
    subject: str = field(default="", compare=False)
    is_inside_range: bool = field(default=False, compare=False)  # and so was not named itself

    noun: ClassVar[str] = "commit"

    @property
    def short(self) -> str:
        return self.hash[:8]

    def __str__(self) -> str:
        return f"commit {self.short}"


def project_of(scenarios: Sequence[Scenario]) -> Path:
    """Return the repository that holds the scenarios' files, or else the working folder's."""
    for scenario in scenarios:
        if scenario.built_in:
            raise UsageError(
                f"commits are measured with scenario files of your own, and {scenario.name} is "
                "from the catalogue: name a file or a folder"
            )
        if scenario.facts.releases:
            raise UsageError(
                f"{scenario.name} pins its own releases, so no commit can replace them"
            )
    here = repository_of(Path.cwd())
    found = {repository_of(scenario.path) or here for scenario in scenarios}
    if len(found) > 1:
        raise UsageError(
            f"commits are those of one repository, and these files are in {len(found)}"
        )
    if (repository := found.pop()) is None:
        raise UsageError("neither the scenario nor the working folder is in a git repository")
    return repository


def named_commits(repository: Path, text: str) -> list[GitCommit]:
    """Return the one commit that `text` names, or all of a range `A..B`, oldest first."""
    ends = re.split(r"\.{2,3}", text.strip())
    if len(ends) > 2 or not any(ends):
        raise UsageError(f"--commits needs a commit, or a range such as main..HEAD, not {text!r}")
    hashes = [resolve_commit(repository, end or "HEAD") for end in ends]
    if len(hashes) == 1:
        return [described(repository, hashes[0])]
    base = fork_point(repository, *hashes)
    return line_of_descent(repository, base, hashes[0] if base == hashes[1] else hashes[1])


def resolve_commit(repository: Path, name: str) -> str:
    if commit := find_commit(repository, name):
        return commit
    raise UsageError(f"{repository} has no commit {name[:80]!r}{_hint_if_shallow(repository)}")


def fork_point(repository: Path, one: str, other: str) -> str:
    """Return the newest commit that both descend from, which may be either of them."""
    try:
        return git(repository, "merge-base", one, other)
    except GitError:
        hint = _hint_if_shallow(repository)
        raise UsageError(f"{one[:8]} and {other[:8]} have no history in common{hint}") from None


def _hint_if_shallow(repository: Path) -> str:
    return (
        "; this clone is shallow, so try `git fetch --unshallow`" if is_shallow(repository) else ""
    )


def line_of_descent(repository: Path, first: str, last: str) -> list[GitCommit]:
    """Return commits from `first` to `last`, each a parent of the next, by first parents.

    Only along such a line does a difference between neighbours belong to the later one.
    """
    between = _log(repository, "--ancestry-path", f"{first}..{last}", inside_range=True)
    by_hash = {commit.hash: commit for commit in between}
    line = [described(repository, last)]
    while line[-1].hash != first:
        parent = next(name for name in line[-1].parents if name in by_hash or name == first)
        line.append(by_hash.get(parent) or described(repository, first))
    return line[::-1]


def merged_branch(before: GitCommit, merge: GitCommit) -> list[GitCommit]:
    """Return the commits that a merge brought in, after the one that they began from."""
    others = [parent for parent in merge.parents if parent != before.hash]
    with contextlib.suppress(UsageError):  # the branch may have a history of its own
        if len(others) == 1:
            base = fork_point(merge.repository, before.hash, others[0])
            return line_of_descent(merge.repository, base, others[0])
    return []


def described(repository: Path, commit: str) -> GitCommit:
    """Return the commit of that hash, with its parents and its subject line."""
    return _log(repository, "--max-count=1", commit)[0]


def _log(repository: Path, *selection: str, inside_range: bool = False) -> list[GitCommit]:
    listing = git(repository, "rev-list", "--format=%P%x00%s", *selection, "--").split("\n")
    commits = []
    for heading, about in zip(listing[::2], listing[1::2], strict=False):
        parents, _, subject = about.partition("\0")
        commit = heading.removeprefix("commit ")
        commits.append(GitCommit(repository, commit, parents.split(), subject, inside_range))
    return commits
