"""Hand the terminal to a job that makes a process group of its own, as `timeout` does.

A shell has made us the leader of the group that has the terminal. In our place the job would have
been that leader, and its call would have changed nothing.
"""

import contextlib
import os
import signal


class Terminal:
    def __init__(self) -> None:
        self.is_lent = False
        self._descriptor: int | None = None
        if os.getpgrp() == os.getpid():
            with contextlib.suppress(OSError):  # there is none
                self._descriptor = os.open(os.ctermid(), os.O_RDWR)

    @property
    def is_ours(self) -> bool:
        """Whether we have a terminal, and lead a group in it."""
        return self._descriptor is not None

    def follow(self, job: int) -> None:
        """Lend the terminal to the job's own group, if it has one and we are in the foreground."""
        if self._descriptor is None:
            return
        with contextlib.suppress(OSError):  # it has begun a session, or the terminal has gone
            if os.getpgid(job) == job and os.tcgetpgrp(self._descriptor) == os.getpgrp():
                os.tcsetpgrp(self._descriptor, job)
                self.is_lent = True
                os.killpg(job, signal.SIGCONT)  # it may have tried to read already

    def take_back(self) -> None:
        if self._descriptor is None or not self.is_lent:
            return
        self.is_lent = False
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])  # which would stop us
        with contextlib.suppress(OSError):
            os.tcsetpgrp(self._descriptor, os.getpgrp())
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
