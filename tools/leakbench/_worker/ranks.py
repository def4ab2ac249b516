"""A variant that runs in several processes, driven in step and read as one."""

import gc
import multiprocessing
import os
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from typing import Any

from .._base.children import describe_exit
from .._meters.panel import Readings
from .._meters.table import METERS
from .._scenario.contract import Run
from .failures import WorkerError, describe_exception
from .protocol import Job
from .subject import Subject
from .variant import Variant


class Ranks:
    """The calls of `Subject`, made in every rank at once, with readings summed."""

    def __init__(self, job: Job, module: ModuleType, run: Run, folder: Path) -> None:
        gc.collect()
        gc.freeze()  # a collection in a rank would copy the pages of all that was prepared
        self._pids: dict[Connection, int] = {}
        for rank in range(run.world_size):
            ours, theirs = multiprocessing.Pipe()
            pid = os.fork()  # before any device starts: neither CUDA nor XLA survives a fork
            if not pid:
                try:
                    _serve(theirs, job, module, run, rank, str(folder / "rendezvous"))
                finally:
                    os._exit(1)
            theirs.close()
            self._pids[ours] = pid
        self._ask("notes")  # they have started once they answer

    def _ask(self, method: str) -> list[Any]:
        for pipe in self._pids:
            pipe.send(method)
        answers: dict[Any, Any] = {}
        # Whichever answers first: when one rank fails, the others wait for it for ever.
        while waiting := [pipe for pipe in self._pids if pipe not in answers]:
            for ready in wait(waiting):
                assert isinstance(ready, Connection)
                answers[ready] = self._receive(ready)
        return [answers[pipe] for pipe in self._pids]

    def _receive(self, pipe: Connection) -> Any:
        try:
            answer, error = pipe.recv()
        except (EOFError, ConnectionError):
            error = describe_exit(os.waitstatus_to_exitcode(os.waitpid(self._pids[pipe], 0)[1]))
        if error:
            raise WorkerError(f"rank {list(self._pids).index(pipe)}: {error}")
        return answer

    def _sum(self, method: str) -> Readings:
        answers = self._ask(method)
        return {
            name: combine([answer[name] for answer in answers])
            for name in answers[0]
            if (combine := METERS[name].over_ranks) and all(name in answer for answer in answers)
        }

    def notes(self) -> list[str]:
        return self._sentences("notes")

    def blind(self) -> list[str]:
        return self._sentences("blind")

    def _sentences(self, method: str) -> list[str]:
        return list(dict.fromkeys(it for answer in self._ask(method) for it in answer))

    def step(self) -> tuple[bool, float | None]:
        answers = self._ask("step")
        return all(stepped for stepped, _ in answers), answers[0][1]

    def read(self) -> Readings:
        return self._sum("read")

    def device_peaks(self) -> Readings:
        return self._sum("device_peaks")

    def collector_on(self) -> bool:
        return all(self._ask("collector_on"))

    def collect(self) -> None:
        self._ask("collect")

    def trim(self) -> None:
        self._ask("trim")

    def close(self) -> None:
        self._ask("close")


def _serve(
    pipe: Connection, job: Job, module: ModuleType, run: Run, rank: int, rendezvous: str
) -> None:
    try:
        variant = Variant(job, module, rank, rendezvous)
        subject = Subject(job, variant)
        variant.begin(run)
        while True:
            pipe.send((getattr(subject, pipe.recv())(), None))
    except BaseException as error:
        pipe.send((None, describe_exception(error, job["path"])))
        while True:  # stay, or the other ranks report a lost connection in place of this cause
            pipe.recv()
