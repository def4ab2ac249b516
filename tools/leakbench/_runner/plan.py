"""A plan for each record: its options, interpreter and packages, and the meters that decide it."""

import contextlib
import functools
import importlib.util
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._base.errors import UsageError
from .._base.text import say
from .._base.versions import Pin, pins_text
from .._envs.builder import DEFAULT_INDEX, BuildError, PackageIndex
from .._envs.cache import Installed, pinned_packages
from .._judge.scenario import Status
from .._records.project import ProjectCommit
from .._scenario.catalogue import CHECKOUT, Scenario
from .._scenario.expected import Pins, pins_of
from .._scenario.facts import Settings


@dataclass(frozen=True)
class Options:
    backends: Sequence[str] = ("cpu",)
    optional: Sequence[str] = ()  # backends whose absence is a skip, not a failure
    python: str | None = None
    index: PackageIndex = DEFAULT_INDEX  # for pinned packages
    size: str = "small"
    steps: int | None = None
    seed: int = 0
    settings: Mapping[str, str] = field(default_factory=dict)
    repeat: int = 1
    resident: bool = True  # also start a fresh interpreter where only resident figures need one
    holders: bool = True
    lines: bool = False
    tensorboard: str = ""  # a folder
    count: Sequence[str] = ()  # classes whose instances are logged there
    fork: bool = True  # False starts the heap passes in fresh interpreters too
    jobs: int | None = None
    timeout: float | None = None
    memory_cap: int | None = None


# What needs an environment of its own, and the module that shows this one will do.
_SEPARATE = {"xla": "torch_xla", "jittor": "jittor"}


def check_python(name: str) -> str:
    """An interpreter from a path, a command or an environment's folder."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises for an unknown user)
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    if found is None:
        raise UsageError(f"--python {name}: no such interpreter")
    return str(Path(found).absolute())  # not resolved: a link is what makes it a venv's


def find_python(backend: str, framework: str) -> str:
    """This interpreter if it will do, else the one that `make xla` or `make jittor` built."""
    extra = framework if framework in _SEPARATE else backend
    if extra in _SEPARATE and importlib.util.find_spec(_SEPARATE[extra]) is None:
        for root in filter(None, (CHECKOUT, Path.cwd())):
            python = root / f".venv-{extra}" / "bin" / "python"
            if python.exists():
                return str(python)
    return sys.executable


def how_to_install(backend: str, framework: str) -> str:
    extra = framework if framework in _SEPARATE else backend
    return f"; run `make {extra}` in a checkout, or give --python" if extra in _SEPARATE else ""


def framework_on(scenario: Scenario, backend: str) -> str:
    """Where the scenario does not run, torch describes the backend for its skipped record."""
    return scenario.facts.framework if backend in scenario.facts.backends else "torch"


@dataclass(frozen=True)
class Build:
    """Where a commit of the user's project was installed. Empty unless --commits chose one."""

    folders: Sequence[str] = ()
    dependencies: Installed = field(default_factory=lambda: Installed({}))  # beyond the user's own


@dataclass(frozen=True)
class Plan:
    scenario: Scenario
    backend: str
    python: str
    settings: Settings
    release: Pin | None = None  # from --package
    torch_wheel: str = ""  # the name of the one that --torch gave
    project: ProjectCommit | None = None  # of a user's file
    build: Build = field(default_factory=Build)
    # `with_packages` sets one of these: by variant, or why the packages are missing.
    installed: Mapping[str, Installed] = field(default_factory=dict)
    not_run: tuple[Status, str] | None = None

    @property
    def pins(self) -> Pins:
        return pins_of(self.scenario, self.release)

    @property
    def framework(self) -> str:
        return framework_on(self.scenario, self.backend)

    @property
    def on_resident(self) -> bool:
        """Whether resident memory decides, as the heap cannot show the pattern."""
        facts = self.scenario.facts
        return facts.resident or facts.kind in ("retention", "duplication")

    @property
    def in_one_process(self) -> bool:
        return "ranks" not in self.settings["values"]

    @property
    def is_plain_torch(self) -> bool:
        """torch on the CPU, the one case in which a worker may be forked from a warm process."""
        return self.backend == "cpu" and self.framework == "torch"

    @property
    def on_exact_heap(self) -> bool:
        """Whether tuned heap passes decide. Otherwise one fresh pass reads every meter."""
        return self.is_plain_torch and self.in_one_process and not self.on_resident

    @property
    def has_exact_ranks(self) -> bool:
        """Whether each rank's peak is read on its own heap, in a tuned pass."""
        return self.is_plain_torch and not self.in_one_process and not self.on_resident

    @property
    def unsupported(self) -> str | None:
        """Why the scenario does not run on this backend."""
        facts = self.scenario.facts
        if self.backend in facts.backends:
            return None
        return facts.unsupported.get(self.backend, f"it is written for {', '.join(facts.backends)}")


@contextlib.contextmanager
def with_packages(plans: Sequence[Plan], index: PackageIndex) -> Iterator[list[Plan]]:
    """The plans, each with its packages or with why it cannot run."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def find(pins: tuple[Pin, ...], python: str, installs: bool) -> Installed | str | None:
            try:
                packages = pinned_packages(pins, python, index, say if installs else None)
                return stack.enter_context(packages)
            except BuildError as error:
                return f"{pins_text(pins)} could not be installed: {error}"

        def completed(plan: Plan) -> Plan:
            installed, scenario = {}, plan.scenario
            for variant, pins in {} if plan.unsupported or plan.not_run else plan.pins.items():
                found = find(pins, plan.python, scenario.is_asked_for)
                if found is None:
                    name = shlex.quote(scenario.name if scenario.built_in else scenario.path.name)
                    reason = f"it needs {pins_text(pins)}, which `leakbench run {name}` installs"
                    return replace(plan, not_run=("skipped", reason))
                if isinstance(found, str):
                    return replace(plan, not_run=("failed", found))
                installed[variant] = found
            return replace(plan, installed=installed)

        yield list(map(completed, plans))
