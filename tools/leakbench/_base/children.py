"""Child processes that end with their parent, however it dies. Standard library only.

A child that we start holds a pipe from us as its standard input. The system closes that pipe when
we die, even by SIGKILL, and the child then cleans up and ends. One that has no such pipe, because
it was forked or started by another program, asks Linux to kill it instead.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
# Kills a process group when its own input closes, unless it was sent a line first.
_GUARD = 'read -r _ || kill -s KILL -- "-$1"'


def start_child(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a program that ends when its input closes. The options are Popen's.

    It gets a session of its own, so that a signal to our group leaves it alive to clean up.
    """
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)


def run_child(command: Sequence[str], **options: Any) -> tuple[int, bytes]:
    """`start_child`, then wait. Returns the exit code, and the output if that is a pipe."""
    with start_child(command, **options) as child:
        assert child.stdin
        try:
            output = child.stdout.read() if child.stdout else b""
            return child.wait(), output
        finally:
            child.stdin.close()
            child.wait()


def when_parent_ends(action: Callable[[], object]) -> None:
    """In a child of `start_child`: call `action`, from another thread, when the input closes."""
    pipe = os.dup(0)
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)  # or a program that we start could wait on the pipe for ever

    def wait() -> None:
        os.read(pipe, 1)
        action()

    threading.Thread(target=wait, daemon=True).start()


def run_guarded(
    command: Sequence[str],
    environ: Mapping[str, str] | None = None,
    holding: Sequence[int] = (),
    cwd: str | None = None,
) -> tuple[int, str]:
    """Run a program that does not watch its input, such as pip, beside a shell that does.

    Returns its exit code and all that it printed. The locks in `holding` last until it has stopped.
    """
    with (
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environ,
            cwd=cwd,
            start_new_session=True,
        ) as child,
        start_child(
            ["/bin/sh", "-c", _GUARD, "guard", str(child.pid)],
            stderr=subprocess.DEVNULL,
            pass_fds=holding,
        ) as guard,
    ):
        output = child.communicate()[0]
        guard.communicate(b"\n")
    return child.returncode, output.decode(errors="replace")


def with_python_path(environ: Mapping[str, str], folders: Sequence[str]) -> dict[str, str]:
    """Return a child's environment in which these folders come first on PYTHONPATH."""
    paths = os.pathsep.join(filter(None, [*folders, environ.get("PYTHONPATH")]))
    return {**environ, "PYTHONPATH": paths} if paths else dict(environ)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"crashed with {signal_name(-code)}"


def signal_name(number: int) -> str:
    names = {int(member): member.name for member in signal.Signals}
    return names.get(number, f"signal {number}")


def die_with_parent() -> None:
    """Have Linux kill this process when its parent ends. Does nothing on other systems."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """Have Linux make our orphaned descendants our children, so that they can still be found."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
