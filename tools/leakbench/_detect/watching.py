"""`for batch in watch(loader)`: each pass through the loop's body is a step."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from .._base.errors import UsageError
from .._base.files import check_writable
from .._holders import roots_of
from .._judge.verdict import Verdict
from .decision import DEFAULT_ALLOW
from .options import Classes, Folder, allowed_bytes, class_names, open_board
from .result import Result
from .session import BOARD_SHARE, Job, Session

Item = TypeVar("Item")


class _Loop:
    """What is known of the loops over one iterable. It never keeps that iterable alive."""

    def __init__(self, job: Job, tensorboard: Folder | None, count: Classes) -> None:
        self.session = Session(job, open_board(tensorboard, count, BOARD_SHARE), self._conclude)
        self.monitor = self.session.monitor(self.session.sensors(), self._roots)
        self.iterator: object = None
        self._reported_at = 0
        self._printed: Verdict | None = None

    def _roots(self) -> Mapping[str, object]:
        return {**roots_of(sys._getframe()), "<watched iterator>": self.iterator}

    def _conclude(self) -> Result:
        if not self.monitor.steps:
            return Result(Verdict.INCONCLUSIVE, "the loop took no step", 0)
        return self.monitor.result(self.monitor.decide(has_ended=True))

    def end_pass(self) -> None:
        """Short epochs must not each cost a record, nor repeat a verdict."""
        self.iterator = None
        if self.session.is_active and self.monitor.steps > 1.25 * self._reported_at:
            with self.session.guarded():
                self.session.report(quietly=self._is_old_news())

    def close(self) -> None:
        if self.monitor.steps:
            self.session.close(self.monitor, quietly=self._is_old_news())

    def _is_old_news(self) -> bool:
        before, self._printed = self._printed, self.monitor.decide(has_ended=True).verdict
        self._reported_at = self.monitor.steps
        return before is self._printed


class Watch(Generic[Item]):
    """The items of an iterable, unchanged. Each loop over it adds to the same traces."""

    def __init__(self, iterable: Iterable[Item], loop: _Loop) -> None:
        self._iterable, self._loop = iterable, loop

    @property
    def result(self) -> Result:
        """The verdict on the steps so far."""
        return self._loop.session.result()

    def __iter__(self) -> Iterator[Item]:
        loop = self._loop
        iterator = loop.iterator = iter(self._iterable)
        try:
            while True:
                try:
                    handed_over = [next(iterator)]
                except StopIteration:
                    return
                yield handed_over.pop()  # so that `del batch` in the loop's body frees it
                loop.session.step(loop.monitor)
        finally:
            loop.end_pass()


class _SizedWatch(Watch[Item]):
    def __len__(self) -> int:  # for progress bars
        return len(self._iterable)  # type: ignore[arg-type]


_loops: dict[tuple[Any, ...], _Loop] = {}


def watch(
    iterable: Iterable[Item],
    *,
    allow: float | str = DEFAULT_ALLOW,
    output: Folder | None = None,
    tensorboard: Folder | None = None,
    count: Classes = (),
) -> Watch[Item]:
    """Watch the loop over `iterable`, warn on stderr once a leak is sure, and save a record.

    `watch(loader)` on the same loader goes on where the last epoch ended. Growth of up to `allow`
    bytes a step is no leak. `output` is the record's folder. `tensorboard` is a folder for the
    meters, and for the live instances of tensors and of the classes in `count`.
    """
    if not any(hasattr(type(iterable), method) for method in ("__iter__", "__getitem__")):
        raise UsageError(f"watch needs something to loop over, not a {type(iterable).__name__}")
    file = Path(sys._getframe(1).f_code.co_filename)
    is_script = file.suffix == ".py" and file.stem.isidentifier()  # and not a notebook's cell
    job = Job(
        name=file.stem if is_script else "loop",
        file=file.name if is_script else None,
        allow=allowed_bytes(allow),
        output=None if output is None else Path(output),
    )
    if job.output:
        check_writable(job.output)
    classes = class_names(count)
    key = (id(iterable), job.allow, job.output, tensorboard, *classes)
    make = functools.partial(_SizedWatch if hasattr(type(iterable), "__len__") else Watch, iterable)
    if key in _loops:
        return make(_loops[key])
    loop = _Loop(job, tensorboard, classes)
    watched: Watch[Item] = make(loop)
    with contextlib.suppress(TypeError):  # a list or a range cannot be referred to weakly
        weakref.finalize(iterable, _forget, key)
        _loops[key] = loop
    if key not in _loops:
        weakref.finalize(watched, loop.close)
    return watched


def _forget(key: tuple[Any, ...]) -> None:
    _loops.pop(key).close()
