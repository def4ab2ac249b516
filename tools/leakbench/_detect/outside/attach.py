"""`watch --pid`: the view from outside on a job that is already running.

From Python 3.14 a process that grows is also asked, by `sys.remote_exec`, to explain itself. Its
watcher takes its hooks out again and ends as soon as our folder is gone.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from ..._base.errors import UsageError
from ..._base.harmless import suppress
from ..._base.units import TICK
from ..._judge.decision import Verdict
from ..._judge.limits import CLEAN_STEPS
from ..._meters.pages import pages_of
from ..._meters.process import descendants
from ..._report.remarks import Topic
from .accounts import Accounts
from .command import BOOT_FOLDER, statements_folder
from .entry import Entry
from .options import WatchOptions
from .reporter import Reporter

_LOOK_SECONDS = 1  # between two verdicts
_ASK_SECONDS = 5
_WARN_SECONDS = CLEAN_STEPS * TICK.per_step
_REMOTE_EXEC = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2])"
# Python runs this when its main thread next runs Python code, which may be after we have gone. An
# error would be printed, and so would a file that is missing, so the file removes itself.
_SCRIPT = """\
try:
    import os
    os.unlink({script!a})
    if os.path.isdir({folder!a}):
        names = {{"__name__": "leakbench_boot", "__file__": {boot!a}}}
        with open({boot!a}, "rb") as file:
            exec(compile(file.read(), {boot!a}, "exec"), names)
        names["start"]({settings!a})
except Exception:
    pass
"""


def watch_running(pid: int, seconds: float, options: WatchOptions) -> bool:
    """Watch a process and all below it. Return True if the options say that it fails."""
    pages = pages_of(pid) if pid > 0 else None
    if pages is None:
        raise UsageError(f"no process with the id {pid} is running")
    interrupted = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: interrupted.set())
    with statements_folder() as folder:
        accounts = Accounts(
            pid,
            lambda: [each for each in (pid, *descendants(pid)) if each != os.getpid()],
            folder,
            allow=options.allow or 0,
            is_attached=True,
        )
        reporter = Reporter(accounts, pages.name, options)
        reporter.say(f"watching process {pid} for {seconds:g} seconds. Ctrl-C reports at once.")
        follower = _Follower(accounts, reporter, folder, options)
        deadline = accounts.started + seconds
        while (is_running := follower.follow()) and time.monotonic() < deadline:
            time.sleep(accounts.interval)
            if interrupted.is_set():
                break
        entries = reporter.entries("running" if is_running else "signal")
    return reporter.finish(entries, names_process=True)


class _Follower:
    def __init__(
        self, accounts: Accounts, reporter: Reporter, folder: Path, options: WatchOptions
    ) -> None:
        self._accounts = accounts
        self._reporter = reporter
        self._folder = folder
        self._settings = options.for_processes(str(folder))
        self._asked: set[str] = set()
        self._said: set[tuple[object, ...]] = set()
        self._look_at = accounts.started + _LOOK_SECONDS

    def follow(self) -> bool:
        """Read the job, and say what is new. Return False once it has ended."""
        self._accounts.update()
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + max(_LOOK_SECONDS, 2 * self._accounts.interval)
            for identity, process in self._accounts.live.items():
                if process.has_grown and process.is_python and identity not in self._asked:
                    self._asked.add(identity)
                    _ask_to_explain(process.pid, self._folder, self._settings)
            if any(process.has_grown for process in self._accounts.live.values()):
                self._warn(self._reporter.entries("running"))
        return any(process.is_root for process in self._accounts.live.values())

    def _warn(self, entries: list[Entry]) -> None:
        worst = self._reporter.answer(entries).worst
        has_line = any(topic == Topic.LINE.name for topic, _ in worst.summary["report"]["rows"])
        is_leak = worst.verdict is Verdict.LEAK
        has_lasted = time.monotonic() - worst.started >= _WARN_SECONDS and worst.variant["growing"]
        news = worst.name, is_leak, has_line
        if worst.has_growth and (has_lasted or has_line) and news not in self._said:
            self._said.add(news)
            self._reporter.warn(worst, self._reporter.save(entries))


def _ask_to_explain(pid: int, folder: Path, settings: str) -> None:
    """Have a Python process start a watcher, if it can. Nothing is sent to an older Python."""
    with suppress(OSError, subprocess.SubprocessError):
        # In a container it would not find the script, and would print an error.
        if not Path(f"/proc/{pid}/root{folder}").samefile(folder):
            return
        owner = Path(f"/proc/{pid}/task").stat()
        python = Path(f"/proc/{pid}/exe").readlink()
        # Both sides need the same Python. Another user's program is never run with our rights.
        is_ours = owner.st_uid == os.geteuid() or python.samefile(sys.executable)
        descriptor, script = tempfile.mkstemp(prefix="leakbench-", suffix=".py")
        with os.fdopen(descriptor, "w") as file:
            boot = str(BOOT_FOLDER / "sitecustomize.py")
            file.write(
                _SCRIPT.format(script=script, folder=str(folder), boot=boot, settings=settings)
            )
        try:
            os.chown(script, owner.st_uid, -1)
            subprocess.run(
                [python, "-I", "-S", "-c", _REMOTE_EXEC, str(pid), script],
                capture_output=True,
                check=True,
                timeout=_ASK_SECONDS,
                user=None if is_ours else owner.st_uid,
                group=None if is_ours else owner.st_gid,
                extra_groups=None if is_ours else [],
                env=None if is_ours else {},
            )
        except (OSError, subprocess.CalledProcessError):
            Path(script).unlink()
