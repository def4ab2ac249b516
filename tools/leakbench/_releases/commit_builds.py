"""Building a commit into leakbench's cache, beside the user's torch.

The user's repository is only read. A commit is checked out in a scratch repository that borrows
its objects, so the work tree, the index, the branches and the list of worktrees never change.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import re
import shutil
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import build
from packaging.requirements import InvalidRequirement, Requirement

from .._base.children import with_python_path
from .._base.git import GitError, git
from .._base.text import say
from .._base.versions import normal_name
from .._envs.builder import Builder, BuildError, PackageIndex, installed_versions
from .._envs.cache import CachedEnvironment, Installed, cache_folder, held, required_packages
from .._runner.plan import Build
from .commits import GitCommit

_versions_of = functools.cache(installed_versions)


@dataclass(frozen=True)
class CommitRecipe:
    commit: GitCommit
    project: str | None  # its folder in the repository; None if the commit has no package to build
    submodules: Sequence[str]  # those that the user has fetched, and so the build has
    python: str
    dependency_index: PackageIndex

    @property
    def what(self) -> str:
        return str(self.commit)

    @property
    def index(self) -> PackageIndex:
        return PackageIndex(folder=str(self.commit.repository))

    @property
    def environment(self) -> CachedEnvironment:
        has = _versions_of(self.python, "torch")
        # An extension works only with the torch that it was compiled against.
        inputs = f"{self.project} {self.submodules} {has.get('torch')}"
        digest = hashlib.sha256(os.fsencode(inputs)).hexdigest()[:8]
        name = re.sub("[^a-z0-9]+", "-", self.commit.repository.name.lower()).strip("-")[:60]
        version = f"0+g{self.commit.hash[:16]}"
        python = has.get("python", "3.")
        return CachedEnvironment(cache_folder() / f"{name or 'git'}-{version}-py{python}-{digest}")

    @property
    def code(self) -> Path:
        """The folder that goes on a worker's path."""
        if self.project is None:
            return self.environment.folder / "source"
        python = _versions_of(self.python, "torch").get("python")
        return self.environment.folder / "lib" / f"python{python}" / "site-packages"

    def is_whole(self) -> bool:
        return self.environment.read_stamp() is not None and self.code.is_dir()

    def install(self, builder: Builder) -> dict[str, str]:
        builder.create(self.python, with_pip=False)
        source = builder.folder / "source"
        try:
            _check_out(self.commit.repository, self.commit.hash, source)
        except GitError as error:
            raise BuildError(str(error)) from None
        if self.project is not None:
            wheel = self._build_wheel(builder, source / self.project, builder.folder / "tmp")
            builder.install("--no-compile", "--no-deps", "--no-index", wheel)
            shutil.rmtree(source)
        return {"commit": self.commit.hash}

    def _build_wheel(self, builder: Builder, project: Path, output: Path) -> str:
        """Build under the user's interpreter. pip's isolation would download another torch."""
        tools: list[Path] = []  # the folders of what the build needs and the interpreter lacks

        def run(
            command: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            variables = with_python_path({**os.environ, **builder.variables}, [*map(str, tools)])
            programs = [Path(self.python).parent, *(folder.parents[2] / "bin" for folder in tools)]
            variables["PATH"] = os.pathsep.join([*map(str, programs), *os.get_exec_path()])
            builder.run(*command, cwd=cwd, **variables | dict(extra_environ or {}))

        with contextlib.ExitStack() as stack, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an old commit's deprecations are no news

            def provide(requirements: Collection[str]) -> None:
                found = stack.enter_context(self.dependencies(requirements))
                tools.extend([Path(found.folder)] if found.folder else [])

            try:
                backend = build.ProjectBuilder(project, self.python, run)  # type: ignore[arg-type]
                provide(backend.build_system_requires)
                provide(backend.get_requires_for_build("wheel"))
                return backend.build("wheel", output)
            except build.BuildBackendException as error:  # which wraps whatever `run` raises
                is_ours = isinstance(error.exception, BuildError)
                raise BuildError(str(error.exception if is_ours else error)) from None
            except build.BuildException as error:
                raise BuildError(str(error)) from None

    def dependencies(self, texts: Collection[str]) -> contextlib.AbstractContextManager[Installed]:
        """Hold a folder with those of the requirements that the interpreter does not meet."""
        try:
            requirements = [Requirement(text) for text in sorted(texts)]
        except InvalidRequirement as error:
            raise BuildError(str(error).partition("\n")[0]) from None
        has = _versions_of(self.python, *(requirement.name for requirement in requirements))
        conditions = {"python_version": has.get("python", "").rstrip("t"), "extra": ""}
        unmet: dict[str, list[str]] = {}
        for requirement in requirements:
            version = has.get(requirement.name)
            if requirement.marker and not requirement.marker.evaluate(conditions):
                continue
            if version is None or not requirement.specifier.contains(version, prereleases=True):
                unmet.setdefault(normal_name(requirement.name), []).append(str(requirement))
        return required_packages(unmet, self.python, self.dependency_index, say)


@contextlib.contextmanager
def built(commit: GitCommit, near: Path, python: str, index: PackageIndex) -> Iterator[Build]:
    """Hold a commit's build and its dependencies, so that neither is removed. Raises BuildError."""
    try:
        _fetch_if_partial(commit.repository, commit.hash)
        submodules = list(_fetched_submodules(commit.repository, commit.hash))
    except GitError as error:
        raise BuildError(str(error)) from None
    recipe = CommitRecipe(commit, _project_folder(commit, near), submodules, python, index)
    with held(recipe, say):
        distributions = importlib.metadata.distributions(path=[str(recipe.code)])
        requirements = {text for found in distributions for text in found.requires or ()}
        folders = [recipe.code, recipe.code / "src"] if recipe.project is None else [recipe.code]
        with recipe.dependencies(requirements) as dependencies:
            yield Build([str(folder.resolve()) for folder in folders], dependencies)


def _project_folder(commit: GitCommit, near: Path) -> str | None:
    """Return the nearest folder, from `near` upwards, that this commit could build a wheel from."""
    is_inside = near.is_relative_to(commit.repository)
    start = PurePosixPath(near.relative_to(commit.repository) if is_inside else "")
    for folder in (start, *start.parents):
        if _read(commit, folder / "setup.py") is not None:
            return str(folder)
        # A pyproject.toml may hold no more than a linter's settings.
        settings = _read(commit, folder / "pyproject.toml") or ""
        if re.search(r"^\W*\[(project|build-system)\]", settings, re.MULTILINE):
            return str(folder)
    return None


def _read(commit: GitCommit, path: PurePosixPath) -> str | None:
    try:
        return git(commit.repository, "cat-file", "blob", f"{commit.hash}:{path}")
    except GitError:
        return None


def _check_out(repository: Path, commit: str, target: Path) -> None:
    """Check a commit out with the repository's tags, from which many builds take their version."""
    store = repository / git(repository, "rev-parse", "--git-common-dir")
    hashes = git(repository, "rev-parse", "--show-object-format")
    target.mkdir(exist_ok=True)
    git(target, "init", "--quiet", "--template=", f"--object-format={hashes}")
    scratch = target / ".git"
    (scratch / "objects/info/alternates").write_bytes(os.fsencode(store / "objects"))
    tags = git(repository, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (scratch / "packed-refs").write_bytes(os.fsencode(f"{tags}\n" if tags else ""))
    if (store / "shallow").exists():
        shutil.copy(store / "shallow", scratch)
    git(target, "-c", f"core.hooksPath={os.devnull}", "checkout", "--quiet", "--detach", commit)
    # git leaves out a file whose contents it lacks, and still exits with 0.
    if missing := git(target, "ls-files", "--deleted").partition("\n")[0]:
        raise GitError(f"this clone lacks the contents of {missing}")
    for path, own_commit in _fetched_submodules(repository, commit).items():
        _check_out(repository / path, own_commit, target / path)


def _fetched_submodules(repository: Path, commit: str) -> dict[str, str]:
    """Return each submodule's commit by its path. One that the user lacks is left empty."""
    entries = git(repository, "ls-tree", "-r", "-z", commit).split("\0")
    links = (entry.partition("\t") for entry in entries if entry.startswith("160000"))
    return {
        path: about.split()[2] for about, _, path in links if (repository / path / ".git").exists()
    }


def _fetch_if_partial(repository: Path, commit: str) -> None:
    """Have a partial clone fetch the commit's files, which the scratch repository cannot do."""
    settings = git(repository, "config", "--list", "--name-only").splitlines()
    if any(name.endswith((".promisor", ".partialclone")) for name in settings):
        nothing = git(repository, "hash-object", "-t", "tree", os.devnull)
        git(repository, "diff-tree", "-r", "--shortstat", nothing, commit)
