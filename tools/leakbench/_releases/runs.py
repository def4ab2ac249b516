"""Running plans under one release: of torch, in an interpreter that has it, or of a package."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from .._base.errors import UsageError
from .._base.text import say
from .._base.versions import THIS_PYTHON, Pin
from .._envs.builder import DEFAULT_INDEX, Builder, BuildError, PackageIndex, installed_versions
from .._envs.cache import CachedEnvironment, Say, cache_folder, held
from .._judge.scenario import Status
from .._records.environment import machine_environment
from .._records.record import Record
from .._records.store import save_record
from .._runner.assemble import unmeasured_record
from .._runner.plan import Options, Plan, find_python
from .._runner.run import run_and_save
from .._scenario.expected import released
from .versions import LATEST, Release, resolve

# The worker needs psutil and most scenarios numpy, and an index of torch's need have neither.
COMPANIONS = ("numpy", "psutil")
# Compiling all of torch to bytecode is slow, and a worker loads only this much of it.
_FIRST_IMPORT = """
import contextlib, torch
with contextlib.suppress(ImportError):
    import torch._dynamo
print("\\n" + torch.__version__)
"""


@dataclass(frozen=True)
class TorchRecipe:
    release: Version
    index: PackageIndex
    backend: str = "cpu"

    @property
    def what(self) -> str:
        return f"torch {self.release}"

    @property
    def with_xla(self) -> bool:
        return self.backend == "xla"

    @property
    def environment(self) -> CachedEnvironment:
        parts = [f"torch-{self.release}", f"py{THIS_PYTHON}"]
        if self.with_xla:
            parts.append("xla")
        if self.index.chosen:
            parts.append(hashlib.sha256(os.fsencode(self.index.label)).hexdigest()[:8])
        return CachedEnvironment(cache_folder() / "-".join(parts))

    def is_whole(self) -> bool:
        """A stamp is not enough: the base Python may have gone, or torch been replaced by hand."""
        return self.environment.read_stamp() is not None and self.is_met_by(
            _torch_of(str(self.environment.python), isolated=True)
        )

    def is_met_by(self, version: str) -> bool:
        return Pin("torch", str(self.release)).is_met_by(version)

    def install(self, builder: Builder) -> dict[str, str]:
        index, release, flags = self.index, self.release, ("--no-compile", "--prefer-binary")
        companions = *flags, *(["--find-links", index.folder] if index.folder else [])
        builder.create()
        if index.url:  # the pip in older Pythons rejects some of the names on torch's own indexes
            builder.install(*flags, "--upgrade", "pip")
        if self.with_xla:  # first, as most releases have none and torch is a long download
            builder.install(*companions, f"torch_xla=={release.major}.{release.minor}.*")
        builder.install(*flags, "--only-binary=torch", f"torch=={release}", index=index)
        builder.install(*companions, *COMPANIONS)
        torch = builder.run(builder.python, "-I", "-c", _FIRST_IMPORT).split()[-1]
        if not self.is_met_by(torch):
            raise BuildError(f"its wheel holds torch {torch}")
        return {"torch": torch}


@contextlib.contextmanager
def python_for(recipe: TorchRecipe, say: Say) -> Iterator[str]:
    """The interpreter, which cannot be removed meanwhile. Raises BuildError."""
    if python := _existing_python(recipe):
        yield python
        return
    with held(recipe, say):
        python = str(recipe.environment.python)
        if not recipe.is_met_by(found := _torch_of(python)):
            raise BuildError(f"torch {found} on PYTHONPATH hides it")
        yield python


def _existing_python(recipe: TorchRecipe) -> str | None:
    """Nobody knows which index these came from, so they serve only where none is chosen."""
    if recipe.index.chosen:
        return None
    for python in dict.fromkeys((sys.executable, find_python("xla", "torch"))):
        has = installed_versions(python, "torch", "torch_xla")
        if not recipe.is_met_by(has.get("torch", "")):
            continue
        if recipe.backend == "cuda" and has["torch"].endswith("+cpu"):
            continue
        if not recipe.with_xla or "torch_xla" in has:
            return python
    return None


def _torch_of(python: str, *, isolated: bool = False) -> str:
    return installed_versions(python, "torch", isolated=isolated).get("torch", "")


def run_release(
    release: Release, index: PackageIndex, plans: Sequence[Plan], options: Options, folder: Path
) -> Generator[Record, None, None]:
    """A record for each plan. A release that cannot be installed costs only its own."""
    if release.package == "torch":
        return _run_torch(release, index, plans, options, folder)
    moved = [_with_release(plan, release) for plan in plans]
    return run_and_save(moved, replace(options, index=index), folder)


def runs_on(
    releases: Sequence[Release],
    index: PackageIndex,
    plans: Sequence[Plan],
    options: Options,
    folder: Path,
) -> list[Generator[Record, None, None]]:
    """One for each release or, with none, one on what is installed."""
    runs = [run_release(release, index, plans, options, folder) for release in releases]
    return runs or [run_and_save(plans, options, folder)]


def on_newest(plan: Plan) -> Plan:
    """With its package's newest release in the leaking one's place."""
    pin = released(plan.scenario.facts, "leaky")
    if not (pin and plan.scenario.is_asked_for):
        raise UsageError(
            f"--newest is for released leaks, by name or by their tag: not {plan.scenario.name}"
        )
    try:
        return _with_release(plan, resolve(pin.name, LATEST, DEFAULT_INDEX, plan.python))
    except UsageError as error:  # which must not cost the others their run
        return replace(plan, not_run=("failed", str(error)))


def _with_release(plan: Plan, release: Release) -> Plan:
    """That release has been asked for, and what a scenario itself pins may not have been."""
    scenario = replace(plan.scenario, is_asked_for=plan.scenario.is_asked_for or not plan.pins)
    return replace(plan, scenario=scenario, release=Pin(release.package, str(release.version)))


def _run_torch(
    release: Release, index: PackageIndex, plans: Sequence[Plan], options: Options, folder: Path
) -> Generator[Record, None, None]:
    def not_run(plan: Plan, status: Status, reason: str) -> Record:
        record = unmeasured_record(plan, machine_environment(), status, reason)
        save_record(record, folder)
        return record

    by_backend: dict[str, list[Plan]] = {}
    for plan in plans:
        if reason := why_no_release_applies(plan, release.package):
            yield not_run(plan, "skipped", reason)
        else:
            by_backend.setdefault(plan.backend, []).append(plan)
    for backend, group in by_backend.items():
        # CUDA that is only run if it is there is no reason to download another build.
        optional = backend in options.optional
        build = "cpu" if optional and backend == "cuda" else backend
        try:
            with python_for(TorchRecipe(release.version, index, build), say) as python:
                say(f"{release}: {python}")
                moved = [replace(plan, python=python) for plan in group]
                done = run_and_save(moved, replace(options, python=python), folder)
                with contextlib.closing(done):
                    yield from done
        except BuildError as error:
            say(reason := f"{release} could not be installed: {error}")
            for plan in group:
                yield not_run(plan, "skipped" if optional else "failed", reason)


def why_no_release_applies(plan: Plan, package: str) -> str | None:
    framework = plan.scenario.facts.framework
    is_foreign = package == "torch" != framework
    return plan.unsupported or (f"it uses {framework}, not torch" if is_foreign else None)
