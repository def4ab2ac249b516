"""Run the job as our child, so that it behaves as if it had been started directly.

It stays in our process group, and so keeps the terminal.
"""

import contextlib
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from ..._base.children import adopt_orphans
from ..._base.errors import UsageError
from .terminal import Terminal

# These cannot be caught, or are about this process alone. The terminal stops a whole group.
_OUR_OWN = "KILL STOP CHLD TTIN TTOU PIPE XFSZ SEGV BUS FPE ILL"
_PASSED_ON = sorted(
    signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _OUR_OWN.split()}
)
# `timeout`, systemd and Slurm signal one process after another, and the guard may be the last.
_GROUP_SECONDS = 0.05
_ANSWER_SECONDS = 1


class Supervisor:
    def __init__(self, command: list[str], environ: Mapping[str, str], folder: str) -> None:
        """Start the job. If we are killed, the guard kills it and removes `folder`."""
        adopt_orphans()
        caught = [*_PASSED_ON, signal.SIGCHLD]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, caught)
        signal.signal(signal.SIGCHLD, _wake)
        try:
            # Our other handlers come afterwards, so that what nohup has ignored stays ignored.
            self.pid = os.posix_spawn(
                command[0],
                command,
                environ,
                setsigmask=mask,
                setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],  # which Python ignores
            )
        except OSError as error:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            raise UsageError(f"{command[0]} cannot be run: {error.strerror}") from None
        _let_go_of_the_jobs_files()
        self.guard = Guard(command, folder)
        self.guard.tell("+", self.pid)
        self._terminal = Terminal()
        self._is_asked_to_stop = self._has_stopped_it = False
        self._signals, write_end = os.pipe()
        os.set_blocking(self._signals, False)
        os.set_blocking(write_end, False)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        for number in _PASSED_ON:
            signal.signal(number, _wake)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, caught)

    def wait(self) -> int:
        """Pass signals on until the job ends. Return its exit code, or minus its fatal signal."""
        is_stopped = False
        while True:
            # Orphans of the job's are ours to reap, as all are when we are a container's first.
            while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = change
                if pid == self.pid and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                    self._terminal.take_back()
                    return os.waitstatus_to_exitcode(status)
                is_stopped = os.WIFSTOPPED(status) if pid == self.pid else is_stopped
            if is_stopped and (self._is_asked_to_stop or self._terminal.is_lent):
                self._stop()
                is_stopped = False  # or soon: the signal that woke us is passed on below
            # Nothing tells us when the job leaves our group.
            select.select(
                [self._signals], [], [], _GROUP_SECONDS if self._terminal.is_ours else None
            )
            self._terminal.follow(self.pid)
            if came := self._take_signals():
                time.sleep(_GROUP_SECONDS)
                for number, times in (came + self._take_signals()).items():
                    self._pass_on(number, times)

    def _take_signals(self) -> Counter[int]:
        came: Counter[int] = Counter()
        with contextlib.suppress(BlockingIOError):
            came.update(os.read(self._signals, 4096))
        del came[signal.SIGCHLD]
        return came

    def _pass_on(self, number: int, times: int) -> None:
        is_for_group = self.guard.has_had(number)
        group = os.getpgid(self.pid)
        has_it = is_for_group and group == os.getpgrp()
        # Started directly, it would have led our group, and so have kept its children in it.
        target = -group if is_for_group and group == self.pid else self.pid
        if number == signal.SIGCONT:
            has_it &= not self._has_stopped_it  # ours may have come after the group's SIGCONT
        if number in (signal.SIGTSTP, signal.SIGCONT):
            self._is_asked_to_stop = number == signal.SIGTSTP
            self._has_stopped_it = self._is_asked_to_stop and not has_it
        for _ in range(0 if has_it else times):
            with contextlib.suppress(PermissionError):  # it has become another user's
                os.kill(target, number)

    def _stop(self) -> None:
        """Stop as the job has after Ctrl-Z, since the shell waits for us."""
        self._is_asked_to_stop = False
        was_lent = self._terminal.is_lent
        self._terminal.take_back()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        os.kill(0 if was_lent else os.getpid(), signal.SIGTSTP)  # the rest of a pipeline too
        signal.signal(signal.SIGTSTP, _wake)


class Guard:
    """The other end of guard.py."""

    def __init__(self, command: list[str], folder: str) -> None:
        """Call with the signals blocked, which the guard then inherits."""
        requests, self._requests = os.pipe()
        numbers = list(map(int, _PASSED_ON))
        script = Path(__file__).with_name("guard.py").read_text()
        script += f"serve({requests}, {numbers}, {folder!a})"
        # It has the job's words too, so that `pkill -f train.py` counts as a signal to the group.
        self._process = subprocess.Popen(
            [os.path.realpath(sys.executable), "-I", "-S", "-", *command[1:]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[requests],
            bufsize=0,
        )
        self.pid = self._process.pid
        os.close(requests)
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(script.encode())

    def tell(self, kind: str, number: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._requests, f"{kind} {number}\n".encode())

    def has_had(self, number: int) -> bool:
        """Return True if this signal has just come to the guard too."""
        answers = self._process.stdout
        assert answers
        self.tell("?", number)
        is_ready, _, _ = select.select([answers], [], [], _ANSWER_SECONDS)
        return bool(is_ready) and answers.read(4096).endswith(b"y")  # earlier ones came too late

    def dismiss(self) -> None:
        """End the guard, and leave alone what the job has left running."""
        self._process.kill()
        self._process.wait()


def _wake(number: int, frame: object) -> None:
    """Do nothing. Python writes the number of each signal that has a handler to our pipe."""


def _let_go_of_the_jobs_files() -> None:
    """Close our copies of what the job has inherited, or a pipe that it closes would stay open."""
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with contextlib.suppress(OSError):  # that of the listing itself
            if descriptor > 2 and os.get_inheritable(descriptor):
                os.close(descriptor)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)


def exit_as(code: int) -> NoReturn:
    """End as the job did: with its exit code or, if that is negative, by its signal."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the job's core file
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)  # which does not end a container's first process
    sys.exit(128 - code if code < 0 else code)
