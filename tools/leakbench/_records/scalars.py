"""The meters and counts of live instances, as TensorBoard scalars."""

import contextlib
import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._base.ranks import current_rank
from .._base.text import plain
from .._holders import count_instances
from .._meters.table import METERS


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
        self._folder = Path(folder, f"rank{rank.number}" if rank else "")
        self.failure = ""  # why the log ended early
        self._event = Event
        self._classes = list(dict.fromkeys(["torch.Tensor", *classes]))
        self._share = share
        self._counted_at, self._count_from = 0, 0.0
        self._writer: Any = None
        name = f"events.out.tfevents.{time.time():.6f}.leakbench.{os.getpid()}"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            # Unbuffered: a job that is killed loses nothing, and a forked child repeats nothing.
            self._writer = RecordWriter((self._folder / name).open("xb", buffering=0))
        except OSError as error:
            self._give_up(error)
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def log(self, step: int, readings: Mapping[str, int], *, last: bool = False) -> None:
        if not self._writer:
            return
        scalars = {f"meters/{name}": it for name, it in readings.items() if METERS[name].is_saved}
        started = time.perf_counter()
        # However slow counting is, a curve gets a point each time the steps have doubled.
        is_due = last or started >= self._count_from or step >= 2 * max(self._counted_at, 8)
        if is_due and step != self._counted_at:
            scalars |= {
                f"instances/{name}": n for name, n in count_instances(self._classes).items()
            }
            self._counted_at = step
            self._count_from = started + (time.perf_counter() - started) / self._share
        event = self._event(wall_time=time.time(), step=step)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._write(event)

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with contextlib.suppress(OSError):
                writer.close()

    def _write(self, event: Any) -> None:
        try:
            if self._writer:
                self._writer.write(event.SerializeToString())
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        if error.errno is None:  # not the disk's: a TimeoutError from the job's own alarm, say
            raise error
        self.close()
        self.failure = plain(f"The TensorBoard log in {self._folder} has ended: {error.strerror}.")
        with contextlib.suppress(OSError, ValueError):  # the job may have closed the stream
            print(f"leakbench: {self.failure}", file=sys.stderr)
