"""The meters and counts of live instances, as TensorBoard scalars."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._base.harmless import reraise_if_from_handler
from .._base.ranks import current_rank
from .._base.text import plain, write_to_stderr
from .._base.unpatched import time
from .._holders import count_instances
from .._meters.table import METERS
from .privacy import scrub


class ScalarLog:
    """Writes as it is called: the meters would see the thread and queue of the usual writer.

    A disk that fails ends the log with a line on stderr, and never the job.
    """

    def __init__(
        self, folder: str | os.PathLike[str], classes: Sequence[str], share: float
    ) -> None:
        """Counting instances takes `share` of the time."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        rank = current_rank()
        name = f"events.out.tfevents.{time.time():.6f}.leakbench.{os.getpid()}"
        self._file = Path(folder, f"rank{rank.number}" if rank else "", name).absolute()
        self.failure = ""  # why the log ended early
        self._event, self._writer = Event, RecordWriter
        self._classes = list(dict.fromkeys(["torch.Tensor", *classes]))
        self._share = share
        self._counted_at, self._count_from = 0, 0.0
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def log(
        self, step: int, readings: Mapping[str, int], *, last: bool = False, may_count: bool = True
    ) -> None:
        if self.failure:
            return
        scalars = {
            f"meters/{name}": value for name, value in readings.items() if METERS[name].is_saved
        }
        started = time.perf_counter()
        # However slow counting is, a curve gets a point each time the steps have doubled.
        is_due = last or started >= self._count_from or step >= 2 * max(self._counted_at, 8)
        if may_count and is_due and step != self._counted_at:
            scalars |= {
                f"instances/{name}": n for name, n in count_instances(self._classes).items()
            }
            self._counted_at = step
            self._count_from = started + (time.perf_counter() - started) / self._share
        event = self._event(wall_time=time.time(), step=step)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._write(event)

    def _write(self, event: Any) -> None:
        """The file is open only now: a job may close our descriptor, and reuse its number."""
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("ab") as file:
                self._writer(file).write(event.SerializeToString())
        except OSError as error:
            reraise_if_from_handler(error)
            why = f"The TensorBoard log in {self._file.parent} has ended: {error.strerror}."
            self.failure = scrub(plain(why))
            write_to_stderr(f"leakbench: {self.failure}\n")
