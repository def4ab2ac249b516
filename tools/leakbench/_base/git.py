"""Asking git about a repository, without changing it."""

import os
import subprocess
from pathlib import Path

from .errors import UsageError

# Git sets these for its hooks, where they would turn every question to the hook's repository.
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class GitError(UsageError):
    """Git is not installed, the folder is in no repository, or the command failed."""


def git(folder: Path, *arguments: str, given: str = "") -> str:
    """Run git in `folder` with `given` as its input, and return what it prints."""
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(folder), *arguments]
    environ = {name: value for name, value in os.environ.items() if name not in _OTHER_REPOSITORY}
    try:
        done = subprocess.run(command, env=environ, input=os.fsencode(given), capture_output=True)
    except (OSError, ValueError) as error:
        raise GitError(f"git cannot be run: {error}") from None
    if done.returncode:
        cause = os.fsdecode(done.stderr).strip().partition("\n")[0]
        raise GitError(f"git {arguments[0]} failed in {folder}: {cause}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def repository_of(path: Path) -> Path | None:
    """The top folder of the repository that holds this file or folder."""
    path = path.resolve()
    try:
        return Path(git(path if path.is_dir() else path.parent, "rev-parse", "--show-toplevel"))
    except GitError:
        return None


def find_commit(folder: Path, name: str = "HEAD") -> str | None:
    """The full hash of a branch, a tag, `HEAD~1` or a short hash, if the repository has it."""
    try:
        return git(folder, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except GitError:
        return None


def is_shallow(repository: Path) -> bool:
    """Return True for a clone that has only the newest part of its history."""
    return git(repository, "rev-parse", "--is-shallow-repository") == "true"
