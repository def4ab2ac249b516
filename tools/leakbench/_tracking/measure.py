"""Measuring scenarios into a folder of records, which asv and the nights then only read.

In an environment that asv has built, the commit that it installed does the measuring:

    python -m leakbench._tracking.measure NAME BACKEND REQUEST

The caller may be a later commit, so these arguments stay as they are, and the request only gains
fields. A commit ignores those that it does not know, and measures at least NAME on BACKEND.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from .._base.children import run_child, when_parent_ends
from .._base.errors import UsageError
from .._base.text import plain
from .._records.record import Record, is_measured
from .._records.store import file_prefix
from .._runner.plan import Options, Plan
from .._runner.run import make_plans, run_and_save
from .._scenario.catalogue import FOLDER, Scenario, read_scenario
from .._scenario.facts import declared_settings


@dataclass(frozen=True)
class Request:
    """Each of the scenarios, on each of the backends that it is written for."""

    records: str  # the folder
    scenarios: Sequence[str] = ()
    backends: Sequence[str] = ()
    optional: Sequence[str] = ()  # backends whose absence is a skip
    files: Mapping[str, str] = field(default_factory=dict)  # the user's own scenarios, by name
    asked_for: Sequence[str] = ()  # the scenarios whose pinned packages may be installed
    python: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    resident: bool = False
    jobs: int | None = None
    timeout: float | None = None
    memory_cap: int | None = None


def files_of(scenarios: Sequence[Scenario]) -> dict[str, str]:
    """The catalogue's are left out: each commit has its own."""
    return {scenario.name: str(scenario.path) for scenario in scenarios if not scenario.built_in}


def saved_record(name: str, backend: str, folder: Path) -> Record | None:
    """The newest. It is read as plain JSON, since asv's environments have no msgspec."""
    for file in sorted(folder.glob(f"{file_prefix(name)}{backend}.*.json"), reverse=True):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            record: Record = json.loads(file.read_bytes())
            if record["scenario"] == name:
                return record
    return None


def measure(request: Request) -> None:
    """What the folder holds already is not measured again, unless it failed or was skipped."""
    scenarios, folder = list(_scenarios(request)), Path(request.records)
    declared = {key for scenario in scenarios for key in declared_settings(scenario.facts, "small")}
    options = Options(
        backends=request.backends,
        optional=request.optional,
        python=request.python,
        settings={key: text for key, text in request.settings.items() if key in declared},
        resident=request.resident,
        jobs=request.jobs,
        timeout=request.timeout,
        memory_cap=request.memory_cap,
    )
    plans = [plan for plan in make_plans(scenarios, options) if _is_due(plan, folder)]
    for backend in request.backends:  # apart, since a GPU takes one worker at a time
        own = [plan for plan in plans if plan.backend == backend]
        list(run_and_save(own, options, folder, bars=False))


def _scenarios(request: Request) -> Iterator[Scenario]:
    """Those that this commit has. One that it cannot read fails only the call that it leads."""
    for name in request.scenarios:
        path = Path(request.files.get(name, FOLDER / f"{name}.py"))
        try:
            if path.exists():
                yield replace(read_scenario(path), is_asked_for=name in request.asked_for)
        except UsageError:
            if name == request.scenarios[0]:
                raise


def _is_due(plan: Plan, folder: Path) -> bool:
    earlier = saved_record(plan.scenario.name, plan.backend, folder)
    return not plan.unsupported and not (earlier and is_measured(earlier))


def measure_with_installed(python: str, request: Request, **options: Any) -> int:
    """`measure`, by the leakbench that this interpreter has. The options are Popen's."""
    arguments = request.scenarios[0], request.backends[0], json.dumps(asdict(request))
    command = [python, "-m", "leakbench._tracking.measure", *arguments]
    return run_child(command, stdout=subprocess.DEVNULL, **options)[0]


def _main(name: str, backend: str, text: str) -> None:
    when_parent_ends(lambda: os._exit(1))  # the supervisors see this, and stop their workers
    known = {each.name for each in fields(Request)}
    request = Request(**{key: value for key, value in json.loads(text).items() if key in known})
    scenarios, backends = request.scenarios or [name], request.backends or [backend]
    try:
        measure(replace(request, scenarios=scenarios, backends=backends))
    except (OSError, UsageError) as error:
        sys.exit(plain(f"leakbench: {error}"))


if __name__ == "__main__":
    _main(*sys.argv[1:])
