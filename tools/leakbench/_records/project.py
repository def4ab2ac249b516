"""The commit of a user's project, and whether the code that ran really was that commit's.

A work tree's HEAD says nothing of what `import mylib` finds: that may be a copy that was
installed weeks ago. So the files that a worker imported are held against the commit.
"""

import contextlib
import filecmp
import functools
import hashlib
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from .._base.git import GitError, find_commit, git, is_shallow, repository_of
from .._base.modules import path_in_package

_NOT_THE_PROJECTS = ("scenario", "leakbench", "__main__", "__mp_main__")
_USUAL_PLACES = ("", "src/", "lib/", "python/")  # of a repository's packages
_COMPILED_SOURCES = (
    *(".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pxd", ".pyx", ".rs"),
    *("setup.py", "CMakeLists.txt", "meson.build", "Cargo.toml"),  # which have the compiler's flags
)
_WRITTEN_BY_THE_BUILD = "_version.py"  # versioneer replaces the one that is tracked


@dataclass(frozen=True)
class ProjectCommit:
    repository: Path
    hash: str
    is_edited: bool = False
    built_into: Path | None = None  # by asv or --commits; None where the work tree is measured

    def environment(self) -> dict[str, Any]:
        """Return the fields that a record's environment gets."""
        fields: dict[str, Any] = {"project_commit": self.hash, "project_dirty": self.is_edited}
        if depth := _depth(self.repository, self.hash):
            fields["project_depth"] = depth
        return fields


class OtherCodeError(Exception):
    """What ran was not the commit's code. The message is a sentence that says what it was."""


def project_commit(scenario: Path) -> ProjectCommit | None:
    """Return the commit that asv installed, or else HEAD of the scenario's repository."""
    repository = repository_of(scenario)
    commit = os.environ.get("ASV_COMMIT")
    built_into = os.environ.get("ASV_ENV_DIR")  # unset under --python=same, which builds nothing
    if commit and built_into and os.environ.get("ASV_PROJECT") != "leakbench":
        # A suite may be kept apart from its project, of which asv then has a clone.
        if not (repository and find_commit(repository, commit)):
            repository = Path(os.environ.get("ASV_BUILD_DIR", scenario.parent))
        return ProjectCommit(repository, commit, built_into=Path(built_into).resolve())
    if not (repository and (commit := find_commit(repository))):
        return None
    return ProjectCommit(repository, commit, is_edited=_has_edits(repository))


def shown_path(scenario: Path) -> str:
    """Return a scenario's path from the top of its repository, or from the working folder."""
    start = repository_of(scenario) or Path.cwd().resolve()
    return str(scenario.relative_to(start)) if scenario.is_relative_to(start) else scenario.name


def confirmed(commit: ProjectCommit, scenario: Path, modules: Mapping[str, str]) -> ProjectCommit:
    """Return the commit, marked as edited if need be, or raise OtherCodeError.

    `modules` has the file of each module that the scenario's worker imported.
    """
    in_work_tree = commit.built_into is None
    if in_work_tree and find_commit(commit.repository) != commit.hash:
        raise OtherCodeError("Another commit was checked out while the scenario ran.")
    is_edited = in_work_tree and (commit.is_edited or _has_edits(commit.repository))
    for package in _imported_packages(commit, scenario, modules):
        for path, file in _files_to_check(commit, package):
            is_edited |= _check_file(commit, path, file)
    return replace(commit, is_edited=is_edited)


class _Package(NamedTuple):
    """A top-level module or package, as it was imported."""

    name: str
    folder: Path  # the entry of sys.path that it was found in
    files: list[str]  # from that folder


def _imported_packages(
    commit: ProjectCommit, scenario: Path, modules: Mapping[str, str]
) -> Iterator[_Package]:
    """Yield all that was imported, but for the commit's own build and the scenario's helpers."""
    real_folder = functools.cache(os.path.realpath)
    by_place: dict[tuple[str, str], list[str]] = defaultdict(list)
    for module, file in modules.items():
        name = module.partition(".")[0]
        inner = path_in_package(module, file)
        if name not in _NOT_THE_PROJECTS and inner.startswith(name) and inner != file:
            by_place[name, real_folder(file.removesuffix(inner))].append(inner)
    for (name, place), files in by_place.items():
        folder = Path(place)
        is_built = commit.built_into and folder.is_relative_to(commit.built_into)
        is_helper = folder == scenario.parent and folder != commit.repository
        if not (is_built or is_helper):
            yield _Package(name, folder, files)


def _files_to_check(commit: ProjectCommit, package: _Package) -> list[tuple[str, Path]]:
    """Return the package's files, each after its path in git. A dependency has none."""
    root = commit.repository
    folder = package.folder
    own_prefix = None
    if folder.is_relative_to(root) and not folder.name.endswith("-packages"):
        own_prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
    places = _places_of_packages(root, commit.hash).get(package.name, [])
    # Inside the repository too there may be a copy: in build/, or in another worktree.
    if own_prefix not in places and package.name not in sys.stdlib_module_names:
        for prefix in places:
            if _is_copy_of(commit, package, prefix):
                return _files_of_copy(commit, package, prefix)
    if own_prefix is not None:
        return [(own_prefix + file, folder / file) for file in package.files]
    if package.name in _installed_from(root, folder):  # under a name that the commit lacks
        blobs = set(_blobs(root, commit.hash).values())
        sources = (file for file in package.files if file.endswith(".py"))
        strangers = (file for file in sources if blobs.isdisjoint(_hashes(commit, folder / file)))
        return [(file, folder / file) for file in strangers]
    return []


def _is_copy_of(commit: ProjectCommit, package: _Package, prefix: str) -> bool:
    """Return True if the package has its source there, and is not just named like tests/torch/."""
    blobs = _blobs(commit.repository, commit.hash)
    sources = [file for file in package.files if file.endswith(".py")]
    shared = sum(prefix + file in blobs for file in sources)
    if prefix in _USUAL_PLACES or package.name in _installed_from(
        commit.repository, package.folder
    ):
        return shared > 0
    return len(sources) > 1 and 2 * shared > len(sources)


def _files_of_copy(commit: ProjectCommit, package: _Package, prefix: str) -> list[tuple[str, Path]]:
    """Return what an installed copy has of the commit's files, and what else of it was imported."""
    blobs = _blobs(commit.repository, commit.hash)
    starts = (f"{prefix}{package.name}/", f"{prefix}{package.name}.py")
    paths = [path for path in blobs if path.startswith(starts)]
    paths = [path for path in paths if (package.folder / path.removeprefix(prefix)).is_file()]
    paths += [
        prefix + file
        for file in package.files
        if prefix + file not in blobs
        and (file.endswith(".so") or _is_of_another_commit(commit.repository, prefix + file))
    ]
    return [(path, package.folder / path.removeprefix(prefix)) for path in paths]


def _check_file(commit: ProjectCommit, path: str, file: Path) -> bool:
    """Return True if the file is code that git does not track yet, or raise OtherCodeError."""
    if file.suffix == ".so":
        _check_compiled(commit, path, file)
        return False
    blob = _blobs(commit.repository, commit.hash).get(path)
    if blob in _hashes(commit, file) or file.name == _WRITTEN_BY_THE_BUILD:
        return False
    own = commit.repository / path
    if commit.built_into is None and own.is_file() and filecmp.cmp(file, own, shallow=False):
        return blob is None and not _is_ignored(commit.repository, path)
    place = "the work tree" if file == own else "an installed copy"
    raise OtherCodeError(f"{path} came from {place}, and is not as in commit {commit.hash[:8]}.")


def _check_compiled(commit: ProjectCommit, path: str, file: Path) -> None:
    """Refuse an extension that is older than a source of the project, as make would."""
    if commit.built_into:
        raise OtherCodeError(f"{path} was not built from commit {commit.hash[:8]}.")
    compiled_at = file.stat().st_mtime
    for name in _blobs(commit.repository, commit.hash):
        if name.endswith(_COMPILED_SOURCES):
            source = commit.repository / name
            if source.exists() and source.stat().st_mtime > compiled_at:
                raise OtherCodeError(f"{path} was compiled before {name} last changed.")


def _hashes(commit: ProjectCommit, file: Path) -> list[str]:
    """Return the hashes that git might give a file: as it is, and with Unix line endings."""
    algorithm = "sha1" if len(commit.hash) == 40 else "sha256"
    content = file.read_bytes() if file.is_file() else b""
    return [
        hashlib.new(algorithm, b"blob %d\0%b" % (len(data), data)).hexdigest()
        for data in (content, content.replace(b"\r\n", b"\n"))
    ]


@functools.cache
def _installed_from(repository: Path, folder: Path) -> set[str]:
    """Return the top-level names in a folder that pip says it installed from the repository."""
    names = set()
    for note in folder.glob("*.dist-info/direct_url.json"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            if json.loads(note.read_bytes())["url"] == repository.as_uri():
                files = note.with_name("RECORD").read_text("utf-8").splitlines()
                names |= {re.split("[/.]", file)[0] for file in files}
    return names


@functools.cache
def _is_of_another_commit(repository: Path, path: str) -> bool:
    """Return True for a module that was deleted, or is still to come, and that no build writes."""
    if not git(repository, "rev-list", "--all", "--max-count=1", "--", path):
        return False
    try:
        return not git(repository, "--no-literal-pathspecs", "check-ignore", "--", path)
    except GitError:  # which is how it says no
        return True


@functools.lru_cache(maxsize=4)
def _blobs(repository: Path, commit: str) -> dict[str, str]:
    """Return the hash of each of a commit's files, by its path."""
    try:
        listing = git(repository, "ls-tree", "-r", "-z", "--full-tree", commit)
    except GitError:  # asv's project may be in Mercurial
        return {}
    entries = (entry.partition("\t") for entry in listing.split("\0") if entry)
    return {path: about.split()[2] for about, _, path in entries}


@functools.lru_cache(maxsize=4)
def _places_of_packages(repository: Path, commit: str) -> dict[str, list[str]]:
    """Return the folders in which each name could be a top-level module, shortest first."""
    blobs = _blobs(repository, commit)
    places = defaultdict(set)
    for path in blobs:
        if path.endswith(".py"):
            prefix = ""
            for part in PurePosixPath(path).with_suffix("").parts:
                if prefix and f"{prefix}__init__.py" in blobs:
                    break
                places[part].add(prefix)
                prefix += f"{part}/"
    return {name: sorted(prefixes, key=len) for name, prefixes in places.items()}


def _has_edits(repository: Path) -> bool:
    """Return True if a tracked file was edited. A run leaves its output among the others."""
    return bool(git(repository, "status", "--porcelain", "--untracked-files=no"))


def _is_ignored(repository: Path, path: str) -> bool:
    """Return True for a file that a build wrote, or that belongs to a submodule."""
    return not git(repository, "ls-files", "--cached", "--others", "--exclude-standard", "--", path)


@functools.cache
def _depth(repository: Path, commit: str) -> int | None:
    """Count the commit and its ancestors, which orders records where the repository is absent."""
    try:
        if is_shallow(repository):
            return None
        return int(git(repository, "rev-list", "--count", commit, "--"))
    except GitError:
        return None
