"""`python -m leakbench._tracking.measure NAME BACKEND REQUEST`, as run by asv's benchmarks.

It prints one record, or null for a scenario that this commit lacks on that backend. Later
commits' benchmarks call it too, so its arguments must stay as they are.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

from .._base.children import when_parent_ends
from .._records.record import Record
from .._records.store import file_prefix, save_record
from .._runner.options import Options
from .._runner.run import make_plans, run_plans
from .._scenario.catalogue import FOLDER, read_scenario
from .._scenario.settings import declared_settings
from .request import AsvRequest


def measure(name: str, backend: str, request: AsvRequest) -> Record | None:
    path = Path(request.files.get(name, FOLDER / f"{name}.py"))
    if not path.exists() or backend not in (scenario := read_scenario(path)).facts.backends:
        return None
    folder = Path(request.records) if request.records else None
    if folder and (record := already_measured(name, backend, folder)):
        return record
    declared = declared_settings(scenario.facts, "small")
    options = Options(
        backends=[backend],
        optional=request.optional,
        settings={key: text for key, text in request.settings.items() if key in declared},
        resident=request.resident,
        holders=folder is not None,  # asv alone has no place for them
        jobs=request.jobs,
        timeout=request.timeout,
        memory_cap=request.memory_cap,
    )
    (record,) = run_plans(make_plans([scenario], options), options)
    if folder:
        save_record(record, folder)
    return record


def already_measured(name: str, backend: str, folder: Path) -> Record | None:
    """What an interrupted night has measured is not measured again. Its failures are."""
    # Not through the record reader, which needs a library that asv's environments lack.
    for file in folder.glob(f"{file_prefix(name)}{backend}.*.json"):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            record: Record = json.loads(file.read_bytes())
            if record["scenario"] == name and record["status"] not in ("failed", "skipped"):
                return record
    return None


if __name__ == "__main__":
    when_parent_ends(lambda: os._exit(1))  # the supervisors see this, and stop their workers
    print(json.dumps(measure(sys.argv[1], sys.argv[2], AsvRequest.from_json(sys.argv[3]))))
