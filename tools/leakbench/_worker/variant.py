"""Stepping through one of a scenario's variants."""

import inspect
from collections.abc import Generator
from dataclasses import replace
from types import ModuleType
from typing import Any

from .._scenario.contract import Run
from .failures import WorkerError
from .frameworks import load_framework
from .protocol import Job


def prepare(job: Job, module: ModuleType) -> Run:
    """The run before any device starts, with the result of the scenario's `prepare`."""
    settings = job["settings"]
    run = Run(
        device="cpu",
        size=settings["size"],
        steps=settings["steps"],
        seed=settings["seed"],
        settings=settings["values"],
        world_size=settings["values"].get("ranks", 1),
    )
    function = getattr(module, f"prepare_{job['variant']}", getattr(module, "prepare", None))
    if function is None:
        return run
    load_framework(job["framework"]).seed("cpu", run.seed)
    return replace(run, prepared=function(run))


class Variant:
    """A variant on a started device. Its own code first runs in the first `step`."""

    def __init__(self, job: Job, module: ModuleType, rank: int = 0, rendezvous: str = "") -> None:
        self._job, self._module, self._rank = job, module, rank
        self._framework = load_framework(job["framework"])
        world_size = job["settings"]["values"].get("ranks", 1)
        self.device = self._framework.start(job["backend"], rank, world_size, rendezvous)
        self._framework.seed(job["backend"], 0)  # the first seeding allocates: before the baseline
        self.result: float | None = None

    def begin(self, run: Run) -> None:
        self._framework.seed(self._job["backend"], run.seed)
        function = getattr(self._module, self._job["function"])
        self.generator: Generator[Any, None, None] = function(
            replace(run, device=self.device.handle, rank=self._rank)
        )
        if not inspect.isgenerator(self.generator):
            raise WorkerError("it is not a generator: a variant yields once a step")

    def step(self) -> bool:
        """Run one step, or return False if the variant has no more."""
        try:
            result = next(self.generator)
        except StopIteration:
            return False
        self.result = float(result) if isinstance(result, int | float) else None
        del result  # a yielded tensor must not count as held
        if not self._job["own_sync"]:
            self.device.end_step()
        return True

    def close(self) -> None:
        self.generator.close()
        if not self._job["own_sync"]:
            self.device.end_step()
