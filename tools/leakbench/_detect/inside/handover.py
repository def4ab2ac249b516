"""Hand a process's result to the command, as a record in the command's folder."""

import json
import os
from pathlib import Path

from ..._base.harmless import suppress
from ..._base.unpatched import time
from ..._meters.pages import own_pages
from ..result import Result, make_record, process_environment
from ..statement import Message, Statement, summary_of
from ..wording import report_of


class Handover:
    """If the file cannot be written, the command judges the process from outside."""

    def __init__(self, folder: str, rank: int | None) -> None:
        self.peak_bytes = 0  # in the last statement
        self._file = f"{folder}/{os.getpid()}-{time.monotonic_ns()}"
        self._rank = rank
        self._messages: list[Message] = []

    def add_warning(self, result: Result, heading: str) -> None:
        """Have the command print this once it has the next statement."""
        self._messages.append(Message(text=heading, report=report_of(result)))

    def state(
        self, result: Result, file: str | None, *, name: str, began: float, is_final: bool
    ) -> None:
        """Replace the process's record. `file` is the script's, and `name` is the process's."""
        pages = own_pages()
        self.peak_bytes = pages.peak
        statement = Statement(
            **summary_of(result),
            pid=os.getpid(),
            identity=pages.identity,
            name=name,
            rank=self._rank,
            began=began,
            made=time.monotonic(),
            peak_bytes=pages.peak,
            is_final=is_final,
            messages=self._messages,
        )
        record = make_record(result, file, environment=process_environment)
        self._write({**record, "process": statement})

    def say(self, text: str) -> None:
        """Add a message to the last statement. What the process does later is unexplained."""
        with suppress(OSError, ValueError):
            record = json.loads(Path(f"{self._file}.json").read_bytes())
            record["process"]["messages"].append(Message(text=text, report=None))
            self._write(record)

    def _write(self, record: object) -> None:
        # Unlike write_atomically, this neither waits for the disk nor makes the folder again.
        partial = Path(f"{self._file}.partial")
        with suppress(OSError):
            partial.write_bytes(json.dumps(record, separators=(",", ":")).encode())
            partial.chmod(0o644)  # the process may have become another user's
            partial.replace(f"{self._file}.json")
