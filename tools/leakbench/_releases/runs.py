"""Running plans under one release, of torch or of another package."""

import contextlib
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path

from .._base.errors import UsageError
from .._base.pins import Pin
from .._base.text import say
from .._envs.builder import BuildError
from .._envs.index import DEFAULT_INDEX, PackageIndex
from .._judge.status import Status
from .._records.environment import machine_environment
from .._records.record import Record
from .._records.store import save_record
from .._runner.assemble import unmeasured_record
from .._runner.options import Options
from .._runner.plan import Plan
from .._runner.progress import run_and_save
from .._scenario.pins import released
from .torch_environments import TorchRecipe, python_for
from .versions import LATEST, Release, resolve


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
