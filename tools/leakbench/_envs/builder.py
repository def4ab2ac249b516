"""The one place that runs venv and pip, for the cache and for `make`."""

import contextlib
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._base.children import describe_exit, run_guarded
from .._base.errors import UsageError
from .._base.versions import THIS_PYTHON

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
    def pip_variables(self) -> dict[str, str]:
        """pip takes the best match from all of its sources, so a chosen one must be alone."""
        variables: dict[str, str] = {}
        if self.chosen:  # an empty value would count as unset, and let pip.conf's through
            variables |= {"PIP_EXTRA_INDEX_URL": " ", "PIP_FIND_LINKS": " "}
        if self.url:  # not as an argument, where other users could read a password
            variables |= {"PIP_INDEX_URL": self.url, "PIP_NO_INDEX": "0"}
        return variables


DEFAULT_INDEX = PackageIndex()


def parse_index(text: str | None) -> PackageIndex:
    if text is None:
        return DEFAULT_INDEX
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


# Workers do not search the working folder, so neither does this.
_ASK_VERSIONS = """
import importlib.metadata, json, sys
sys.path[:] = filter(None, sys.path)
found = {"python": "{}.{}".format(*sys.version_info) + ("t" if "t" in sys.abiflags else "")}
for name in sys.argv[1:]:
    for distribution in importlib.metadata.distributions(name=name):
        found.setdefault(name, distribution.version)
print("\\n" + json.dumps(found))
"""
# Isolated, or pip would count what is on PYTHONPATH as installed.
_PIP = ("-I", "-m", "pip", "--no-input", "--disable-pip-version-check", "--no-color")


class BuildError(Exception):
    """An environment could not be had. The message is one line that names the cause."""


@dataclass(frozen=True)
class Builder:
    """Of one venv. Its commands never outlive us, and the `locks` last until they have stopped."""

    folder: Path
    locks: Sequence[int] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    shows_output: bool = False

    @property
    def python(self) -> str:
        return str(self.folder / "bin" / "python")

    @property
    def has_pip(self) -> bool:
        return (self.folder / "bin" / "pip").exists()

    def create(self, base: str = sys.executable, *, with_pip: bool = True) -> None:
        self.run(base, "-I", "-m", "venv", *([] if with_pip else ["--without-pip"]), self.folder)

    def install(self, *arguments: str, index: PackageIndex = DEFAULT_INDEX) -> None:
        install = "install", *index.pip_arguments, *arguments
        if self.has_pip:
            self.run(self.python, *_PIP, *install, **index.pip_variables)
            return
        with _python_with_pip() as python:
            self.run(python, *_PIP, "--python", self.python, *install, **index.pip_variables)

    def run(self, *command: str | Path, cwd: str | None = None, **variables: str) -> str:
        """What the command printed, unless that is shown."""
        environ = {**os.environ, "PIP_USER": "0", **self.variables, **variables}
        if self.shows_output:
            subprocess.run(command, env=environ, cwd=cwd, check=True)
            return ""
        code, output = run_guarded(list(map(str, command)), environ, self.locks, cwd)
        if code:
            raise BuildError(_cause(output) or f"the installer {describe_exit(code)}")
        return output


@contextlib.contextmanager
def _python_with_pip() -> Iterator[str]:
    pip = importlib.util.find_spec("pip")
    if pip and Path(pip.origin or "").is_relative_to(sys.prefix):
        yield sys.executable
        return
    with tempfile.TemporaryDirectory(prefix="leakbench-") as folder:  # uv's venvs have no pip
        builder = Builder(Path(folder))
        builder.create()
        yield builder.python


def offered_versions(package: str, index: PackageIndex = DEFAULT_INDEX, *flags: str) -> list[str]:
    """Those with a wheel for this machine and Python, newest first. The `flags` are pip's."""
    query = "index", "versions", package, "--only-binary=:all:", *flags, *index.pip_arguments
    with _python_with_pip() as python:
        output = Builder(Path()).run(python, *_PIP, *query, **index.pip_variables, PIP_QUIET="0")
    lines = re.findall(r"^Available versions: (.*)", output, re.MULTILINE)
    return [version.strip() for line in lines for version in line.split(",")]


def offered_torch(python: str = THIS_PYTHON) -> list[str]:
    """The releases for that version of Python. Empty if pip cannot tell."""
    with contextlib.suppress(BuildError):
        flags = f"--python-version={python}", "--retries=1"
        return [
            version.partition("+")[0]
            for version in offered_versions("torch", DEFAULT_INDEX, *flags)
        ]
    return []


def installed_versions(python: str, *packages: str, isolated: bool = False) -> dict[str, str]:
    """Of those that the interpreter has, and its own under `python`. Empty if it does not start."""
    command = [python, *(["-I"] if isolated else []), "-c", _ASK_VERSIONS, *packages]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        return dict(json.loads(done.stdout.strip().rpartition(b"\n")[2]))
    except (OSError, ValueError, subprocess.CalledProcessError):
        return {}


def _cause(output: str) -> str:
    """pip's first error, or else the last line, which is where a traceback has its own."""
    lines = [line.strip() for line in without_secrets(output).splitlines() if line.strip()]
    errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
    missing = [line for line in errors if line.startswith("No matching distribution")]
    # An index that cannot be reached looks to pip like one that is empty.
    if missing and any("Retrying (" in line for line in lines):
        return "the package index cannot be reached"
    conflicts = [line for line in lines if "(constraint)" in line or " depends on " in line]
    return "; ".join((missing or errors or lines[-1:])[:1] + conflicts[:1])[:400]
