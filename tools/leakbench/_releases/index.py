"""Where torch comes from, and which releases are there."""

import contextlib
import importlib.util
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.version import InvalidVersion, Version

from .._base.errors import UsageError
from .._base.wheels import listed_versions
from .commands import BuildError, run_command
from .versions import LATEST, newest, parse_release

_URL = re.compile(r"(https?://[^/\s]+|file://)(/.*)?", re.IGNORECASE)


@dataclass(frozen=True)
class PackageIndex:
    """A package index, a folder of wheels, or with neither, whatever pip is set up to use."""

    url: str = ""
    folder: str = ""

    @property
    def chosen(self) -> bool:
        return bool(self.url or self.folder)

    @property
    def label(self) -> str:
        """Safe to store and to show: an index's URL may carry a password or a token."""
        return self.folder or without_secrets(self.url) or "pip's default index"

    @property
    def pip_arguments(self) -> list[str]:
        return ["--no-index", "--find-links", Path(self.folder).as_uri()] if self.folder else []

    @property
    def pip_environ(self) -> dict[str, str]:
        """pip takes the best match from all of its sources, so a chosen one must be alone."""
        environ = dict(os.environ)
        if self.chosen:  # an empty value would count as unset, and let pip.conf's through
            environ |= {"PIP_EXTRA_INDEX_URL": " ", "PIP_FIND_LINKS": " "}
        if self.url:  # not as an argument, where other users could read a password
            environ |= {"PIP_INDEX_URL": self.url, "PIP_NO_INDEX": "0"}
        return environ

    @cached_property
    def releases(self) -> list[Version]:
        """Those with a wheel for this Python and machine, each once whatever its builds."""
        query = ["index", "versions", "torch", "--pre", "--only-binary=:all:", *self.pip_arguments]
        try:
            output = _run_pip(query, self.pip_environ | {"PIP_QUIET": "0"})
        except BuildError as error:
            raise UsageError(f"cannot list torch's releases on {self.label}: {error}") from None
        found = set()
        for text in listed_versions(output):
            with contextlib.suppress(InvalidVersion):
                found.add(Version(Version(text).public))
        if not found:
            raise UsageError(f"pip lists no release of torch on {self.label}")
        return sorted(found)

    def resolve(self, text: str) -> Version:
        return newest(self.releases) if text == LATEST else parse_release(text)


def parse_index(text: str | None) -> PackageIndex:
    if text is None:
        return PackageIndex()
    if _URL.fullmatch(text):
        return PackageIndex(url=text.rstrip("/"))
    folder = Path(os.path.expanduser(text))  # noqa: PTH111 - Path's own raises on an unknown user
    if text and folder.is_dir():
        return PackageIndex(folder=str(folder.resolve()))
    raise UsageError(
        f"--index-url needs a URL or a folder of wheels, not {without_secrets(text)!r}"
    )


def without_secrets(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@|\?\S*", "", text)


def pip_command(python: str | Path) -> list[str]:
    """Isolated, or pip would count what is on PYTHONPATH as installed."""
    return [
        str(python),
        "-I",
        "-m",
        "pip",
        "--no-input",
        "--disable-pip-version-check",
        "--no-color",
    ]


def _run_pip(arguments: Sequence[str], environ: dict[str, str]) -> str:
    pip = importlib.util.find_spec("pip")
    if pip and Path(pip.origin or "").is_relative_to(sys.prefix):
        return run_command([*pip_command(sys.executable), *arguments], environ)
    with tempfile.TemporaryDirectory(prefix="leakbench-") as folder:  # uv's venvs have no pip
        run_command([sys.executable, "-I", "-m", "venv", folder])
        return run_command([*pip_command(Path(folder, "bin", "python")), *arguments], environ)
