"""The private folder through which a job's children hand their results to its first process."""

import os
import pickle
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..._base.harmless import suppress
from ..._base.ranks import Rank
from ..._judge.ledger import Ending
from ..._meters import process
from ..monitor import Monitor
from ..result import Result, environment
from ..session import Session
from .combine import is_worth_a_row, kind_of

POLL_SECONDS = 0.1
_SECONDS_TO_ANSWER = 3
_ENDED = 2**20  # more than the number of times that children are asked


class Mailbox:
    """A child has an empty file, whose length is the number of requests that it has answered."""

    def __init__(self, path: str = "") -> None:
        self.path = path
        self._gone: Counter[object] = Counter()  # children that a kept one stands for

    def open(self) -> str:
        """Call before a child starts. A job that has none needs no folder."""
        with suppress(OSError):
            self.path = self.path or tempfile.mkdtemp(prefix="leakbench-")
        return self.path

    def close(self) -> None:
        if self.path:
            shutil.rmtree(self.path, ignore_errors=True)

    def _files(self, suffix: str) -> list[Path]:
        with suppress(OSError):
            names = sorted(os.listdir(self.path))  # noqa: PTH208
            return [Path(self.path, name) for name in names if name.endswith(suffix)]
        return []

    def pids(self) -> list[int]:
        return [int(file.stem) for file in self._files(".child")]

    def _length(self, name: str) -> int:
        with suppress(OSError):
            return os.stat(f"{self.path}/{name}").st_size  # noqa: PTH116
        return 0

    def _set_length(self, name: str, length: int) -> None:
        with suppress(OSError), Path(self.path, name).open("ab") as file:
            file.truncate(length)

    @property
    def requests(self) -> int:
        return self._length("requests")

    def answer(self, requests: int) -> None:
        self._set_length(f"{os.getpid()}.child", requests)

    def ask(self) -> None:
        """Have the children that are still running hand over what they have, and wait for that."""
        waiting = set(self.pids()) & set(process.children())
        if not waiting:  # a request is seen by every process of the job
            return
        self._set_length("requests", requests := self.requests + 1)
        deadline = time.monotonic() + _SECONDS_TO_ANSWER
        while waiting and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS / 10)
            late = [pid for pid in waiting if self._length(f"{pid}.child") < requests]
            waiting = set(filter(process.is_running, late))

    def claim(self, name: str) -> bool:
        """True for only the first process that asks."""
        with suppress(OSError):
            Path(self.path, f"{name}.claim").touch(exist_ok=False)
            return True
        return False

    def post(self, name: str, result: Result) -> bool:
        """False once the first process has ended."""
        with suppress(OSError):
            partial = Path(self.path, f"{name}.partial")
            partial.write_bytes(pickle.dumps(result))
            partial.replace(partial.with_suffix(".result"))
            return True
        return False

    def gather(self) -> list[tuple[Result, int]]:
        """Of each kind of child the one that gained most, and their number.

        The others' files go once they have ended, since a long job has thousands of workers.
        """
        running = set()
        for pid in self.pids():
            if process.is_running(pid):
                running.add(str(pid))
            else:
                Path(self.path, f"{pid}.child").unlink(missing_ok=True)
        kinds: dict[object, list[tuple[Result, Path]]] = {}
        for file in self._files(".result"):
            result = pickle.loads(file.read_bytes())
            kinds.setdefault(is_worth_a_row(result) and kind_of(result), []).append((result, file))
        found = []
        for kind, alike in kinds.items():
            alike.sort(key=lambda entry: -entry[0].most_gained)
            found += [(alike[0][0], len(alike) + self._gone[kind])] if kind else []
            for _, file in alike[1:]:
                if file.name.partition("-")[0] not in running:
                    file.unlink()
                    self._gone[kind] += 1
        return found


class ChildSession(Session):
    """It hands its results over, and prints only warnings. One that outlives the job reports."""

    mailbox: Mailbox
    _steps_handed_over, _is_alone, _has_claimed = 0, False, False

    def join(self, mailbox: Mailbox) -> None:
        self.mailbox, self._answered = mailbox, mailbox.requests
        self._name = f"{os.getpid()}-{time.monotonic_ns()}"
        self._save_at = time.monotonic() + _SECONDS_TO_ANSWER  # most workers end sooner
        mailbox.answer(self._answered)

    def _find_rank(self) -> Rank | None:
        return None

    def answer_requests(self, read: Callable[[], None]) -> None:
        if (requests := self.mailbox.requests) > self._answered:
            self.guarded(read)
            self.guarded(lambda: self.report("finished", quietly=True))
            self.mailbox.answer(requests)
            self._answered = requests

    def _save(self, result: Result) -> str:
        backend = result.measured.backend if result.measured else "cpu"
        devices = environment(backend) if backend != "cpu" else {}
        if self.mailbox.post(self._name, replace(result, process=self.label, devices=devices)):
            self._steps_handed_over = result.steps
            return ""
        self._is_alone = result.steps > 2 * self._steps_handed_over and is_worth_a_row(result)
        return super()._save(result) if self._is_alone else ""

    def report(self, ending: Ending, *, quietly: bool = False) -> None:
        super().report(ending, quietly=True)
        if self._is_alone and not quietly:
            super().report(ending)

    def _print(self, result: Result, saved_at: str, news: str = "") -> None:
        """Thirty workers with one leak must not give thirty warnings."""
        self._has_claimed = self._has_claimed or self.mailbox.claim("warnings")
        if self._has_claimed or self._is_alone:
            super()._print(result, saved_at, news)

    def close(self, last: Monitor | None) -> None:
        super().close(last)
        self.mailbox.answer(_ENDED)
