"""Running plans under one release of torch."""

import sys
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from .._base.text import plain
from .._judge.status import Status
from .._records.environment import machine_environment
from .._records.record import Record
from .._records.store import save_record
from .._report.progress import run_with_progress
from .._runner.assemble import unmeasured_record
from .._runner.options import Options
from .._runner.plan import Plan
from .build import Recipe
from .commands import BuildError
from .index import PackageIndex, without_secrets
from .pythons import python_for


def say(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def run_release(
    release: Version, index: PackageIndex, plans: Sequence[Plan], options: Options, folder: Path
) -> Generator[Record, None, None]:
    """A record for each plan. A release that cannot be installed costs only its own."""

    def not_run(plan: Plan, status: Status, reason: str) -> Record:
        record = unmeasured_record(plan, machine_environment(), status, reason)
        save_record(record, folder)
        return record

    by_backend: dict[str, list[Plan]] = {}
    for plan in plans:
        if reason := why_no_release_applies(plan):
            yield not_run(plan, "skipped", reason)
        else:
            by_backend.setdefault(plan.backend, []).append(plan)
    for backend, group in by_backend.items():
        # CUDA that is only run if it is there is no reason to download another build.
        optional = backend in options.optional
        recipe = Recipe(release, index, "cpu" if optional and backend == "cuda" else backend)
        try:
            with python_for(recipe, say) as python:
                say(f"torch {release}: {python}")
                moved = [replace(plan, python=python) for plan in group]
                yield from run_with_progress(moved, replace(options, python=python), folder)
        except BuildError as error:
            reason = f"torch {release} could not be installed: {without_secrets(str(error))}"
            say(reason)
            for plan in group:
                yield not_run(plan, "skipped" if optional else "failed", reason)


def why_no_release_applies(plan: Plan) -> str | None:
    framework = plan.scenario.facts.framework
    return plan.unsupported or (None if framework == "torch" else f"it uses {framework}, not torch")
