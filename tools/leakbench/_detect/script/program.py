"""Run a script or a module as `python` would, with the watch set up around it."""

import atexit
import builtins
import importlib.machinery
import json
import os
import runpy
import sys
import threading
import types
from pathlib import Path
from typing import Any

from ..._holders.origin import is_own_file
from ..._judge.verdict import Verdict
from .. import termination
from ..options import open_board
from ..out_of_memory import is_out_of_memory, release_memory
from ..session import BOARD_SHARE, WatchedJob
from .clocks import Clocks
from .launch import WatchOptions


def main(boot: dict[str, Any]) -> None:
    """`boot` has `sys.path` and the imported modules as Python's start-up left them."""
    path, imported = boot.pop("path"), boot.pop("imported")  # or they would pass for the user's
    del boot["theirs"]
    options: WatchOptions = json.loads(sys.argv.pop(1))
    is_module = sys.argv[1] == "-m"
    del sys.argv[: 1 + is_module]
    target = sys.argv[0]
    job = WatchedJob(
        name=target if is_module else Path(target).stem,
        file=None if is_module else Path(target).name,
        allow=options["allow"],
        ignore=tuple(options["ignore"]),
        output=Path(options["output"]) if options["output"] else None,
    )
    board = open_board(options["tensorboard"], options["count"], BOARD_SHARE)
    clocks = Clocks(job, board, options["lines"])
    termination.report_on_sigterm(lambda: clocks.close("signal"))
    # At exit, since the program's threads and its own exit handlers may still take steps.
    atexit.register(clocks.close, "finished")
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        path[0] = str(Path.cwd() if is_module else Path(target).resolve().parent)
    sys.path[:] = path
    _make_way(set(sys.modules) - imported)
    pid = os.getpid()
    try:
        _run(target, is_module)
    except SystemExit as leaving:
        if leaving.code:
            _report_failure(clocks, leaving)
            raise
    except BaseException as error:
        _report_failure(clocks, error)
        raise
    if options["fail_on_leak"] and os.getpid() == pid:
        _wait_for_threads()
        clocks.close("finished")
        sys.exit(int(clocks.session.verdict is Verdict.LEAK))


def _make_way(imported: set[str]) -> None:
    """Forget each module of ours that the program has one of its own for. We keep using ours."""
    for name in {it for it in imported if "." not in it} - {__name__.partition(".")[0]}:
        ours = getattr(sys.modules[name], "__spec__", None)
        theirs = importlib.machinery.PathFinder.find_spec(name)
        if ours and ours.has_location and theirs and theirs.origin not in (None, ours.origin):
            for module in [it for it in imported if it.partition(".")[0] == name]:
                del sys.modules[module]


def _run(target: str, is_module: bool) -> None:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    if not is_module:
        _run_file(os.path.abspath(target), module)  # noqa: PTH100
    elif run_as_main := getattr(runpy, "_run_module_as_main", None):  # what `python -m` calls
        run_as_main(target)
    else:
        runpy.run_module(target, run_name="__main__", alter_sys=True)


def _report_failure(clocks: Clocks, error: BaseException) -> None:
    """The traceback comes first, as Python would print it, and then the report."""
    release_memory()
    if not isinstance(error, SystemExit):
        error.with_traceback(_without_own_frames(error.__traceback__))
        sys.excepthook(type(error), error, error.__traceback__)
        sys.excepthook = lambda *_: None  # Python still sees the error, and picks the exit code
    if is_out_of_memory(error):
        clocks.close("out_of_memory", error)
    else:  # the program's other threads may go on
        atexit.register(clocks.close, "signal" if type(error) is KeyboardInterrupt else "error")


def _wait_for_threads() -> None:
    """An exit handler cannot set the exit code, so this part of Python's exit comes early.

    Without this private function the verdict is that of the moment when the script returns.
    """
    getattr(threading, "_shutdown", lambda: None)()


def _run_file(path: str, module: types.ModuleType) -> None:
    """Unlike `runpy.run_path`, this leaves `__main__` in place for exit handlers and threads."""
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))


def _without_own_frames(entry: types.TracebackType | None) -> types.TracebackType | None:
    entries = []
    while entry:
        if not is_own_file(entry.tb_frame.f_code.co_filename):
            entries.append(entry)
        entry = entry.tb_next
    for kept in reversed(entries):
        kept.tb_next, entry = entry, kept
    return entry
