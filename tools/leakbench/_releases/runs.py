"""Running plans on one version of the code: a release of torch or of a package, or a commit."""

import contextlib
import functools
import os
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from .._base.errors import UsageError
from .._base.files import check_writable
from .._base.text import say
from .._base.versions import Pin
from .._envs.builder import DEFAULT_INDEX, BuildError
from .._judge.scenario import Status
from .._records.environment import machine_environment
from .._records.privacy import scrub_records
from .._records.project import ProjectCommit
from .._records.record import Record
from .._records.store import new_run_folder, save_record
from .._runner.assemble import unmeasured_record
from .._runner.plan import Build, Options, Plan
from .._runner.run import Workers, make_plans, open_workers, run_and_save
from .._scenario.catalogue import Scenario
from .._scenario.expected import released
from .commit_builds import built
from .commits import GitCommit
from .torch_builds import TorchRecipe, python_for
from .versions import LATEST, Release, resolve

CodeVersion = Release | GitCommit
Records = Generator[Record, None, None]


class VersionRunner(contextlib.ExitStack):
    """Runs the same plans on any version, and saves each record as soon as it is whole.

    A version that cannot be installed costs only its own records. Leaving the context stops
    every worker.
    """

    def __init__(self, plans: Sequence[Plan], options: Options, folder: Path) -> None:
        super().__init__()
        self.plans = plans
        self.folder = folder
        self._options = options
        self._workers: Workers | None = None  # all commits share them, and so one import of torch
        self._builds: dict[GitCommit, Future[tuple[contextlib.ExitStack, list[Plan]]]] = {}

    def run(self, version: CodeVersion | None, then: CodeVersion | None = None) -> Records:
        """Run on a version, or on what is installed. `then` may be built meanwhile."""
        if isinstance(version, GitCommit):
            records = self._run_commit(version, then)
        elif version and version.package == "torch":
            records = self._run_torch(version)
        else:
            plans = [_with_release(plan, version) if version else plan for plan in self.plans]
            records = run_and_save(plans, self._options, self.folder)
        return self.enter_context(contextlib.closing(records))

    def run_each(self, versions: Sequence[CodeVersion]) -> Iterator[Records]:
        """Yield a run for each version in turn or, with none, one on what is installed."""
        if not versions:
            yield self.run(None)
        for number, (version, then) in enumerate(zip_longest(versions, versions[1:]), 1):
            if then or number > 1:
                say(f"{version}: {number} of {len(versions)}")
            yield self.run(version, then)

    def _run_commit(self, commit: GitCommit, then: CodeVersion | None) -> Records:
        if commit not in self._builds:
            self._start_build(commit)
        holding, plans = self._builds.pop(commit).result()
        with holding:
            if isinstance(then, GitCommit):
                self._start_build(then)
            self._workers = self._workers or self.enter_context(open_workers(plans, self._options))
            yield from run_and_save(plans, self._options, self.folder, workers=self._workers)

    def _start_build(self, commit: GitCommit) -> None:
        """Build in a daemon thread, so that Ctrl-C need not wait for a compiler."""
        future = self._builds[commit] = Future()

        def build() -> None:
            holding = contextlib.ExitStack()
            try:
                future.set_result((holding, self._on_commit(commit, holding)))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=build, daemon=True).start()

    def _on_commit(self, commit: GitCommit, holding: contextlib.ExitStack) -> list[Plan]:
        """Return the plans with the commit's build, or with why there is none."""
        near = Path(os.path.commonpath([plan.scenario.path.parent for plan in self.plans]))

        @functools.cache
        def build_for(python: str) -> Build | BuildError:
            try:
                return holding.enter_context(built(commit, near, python, self._options.index))
            except BuildError as error:
                return error

        def on_commit(plan: Plan) -> Plan:
            build = build_for(plan.python)
            project = ProjectCommit(commit.repository, commit.hash)
            if isinstance(build, BuildError):
                reason = f"{commit} could not be built: {build}"
                return replace(plan, project=project, not_run=("failed", reason))
            project = replace(project, built_into=Path(build.folders[0]))
            return replace(plan, project=project, build=build)

        return list(map(on_commit, self.plans))

    def _run_torch(self, release: Release) -> Records:
        wheel = f"{release.wheel.name} ({release.digest})" if release.wheel else ""
        by_backend: dict[str, list[Plan]] = {}
        for plan in self.plans:
            if reason := why_no_release_applies(plan, release.package):
                yield self._not_run(plan, "skipped", reason)
            else:
                by_backend.setdefault(plan.backend, []).append(replace(plan, torch_wheel=wheel))
        for backend, group in by_backend.items():
            # CUDA that is only run if it is there is no reason to download another build.
            optional = backend in self._options.optional
            build = "cpu" if optional and backend == "cuda" else backend
            try:
                with python_for(TorchRecipe(release, self._options.index, build), say) as python:
                    say(f"{release}: {python}")
                    moved = [replace(plan, python=python) for plan in group]
                    # The index is torch's. What a scenario pins comes from the usual one.
                    options = replace(self._options, python=python, index=DEFAULT_INDEX)
                    yield from run_and_save(moved, options, self.folder)
            except BuildError as error:
                say(reason := f"{release} could not be installed: {error}")
                for plan in group:
                    yield self._not_run(plan, "skipped" if optional else "failed", reason)

    def _not_run(self, plan: Plan, status: Status, reason: str) -> Record:
        (record,) = scrub_records([unmeasured_record(plan, machine_environment(), status, reason)])
        save_record(record, self.folder)
        return record


def run_versions(
    scenarios: Sequence[Scenario], options: Options, versions: Sequence[CodeVersion]
) -> list[list[Record]]:
    """Run scenarios into a new folder, and return the records of each version."""
    plans = make_plans(scenarios, options)
    folder = new_run_folder()
    check_writable(folder)
    with VersionRunner(plans, options, folder) as runner:
        runs = [list(run) for run in runner.run_each(versions)]
    say(f"Records: {folder}")
    return runs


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


def why_no_release_applies(plan: Plan, package: str) -> str | None:
    framework = plan.scenario.facts.framework
    is_foreign = package == "torch" != framework
    return plan.unsupported or (f"it uses {framework}, not torch" if is_foreign else None)
