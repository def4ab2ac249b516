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

from ..._base.units import format_bytes
from ..._holders.raw import is_own_file
from ..._judge.decision import Verdict
from ..endings import is_out_of_memory, release_memory
from ..session import Session
from .children import Watcher, unload_shadowed
from .launch import WatchOptions
from .steps import StepCounter


def main(boot: dict[str, Any]) -> None:
    """`boot` has `sys.path` and the imported modules as Python's start-up left them."""
    path, imported = boot.pop("path"), boot.pop("imported")  # or they would pass for the user's
    del boot["theirs"]
    options: WatchOptions = json.loads(sys.argv.pop(1))
    is_module = sys.argv[1] == "-m"
    del sys.argv[: 1 + is_module]
    target = sys.argv[0]
    job = (target, None) if is_module else (Path(target).stem, Path(target).name)
    rank = os.environ.get("RANK", os.environ.get("LOCAL_RANK"))
    name = (
        "" if not options["mailbox"] else f"rank {rank}" if rank else "a second run of the script"
    )
    watcher = Watcher(options, job, name)
    watcher.follow_reruns(["-m", target] if is_module else [os.path.abspath(target)])  # noqa: PTH100
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        path[0] = str(Path.cwd() if is_module else Path(target).resolve().parent)
    sys.path[:] = path
    unload_shadowed(set(sys.modules) - imported)
    pid = os.getpid()
    try:
        _run(target, is_module)
    except SystemExit as leaving:
        if leaving.code:
            _report_failure(watcher.clocks, leaving)
            raise
    except BaseException as error:
        _report_failure(watcher.clocks, error)
        raise
    may_fail = options["fail_on_leak"] or options["max_growth"] is not None
    if may_fail and os.getpid() == pid and not name:
        _finish_early()
        sys.exit(_exit_code(watcher.clocks.session, options))


def _exit_code(session: Session, options: WatchOptions) -> int:
    most = options["max_growth"]
    if most is not None and session.most_gained > most:
        gained = format_bytes(session.most_gained)
        session.say(f"the job gained {gained}, and --max-growth is {format_bytes(most)}")
        return 1
    return int(options["fail_on_leak"] and session.verdict is Verdict.LEAK)


def _run(target: str, is_module: bool) -> None:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    if not is_module:
        _run_file(os.path.abspath(target), module)  # noqa: PTH100
    elif run_as_main := getattr(runpy, "_run_module_as_main", None):  # what `python -m` calls
        run_as_main(target)
    else:
        runpy.run_module(target, run_name="__main__", alter_sys=True)


def _report_failure(clocks: StepCounter, error: BaseException) -> None:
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


def _finish_early() -> None:
    """An exit handler cannot set the exit code, so these parts of Python's exit come now."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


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
