"""`for batch in watch(loader)`: each pass through the loop's body is a step."""

import atexit
import functools
import itertools
import os
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Generic, TypeVar

from .._base.errors import UsageError
from .._base.files import check_writable
from .._base.harmless import reraise_if_from_handler
from .._base.text import write_to_stderr
from .._judge.decision import Verdict
from .._judge.limits import LEAK_STEPS
from . import endings
from .endings import is_out_of_memory, release_memory, set_memory_aside
from .loop import NO_STEP, Loop, open_loops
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
from .session import STEP_WAIT_SECONDS, TENSORBOARD_SHARE, WatchedJob

Item = TypeVar("Item")

_say_once = functools.cache(write_to_stderr)
_latest: Loop | None = None  # the one that reports when the job dies


class _History:
    """The loops over one iterable, by the place in the program that runs them.

    Epochs come from the same place each time. A function that is called again from another line
    begins another run, and so does a notebook's cell that is run again.
    """

    def __init__(self, new_loop: Callable[[], Loop]) -> None:
        self.latest: Loop | None = None
        self._new_loop = new_loop
        self._loops: dict[object, Loop] = {}

    def loop_at(self, place: object) -> Loop:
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
        self.__loop: Loop | None = None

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
            return loop.session.locked(functools.partial(loop.result, "finished"))
        return Result(Verdict.INCONCLUSIVE, NO_STEP, 0, origin="watch")

    def __start(self) -> Loop | None:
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
                    loop.session.guarded(loop.step, STEP_WAIT_SECONDS)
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
    )
    folder = None if output is None else Path(output)
    if folder:
        check_writable(folder)
    classes = class_names(count)
    check_tensorboard(tensorboard, classes)
    key = (os.getpid(), id(iterable), job.allow, job.ignore, folder, tensorboard, *classes)
    history = _histories.get(key) or _History(
        lambda: Loop(job, folder, open_scalar_log(tensorboard, classes, TENSORBOARD_SHARE))
    )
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
    for open_loop in open_loops.copy():
        open_loop.close("error" if error and open_loop is loop else "finished")
    if loop and error and is_out_of_memory(error):
        loop.report_out_of_memory(error)


def _on_sigterm() -> None:
    if loop := _latest:
        loop.session.guarded(lambda: loop.report("signal"))
