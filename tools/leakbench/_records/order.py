"""The one order of records: by the version of the code, and only among repeats by time."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from .._base.git import GitError, git
from .._scenario.catalogue import CHECKOUT
from .record import Record, measured_commit, releases_of

_FULL_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class CommitGraph:
    """How the records' commits descend from each other, as far as a repository here knows.

    It asks in the `folders`, then in the working folder, then in leakbench's own clone.
    A set of commits is an integer, with one bit for each position.
    """

    def __init__(self, records: Iterable[Record], folders: Iterable[Path] = ()) -> None:
        self.positions: dict[str, int] = {}  # each commit comes after all of its ancestors
        self._commits: list[str] = []
        self._parents: dict[str, list[str]] = {}
        self._ancestors: dict[str, int] = {}
        hashes = {measured_commit(record).hash for record in records}
        missing = set(filter(_FULL_HASH.fullmatch, hashes))
        for folder in dict.fromkeys(filter(None, [*folders, Path.cwd(), CHECKOUT])):
            if missing and len(hashes) > 1:
                with contextlib.suppress(GitError):
                    self._read(folder if folder.is_dir() else folder.parent, missing)
                missing -= self.positions.keys()

    def _read(self, folder: Path, commits: Collection[str]) -> None:
        flags = ("--ignore-missing", "--topo-order", "--reverse", "--parents", "--stdin")
        listing = git(folder, "rev-list", *flags, given="\n".join(sorted(commits)) + "\n")
        reached: dict[str, int] = {}  # for each commit, itself and its ancestors
        for commit, *parents in map(str.split, listing.splitlines()):
            bits = 0
            for parent in parents:
                bits |= reached.get(parent, 0)
            if commit in commits:
                self._parents[commit] = parents
                self._ancestors[commit] = bits
                self.positions[commit] = len(self._commits)
                self._commits.append(commit)
                bits |= self.bit(commit)
            if bits:
                reached[commit] = bits

    def bit(self, commit: str) -> int:
        return 1 << self.positions[commit] if commit in self.positions else 0

    def nearest_ancestors(self, commit: str, among: int) -> Iterator[str]:
        """Yield the commit's ancestors in that set from which no other one in it descends."""
        left = self._ancestors.get(commit, 0) & among
        while left:
            ancestor = self._commits[left.bit_length() - 1]
            left &= ~(self._ancestors[ancestor] | self.bit(ancestor))
            yield ancestor

    def has_other_parent(self, commit: str, measured: Collection[str]) -> bool:
        """Return True if a parent is neither one of these commits nor an ancestor of one."""
        covered = 0
        for other in measured:
            covered |= self.bit(other) | self._ancestors.get(other, 0)
        return any(not self.bit(parent) & covered for parent in self._parents[commit])


def in_version_order(records: Iterable[Record], graph: CommitGraph | None = None) -> list[Record]:
    """Sort records by commit, then by the release of a package and of torch, then by time."""
    by_time = sorted(records, key=lambda record: record["created"])
    positions = _commit_positions(by_time, graph or CommitGraph(by_time))
    newest = -1
    unknown: dict[tuple[str, int], int] = {}
    torch = Version("0")
    keys = []
    for number, record in enumerate(by_time):
        commit = measured_commit(record)
        if commit.hash in positions:
            newest = positions[commit.hash]
            place = (newest, -1)
        else:  # it stays behind the commit that was measured before it
            place = (newest, unknown.setdefault((commit.hash, newest), number))
        environment = record["environment"]
        package = _release(str(environment.get("chosen_package")).partition("==")[2])
        if environment.get("torch"):  # a run that failed early does not know its torch
            torch = _release(str(environment["torch"]))
        keys.append((place, commit.is_edited, package, torch, number))
    return [by_time[key[-1]] for key in sorted(keys)]


def _commit_positions(records: Sequence[Record], graph: CommitGraph) -> dict[str, int]:
    """Return the graph's positions, or those by stored depth if the graph lacks a commit."""
    depths = {measured_commit(record).hash: _depth(record) for record in records}
    depths.pop("", None)
    if depths.keys() <= graph.positions.keys() or not all(depths.values()):
        return graph.positions
    return {commit: place for place, commit in enumerate(sorted(depths, key=depths.__getitem__))}


def _depth(record: Record) -> int:
    depth = record["environment"].get("project_depth")
    return depth if isinstance(depth, int) else 0


def _release(text: str) -> Version:
    """Parse a release without its build: two builds of one release are in no order."""
    try:
        return Version(text.partition("+")[0])
    except InvalidVersion:
        return Version("0")


class Lineage:
    """Takes comparable records in version order, and says which ones each is to be held against."""

    def __init__(self, graph: CommitGraph) -> None:
        self._graph = graph
        self._all = _Records()
        self._by_releases: dict[str, _Records] = {}

    def add(self, record: Record) -> list[Record]:
        """Add a record, and return those that it follows: more than one only after a merge."""
        alike = self._by_releases.setdefault(releases_of(record), _Records())
        earlier = alike.before(record, self._graph) or self._all.before(record, self._graph)
        for records in (alike, self._all):
            records.add(record, self._graph)
        return earlier

    def skips_commits(self, record: Record, earlier: Sequence[Record]) -> bool:
        """Return True if other commits lie between these records."""
        commit = measured_commit(record).hash
        before = {measured_commit(other).hash for other in earlier}
        if commit in before or "" in before:
            return False
        if commit in self._graph.positions:
            return self._graph.has_other_parent(commit, before)
        return _depth(record) - _depth(earlier[0]) > 1


class _Records:
    def __init__(self) -> None:
        self.by_commit: dict[str, Record] = {}
        self._commits = 0
        self._last: Record | None = None

    def add(self, record: Record, graph: CommitGraph) -> None:
        commit = measured_commit(record)
        if not commit.is_edited or commit.hash not in self.by_commit:
            self.by_commit[commit.hash] = record
        self._commits |= graph.bit(commit.hash)
        self._last = record

    def before(self, record: Record, graph: CommitGraph) -> list[Record]:
        if self._last is None:
            return []
        commit = measured_commit(record).hash
        last = measured_commit(self._last).hash
        if commit == last:
            return [self._last]
        if ancestors := list(graph.nearest_ancestors(commit, self._commits)):
            return [self.by_commit[ancestor] for ancestor in ancestors]
        are_unrelated = commit in graph.positions and last in graph.positions
        return [] if are_unrelated else [self.by_commit[last]]
