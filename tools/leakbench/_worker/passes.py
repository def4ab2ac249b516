"""A worker: one pass over one variant, in a process of its own."""

import json
import os
import pkgutil
from pathlib import Path
from typing import Any

from .._base.files import write_atomically
from .._meters import malloc
from . import explain
from .detect import detect
from .failures import UnavailableError, describe_exception
from .frameworks import load_framework
from .loading import import_scenario
from .measure import measure
from .peak import heap_peak
from .protocol import Job, Outcome, Slots


def main(folder_name: str) -> None:
    folder = Path(folder_name)
    job: Job = json.loads((folder / "job").read_text())
    worker = os.getpid()
    outcome: Outcome
    try:
        load_framework(job["framework"]).preload(job["backend"])
        absent = _first_absent(job["needs"])
        outcome = {"absent": absent} if absent else {"value": _run(job, folder)}
    except UnavailableError as error:
        outcome = {"unavailable": " ".join(str(error).split())}
    except BaseException as error:
        outcome = {"error": describe_exception(error, job["path"])}
    if os.getpid() == worker:  # and not a child that the scenario forked
        write_atomically(folder / "outcome", json.dumps(outcome))
    os._exit(0)  # a scenario's threads, or a profiler left running, would hang or crash the exit


def _first_absent(needs: list[str]) -> str | None:
    """Of the names that the scenario needs, one that this release does not have."""
    for name in needs:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError):
            return name
    return None


def _run(job: Job, folder: Path) -> Any:
    slots = Slots(folder)
    if job["pass_name"] == "probe":
        return _environment(job)
    slots.values[Slots.STARTED] = 1
    module = import_scenario(job["path"])
    others = {
        "peak": heap_peak,
        "holders": explain.holders,
        "lines": explain.lines,
        "tensorboard": explain.tensorboard,
        "detect": detect,
    }
    if job["pass_name"] in others:
        return others[job["pass_name"]](job, module, slots)
    return measure(job, module, slots, folder)


def _environment(job: Job) -> dict[str, Any]:
    from .._records.environment import interpreter_environment

    framework = load_framework(job["framework"])
    framework.require(job["backend"])
    found = interpreter_environment() | {"malloc": malloc.allocator()}
    return found | framework.describe(job["backend"])
