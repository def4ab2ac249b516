"""Measuring a scenario once, for all the cells that read it.

Each cell is a process. They share a working folder, which asv removes after the last one.
"""

import importlib.util
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from leakbench._base.children import die_with_parent, run_child
from leakbench._records.record import Record
from leakbench._scenario.catalogue import Scenario
from leakbench._tracking.request import AsvRequest, backends_of_environment, never_started

from . import ROOT


def _request() -> AsvRequest:
    request = AsvRequest.from_environ()
    if request.backends:
        return request
    backends = backends_of_environment(has_xla=importlib.util.find_spec("torch_xla") is not None)
    return replace(request, backends=backends, optional=["cuda"])


def record_of(scenario: Scenario, backend: str) -> Record | None:
    """None when the backend is another environment's, or the commit has no such scenario."""
    request = _request()
    if backend not in request.backends:
        return None
    own = Path(f"{scenario.name}.{backend}.record")
    # Finding a backend absent costs an import of torch, so it is found once.
    absent = Path(f"{scenario.facts.framework}.{backend}.absent")
    saved = absent if absent.exists() else own
    if not saved.exists():
        saved.write_text(json.dumps(_measure(scenario, backend, request)))
    outcome: Record | str | None = json.loads(saved.read_text())
    if isinstance(outcome, str):
        raise SystemExit(outcome)
    if outcome and never_started(outcome):
        saved.replace(absent)
        outcome["scenario"] = scenario.name
    return outcome


def _measure(scenario: Scenario, backend: str, request: AsvRequest) -> Record | str | None:
    """The installed commit's answer, or why it gave none."""
    die_with_parent()
    command = [sys.executable, "-m", "leakbench._tracking.measure", scenario.name, backend]
    code, answer = run_child([*command, request.to_json()], cwd=ROOT, stdout=subprocess.PIPE)
    if code:
        return f"{scenario.name} on {backend}: the installed commit exited with {code}"
    record: Record | None = json.loads(answer)
    return record
