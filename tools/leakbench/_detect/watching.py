"""`for batch in watch(loader)`: each pass through the loop's body is a step."""

import atexit
import functools
import itertools
import os
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Generic, TypeVar

from .._base.errors import UsageError
from .._base.files import check_writable
from .._base.harmless import reraise_if_from_handler
from .._base.text import write_to_stderr
from .._holders import tracing
from .._holders.moments import is_recording
from .._judge.decision import Verdict
from .._judge.ledger import Ending
from .._judge.limits import LEAK_STEPS
from . import endings
from .endings import is_out_of_memory, release_memory, set_memory_aside
from .monitor import Monitor
from .options import (
    Classes,
    Folder,
    Paths,
    allowed_bytes,
    check_tensorboard,
    class_names,
    holder_paths,
    open_scalar_log,
)
from .result import Result
from .session import TENSORBOARD_SHARE, Session, WatchedJob, job_roots

Item = TypeVar("Item")
_NO_STEP = "no step of the loop was seen"
_LONG_PASS = 8  # steps; tracing goes on from one shorter pass to the next


class _Loop:
    """The passes that add up to one result. It never keeps the iterable alive.

    Nothing refers back to it: as garbage, it would be freed in the middle of the next loop's trace.
    """

    def __init__(self, job: WatchedJob, tensorboard: Folder | None, count: Classes) -> None:
        unnamed: dict[str, object] = {}
        monitor = job.monitor(job.meters(), lambda: _roots(unnamed))
        scalar_log = open_scalar_log(tensorboard, count, TENSORBOARD_SHARE)
        self.session = Session(job, scalar_log, functools.partial(_conclude, monitor))
        self.monitor, self.unnamed = monitor, unnamed
        self.is_closed = self.awaits_clearing = False
        self._reported_at = self._ended_at = 0
        self._printed: list[Verdict | None] = []
        _open_loops.append(self)

    def step(self) -> None:
        if not is_recording():
            self.session.step(self.monitor)

    def end_pass(self) -> None:
        """Short epochs must not each cost a record, nor repeat a verdict."""
        is_first, steps = not self._reported_at, self.monitor.steps
        if is_first or steps - self._ended_at >= _LONG_PASS:
            self.monitor.search.traced.interrupt(steps)
        self._ended_at = steps
        self.awaits_clearing = is_first and steps > 0 and self.monitor.decide().findings.has_growth
        if self.awaits_clearing:
            # What a first epoch has gathered may be cleared after its loop, so the verdict waits.
            self._reported_at = self.monitor.steps
            self.session.report("running", quietly=True)
        elif self.monitor.steps > 1.25 * self._reported_at:
            self.report_so_far()

    def report_so_far(self) -> None:
        self._report("finished", unless=self._printed)

    def _report(self, ending: Ending, unless: list[Verdict | None]) -> None:
        self._reported_at = self.monitor.steps
        self.session.report(ending, quietly=True)
        if self.session.verdict not in unless:
            self._printed.append(self.session.verdict)
            self.session.report(ending)

    def close(self, ending: Ending = "finished") -> None:
        if not self.is_closed:
            self.is_closed = True
            _open_loops.remove(self)
            self.session.guarded(lambda: self._close(ending))

    def _close(self, ending: Ending) -> None:
        if self.monitor.steps:
            self._report(ending, unless=self._printed[-1:])
        self.monitor.search.traced.stop()
        self.session.close(self.monitor if self.monitor.steps else None)


def _roots(unnamed: Mapping[str, object]) -> Mapping[str, object]:
    roots = job_roots()
    roots.update(unnamed)
    return roots


def _conclude(monitor: Monitor, ending: Ending) -> Result:
    return monitor.conclude(ending) if monitor.steps else Result(Verdict.INCONCLUSIVE, _NO_STEP, 0)


_say_once = functools.cache(write_to_stderr)
_open_loops: list[_Loop] = []
_latest: _Loop | None = None  # the one that reports when the job dies


class _History:
    """The loops over one iterable, by the place in the program that runs them.

    Epochs come from the same place each time. A function that is called again from another line
    begins another run, and so does a notebook's cell that is run again.
    """

    def __init__(self, new_loop: Callable[[], _Loop]) -> None:
        self.latest: _Loop | None = None
        self._new_loop = new_loop
        self._loops: dict[object, _Loop] = {}

    def loop_at(self, place: object) -> _Loop:
        self._loops = {key: loop for key, loop in self._loops.items() if not loop.is_closed}
        if place not in self._loops:
            self._loops[place] = self._new_loop()
        self.latest = self._loops[place]
        return self.latest

    def close(self) -> None:
        """What a first pass has gathered may yet be cleared, so it waits for the script to end."""
        for loop in self._loops.values():
            if not loop.awaits_clearing:
                loop.close()
            elif loop.monitor.steps >= LEAK_STEPS:  # long enough for a verdict meanwhile
                loop.session.guarded(loop.report_so_far)


def _place(frame: FrameType) -> tuple[CodeType, tuple[tuple[CodeType, int], ...]]:
    """The function that calls `watch`, and the lines that led to it."""
    callers = traceback.walk_stack(frame.f_back) if frame.f_back else ()
    return frame.f_code, tuple((caller.f_code, line) for caller, line in callers)


class Watch(Generic[Item]):
    """An iterable's items and attributes, unchanged. Each loop over it adds to the same traces."""

    def __init__(self, iterable: Iterable[Item], history: _History, place: object) -> None:
        self.__iterable, self.__history, self.__place = iterable, history, place
        self.__loop: _Loop | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_Watch__")):  # as copy and pickle ask
            raise AttributeError(name)
        return getattr(self.__iterable, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_Watch__"):
            super().__setattr__(name, value)
        else:
            setattr(self.__iterable, name, value)

    @property
    def result(self) -> Result:
        """The verdict on the steps so far; before any, on the latest loop over this iterable."""
        if loop := self.__loop or self.__history.latest:
            with tracing.paused():
                return loop.session.result("finished")
        return Result(Verdict.INCONCLUSIVE, _NO_STEP, 0, origin="watch")

    def __start(self) -> _Loop | None:
        try:
            self.__loop = self.__history.loop_at(self.__place)
        except OSError as error:  # as when no descriptor is free to read a meter with
            reraise_if_from_handler(error)
            _say_once(f"leakbench: not watching this loop: {error}\n")
            return None
        return self.__loop

    def __iter__(self) -> Iterator[Item]:
        global _latest
        if (loop := self.__start()) is None:
            yield from itertools.chain(self.__iterable)  # so that a `break` does not close it
            return
        _follow_the_job()
        iterator = loop.unnamed["<watched iterator>"] = iter(self.__iterable)
        try:
            while True:
                _latest = loop
                try:
                    handed_over = [next(iterator)]
                except StopIteration:
                    return
                yield handed_over.pop()  # so that `del batch` in the loop's body frees it
                if not loop.monitor.skip():
                    loop.session.guarded(loop.step)
        except BaseException:
            release_memory()  # a generator is not told which error ends the loop around it
            raise
        finally:
            loop.unnamed.clear()
            loop.session.guarded(loop.end_pass)
            set_memory_aside()


class _SizedWatch(Watch[Item]):
    def __len__(self) -> int:  # for progress bars
        return len(self._Watch__iterable)


_histories: dict[tuple[Any, ...], _History] = {}


def watch(
    iterable: Iterable[Item],
    *,
    allow: float | str | None = None,
    ignore: Paths = (),
    output: Folder | None = None,
    tensorboard: Folder | None = None,
    count: Classes = (),
) -> Watch[Item]:
    """Watch the loop over `iterable`, warn of a leak on stderr, and keep a record.

    `watch(loader)` goes on where the last epoch over that loader ended. Growth of up to `allow`
    bytes a step is no leak, nor is that of the holders whose paths are in `ignore`. By default that
    is 256 B, and 1 KiB in a log of plain numbers. `output` is the record's folder.
    `tensorboard` is a folder for the meters, and for the live instances of
    tensors and of the classes in `count`.
    """
    if not any(hasattr(type(iterable), method) for method in ("__iter__", "__getitem__")):
        raise UsageError(f"watch needs something to loop over, not a {type(iterable).__name__}")
    file = Path(sys._getframe(1).f_code.co_filename)
    is_script = file.suffix == ".py" and file.stem.isidentifier()  # and not a notebook's cell
    job = WatchedJob(
        name=file.stem if is_script else "loop",
        file=file.name if is_script else None,
        allow=None if allow is None else allowed_bytes(allow),
        ignore=holder_paths(ignore),
        output=None if output is None else Path(output),
    )
    if job.output:
        check_writable(job.output)
    classes = class_names(count)
    check_tensorboard(tensorboard, classes)
    key = (os.getpid(), id(iterable), job.allow, job.ignore, job.output, tensorboard, *classes)
    history = _histories.get(key) or _History(functools.partial(_Loop, job, tensorboard, classes))
    kind = _SizedWatch if hasattr(type(iterable), "__len__") else Watch
    watched: Watch[Item] = kind(iterable, history, _place(sys._getframe(1)))
    if key not in _histories:
        try:
            weakref.finalize(iterable, _forget, key).atexit = False
            _histories[key] = history
        except TypeError:  # a list or a range cannot be referred to weakly
            weakref.finalize(watched, history.close).atexit = False
    return watched


def _forget(key: tuple[Any, ...]) -> None:
    _histories.pop(key).close()


def _follow_the_job() -> None:
    endings.report_on_sigterm(_on_sigterm)
    _follow_endings()


@functools.cache
def _follow_endings() -> None:
    """Learn of the error that ends a script or a cell. Python keeps the first for exit handlers."""
    atexit.register(lambda: _on_end(getattr(sys, "last_value", None)))
    ipython = sys.modules.get("IPython")
    if shell := ipython and ipython.get_ipython():
        shell.events.register("post_run_cell", lambda cell: _on_end(cell and cell.error_in_exec))


def _on_end(error: BaseException | None) -> None:
    global _latest
    release_memory()
    loop, _latest = _latest, None
    for open_loop in _open_loops.copy():
        open_loop.close("error" if error and open_loop is loop else "finished")
    if loop and error and is_out_of_memory(error):
        loop.session.report_out_of_memory(error)


def _on_sigterm() -> None:
    if loop := _latest:
        loop.session.guarded(lambda: loop.session.report("signal"))
