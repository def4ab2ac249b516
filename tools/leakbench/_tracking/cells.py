"""Measuring a scenario once, for all of asv's cells that read it.

A cell is one benchmark with one set of parameters, and runs in a process of its own. The cells of
a commit share a working folder, which asv removes after the last one.
"""

import hashlib
import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from .._base.children import die_with_parent, run_child
from .._base.git import repository_of
from .._records.record import Record
from .._scenario.catalogue import CHECKOUT, Scenario
from .request import AsvRequest, backends_of_environment, never_started


def record_of(scenario: Scenario, backend: str) -> Record | None:
    """None when the backend is another environment's, or the commit has no such scenario."""
    request = _request(scenario)
    if backend not in request.backends:
        return None
    own = Path(f"{hashlib.sha256(os.fsencode(scenario.path)).hexdigest()}.{backend}.record")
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


def _request(scenario: Scenario) -> AsvRequest:
    """The nightly's, or under a bare asv, one for the backends of this environment."""
    request = AsvRequest.from_environ()
    if request.backends:
        return request
    has_xla = importlib.util.find_spec("torch_xla") is not None
    if scenario.built_in:
        backends = backends_of_environment(has_xla=has_xla)
        return replace(request, backends=backends, optional=["cuda"])
    backends = ["cpu", "cuda", "xla"] if has_xla else ["cpu", "cuda"]
    files = {scenario.name: str(scenario.path)}
    return replace(request, backends=backends, optional=["cuda"], files=files)


def _measure(scenario: Scenario, backend: str, request: AsvRequest) -> Record | str | None:
    """The answer of the leakbench that asv installed, or why it gave none."""
    die_with_parent()
    command = [sys.executable, "-m", "leakbench._tracking.measure", scenario.name, backend]
    # A file may read others by relative paths, as it does under `leakbench run`.
    folder = repository_of(scenario.path) or CHECKOUT or scenario.path.parent
    code, answer = run_child([*command, request.to_json()], cwd=folder, stdout=subprocess.PIPE)
    if code:
        return f"{scenario.name} on {backend}: the installed leakbench exited with {code}"
    record: Record | None = json.loads(answer)
    return record
