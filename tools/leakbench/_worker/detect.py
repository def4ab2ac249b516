"""The pass that hands a variant's step to a leak detector."""

import gc
import importlib
import runpy
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .failures import WorkerError
from .protocol import Job, Slots
from .variant import Variant, prepare


def _load(name: str) -> Callable[[Callable[[], object]], Any]:
    where, _, function = name.rpartition(":")
    names = runpy.run_path(where) if where.endswith(".py") else vars(importlib.import_module(where))
    if not callable(names.get(function)):
        raise WorkerError(f"{where} has no function {function}")
    return names[function]  # type: ignore[no-any-return]


def detect(job: Job, module: ModuleType, slots: Slots) -> dict[str, Any]:
    detector = _load(job["detector"])
    variant = Variant(job, module)
    variant.begin(prepare(job, module))
    variant.step()  # the first step holds the set-up
    generator = variant.generator

    def step() -> None:
        next(generator)

    gc.unfreeze()  # a detector meets the collector as it is in a user's process
    started = time.perf_counter()
    answer = detector(step)
    seconds = time.perf_counter() - started
    leaks, blamed = answer if isinstance(answer, tuple) else (answer, ())
    if leaks not in (True, False, None):
        raise WorkerError(f"the detector returned {leaks!r}, not True, False or None")
    return {
        "leaks": None if leaks is None else bool(leaks),
        "blamed": [str(it) for it in ([blamed] if isinstance(blamed, str) else blamed)][:3],
        "seconds": seconds,
    }
