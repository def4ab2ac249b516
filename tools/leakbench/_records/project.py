"""The commit of a user's project, and whether the code that ran really was that commit's.

A work tree's HEAD says nothing of what `import mylib` finds: that may be a copy that was
installed weeks ago. So the files that a worker imported are held against the commit.
"""

import filecmp
import functools
import hashlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from .._base.git import GitError, find_commit, git, repository_of
from .._base.modules import path_in_package

NO_COMMIT = "This record has no commit."  # how the note about other code begins
_NOT_THE_PROJECTS = ("scenario", "leakbench", "__main__", "__mp_main__")
_COMPILED_SOURCES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pxd", ".pyx", ".rs")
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
    blobs = _blobs(commit.repository, commit.hash)
    for path, file in _project_files(commit, scenario, modules):
        own = commit.repository / path
        if file.suffix == ".so":
            _check_compiled(commit, path, file)
        elif path in blobs and _has_content(file, blobs[path]):
            continue
        elif in_work_tree and own.is_file() and filecmp.cmp(file, own, shallow=False):
            is_edited |= path not in blobs and not _is_ignored(commit.repository, path)
        elif file.name != _WRITTEN_BY_THE_BUILD:
            place = "the work tree" if file == own else "an installed copy"
            raise OtherCodeError(
                f"{path} came from {place}, and is not as in commit {commit.hash[:8]}."
            )
    return replace(commit, is_edited=is_edited)


def _project_files(
    commit: ProjectCommit, scenario: Path, modules: Mapping[str, str]
) -> Iterator[tuple[str, Path]]:
    """Yield each file of the project that was not taken from its build, after its path in git."""
    root = commit.repository
    real_folder = functools.cache(os.path.realpath)
    by_package: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, file in modules.items():
        package = name.partition(".")[0]
        inner = path_in_package(name, file)
        if package not in _NOT_THE_PROJECTS and inner.startswith(package) and inner != file:
            by_package[real_folder(file.removesuffix(inner)), package].append(inner)
    for (place, package), files in by_package.items():
        folder = Path(place)
        if commit.built_into and folder.is_relative_to(commit.built_into):
            continue
        if folder == scenario.parent and folder != root:  # the scenario's own helpers
            continue
        if folder.is_relative_to(root) and not folder.name.endswith("-packages"):
            yield from ((str((folder / file).relative_to(root)), folder / file) for file in files)
        elif package not in sys.stdlib_module_names:
            yield from _installed_copy(commit, folder, package, files)


def _installed_copy(
    commit: ProjectCommit, folder: Path, package: str, imported: list[str]
) -> Iterator[tuple[str, Path]]:
    """Yield the files of an installed package, if the commit has most of what was imported.

    That share keeps a folder such as tests/torch/ from being taken for torch's source.
    """
    blobs = _blobs(commit.repository, commit.hash)
    sources = [file for file in imported if file.endswith(".py")]
    for prefix in _places_of_packages(commit.repository, commit.hash).get(package, ()):
        is_usual = prefix in ("", "src/")
        shared = sum(prefix + file in blobs for file in sources)
        if (is_usual and shared) or (len(sources) > 1 and 2 * shared > len(sources)):
            for path in blobs:
                inner = path.removeprefix(prefix)
                is_inside = path.startswith((f"{prefix}{package}/", f"{prefix}{package}.py"))
                if is_inside and (folder / inner).is_file():
                    yield path, folder / inner
            yield from ((prefix + file, folder / file) for file in imported if file.endswith(".so"))
            return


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


def _has_content(file: Path, blob: str) -> bool:
    """Return True if git would store this file under that hash, whatever its line endings."""
    algorithm = "sha1" if len(blob) == 40 else "sha256"
    content = file.read_bytes() if file.is_file() else b""
    return any(
        hashlib.new(algorithm, b"blob %d\0%b" % (len(data), data)).hexdigest() == blob
        for data in (content, content.replace(b"\r\n", b"\n"))
    )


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
        if git(repository, "rev-parse", "--is-shallow-repository") == "true":
            return None
        return int(git(repository, "rev-list", "--count", commit, "--"))
    except GitError:
        return None
