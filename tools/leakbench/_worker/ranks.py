"""A variant in several processes, which the worker forks and drives in step."""

import gc
import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from .._base.children import describe_exit
from .._meters.table import DEVICE_METERS, METERS, Readings
from .._scenario.facts import Run
from .protocol import Job, WorkerError, describe_exception
from .variant import Subject, Variant

# Makes the object that steps a rank's variant and reads its memory.
MakeObserver = Callable[[Job, Variant], object]


class RankProcesses:
    def __init__(
        self, job: Job, module: ModuleType, run: Run, folder: Path, make: MakeObserver
    ) -> None:
        gc.collect()
        gc.freeze()  # a collection in a rank would copy the pages of all that was prepared
        self._pids: dict[Connection, int] = {}
        for rank in range(run.world_size):
            ours, theirs = multiprocessing.Pipe()
            pid = os.fork()  # before any device starts: neither CUDA nor XLA survives a fork
            if not pid:
                _serve(theirs, job, module, run, rank, folder, make)
            theirs.close()
            self._pids[ours] = pid

    def ask(self, method: str) -> list[Any]:
        """Call a method of every rank's observer at once, and return the answers by rank."""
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


class Ranks(RankProcesses):
    """The calls of `Subject`, made in every rank at once, with readings summed."""

    def __init__(self, job: Job, module: ModuleType, run: Run, folder: Path) -> None:
        super().__init__(job, module, run, folder, Subject)
        self._first_readings = self.ask("read")  # they have started once they answer
        self.rank_peaks: list[int] = []  # on the device, as of the last `device_peaks`

    def _sum(self, method: str) -> Readings:
        answers = self.ask(method)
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
        return list(dict.fromkeys(sentence for answer in self.ask(method) for sentence in answer))

    def step(self) -> tuple[bool, float | None]:
        answers = self.ask("step")
        return all(stepped for stepped, _ in answers), answers[0][1]

    def read(self) -> Readings:
        return self._sum("read")

    def device_peaks(self) -> Readings:
        self.rank_peaks = [
            peaks[name] - first[name]
            for peaks, first in zip(self.ask("device_peaks"), self._first_readings, strict=True)
            for name in peaks
            if name in DEVICE_METERS
        ]
        return self._sum("device_peaks")

    def collector_on(self) -> bool:
        return all(self.ask("collector_on"))

    def collect(self) -> None:
        self.ask("collect")

    def collect_young(self) -> None:
        self.ask("collect_young")

    def trim(self) -> None:
        self.ask("trim")

    def close(self) -> None:
        self.ask("close")

    def modules(self) -> dict[str, str]:
        return {name: file for answer in self.ask("modules") for name, file in answer.items()}


def _serve(
    pipe: Connection,
    job: Job,
    module: ModuleType,
    run: Run,
    rank: int,
    folder: Path,
    make: MakeObserver,
) -> NoReturn:
    try:
        variant = Variant(job, module, rank, str(folder / "rendezvous"))
        observer = make(job, variant)
        variant.begin(run)
        while True:
            pipe.send((getattr(observer, pipe.recv())(), None))
    except BaseException as error:
        pipe.send((None, describe_exception(error, job["path"])))
        while True:  # stay, or the other ranks report a lost connection in place of this cause
            pipe.recv()
    finally:
        os._exit(1)
