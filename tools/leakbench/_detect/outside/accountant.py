"""Keep the accounts of a job that the command has started, on a thread beside its supervisor."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..._base.children import signal_name
from ..._base.ranks import current_rank
from ..._base.text import plain, write_to_stderr
from ..._judge.decision import Verdict
from ..._judge.ledger import Ending
from ..._meters.process import descendants
from ..._records.privacy import scrub
from ..._report.remarks import Topic
from ..monitor import log_failure
from ..report import Row, format_report
from ..session import MOST_SECONDS_UNSAVED
from ..statement import StatedRecord
from .accounts import Accounts
from .entry import with_doubt, without_number
from .observed import stated_entry
from .options import WatchOptions
from .reporter import Reporter
from .supervisor import Supervisor

_SAVE_SHARE = 0.005  # of one core
_LAST_WORDS_SECONDS = 1  # for the processes that end because the first one has
_NO_PYTHON = "No Python process of this command explained itself, so the work may be elsewhere."


class Accountant:
    """A fault in here ends the watch, and never the job."""

    def __init__(
        self, supervisor: Supervisor, command: list[str], folder: Path, options: WatchOptions
    ) -> None:
        self._supervisor = supervisor
        self._pids = {supervisor.pid}  # as the guard knows them
        self._messages: dict[str, int] = {}  # by process, the number that were printed
        self._speakers: dict[str, str] = {}  # by kind of process, the one whose warnings are
        self._leaking: set[str] = set()  # the unexplained processes that have drawn a warning
        self._is_unsaved = self._has_failed = False
        self._saved_at = self._save_at = time.monotonic()
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._attempt, args=[self._run], daemon=True)
        self._attempt(lambda: self._start(Path(command[0]).stem, folder, options))

    def _start(self, name: str, folder: Path, options: WatchOptions) -> None:
        root = self._supervisor.pid
        self._accounts = Accounts(root, self._list_pids, folder, allow=options.allow or 0)
        self._reporter = Reporter(self._accounts, name, options, current_rank())
        self._thread.start()

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            self._has_failed = True
            log_failure()
            why = scrub(plain(f"{type(error).__name__}: {error}"))
            write_to_stderr(f"leakbench: stopped watching, after {why}\n")

    def _list_pids(self) -> list[int]:
        guard = self._supervisor.guard
        pids = [pid for pid in descendants(os.getpid()) if pid != guard.pid]
        for pid in self._pids.symmetric_difference(pids):
            guard.tell("-" if pid in self._pids else "+", pid)
        self._pids = set(pids)
        return pids

    def _run(self) -> None:
        while True:
            self._update()
            now = time.monotonic()
            is_old = now - self._saved_at >= MOST_SECONDS_UNSAVED
            if is_old or (self._is_unsaved and now >= self._save_at):
                self._save()
            if self._is_over.wait(self._accounts.interval):
                return

    def _update(self) -> None:
        for record in self._accounts.update():
            # Until then no folder is made, since the job may yet list the one that it runs in.
            entry = stated_entry(record)
            self._is_unsaved |= entry.runs_a_model or bool(entry.holder)
            self._print_messages(record, entry.name)

    def _print_messages(self, record: StatedRecord, name: str) -> None:
        statement = record["process"]
        identity = statement["identity"]
        messages = statement["messages"][self._messages.get(identity, 0) :]
        if not messages:
            return
        self._messages[identity] = len(statement["messages"])
        # Thirty workers with one leak must not give thirty warnings.
        if self._speakers.setdefault(without_number(name), identity) != identity:
            return
        process = "" if statement["pid"] == self._supervisor.pid else name
        saved_at = "" if self._is_over.is_set() else self._save()
        for message in messages:
            report = format_report(message["report"], "", saved_at) if message["report"] else ""
            self._reporter.say(message["text"] + report, process, is_sudden=True)

    def _save(self) -> str:
        """Save the record so far, in case the command is killed too, and warn of silent leaks."""
        started = time.thread_time()
        entries = self._reporter.entries("running")
        saved_at = self._reporter.save(entries)
        for entry in entries:
            is_silent_leak = entry.verdict is Verdict.LEAK and not entry.is_explained
            if is_silent_leak and entry.name not in self._leaking:
                self._leaking.add(entry.name)
                self._reporter.warn(entry, saved_at)
        self._is_unsaved = False
        self._saved_at = time.monotonic()
        self._save_at = self._saved_at + (time.thread_time() - started) / _SAVE_SHARE
        return saved_at

    def close(self, code: int) -> int:
        """Report on the job, which has ended with this code. Return the command's."""
        fails = []
        self._is_over.set()
        if not self._has_failed:
            self._thread.join()
        if not self._has_failed:
            self._attempt(lambda: fails.append(self._finish(code)))
        return code or int(any(fails))

    def _finish(self, code: int) -> bool:
        deadline = time.monotonic() + _LAST_WORDS_SECONDS
        self._update()
        while time.monotonic() < deadline and any(p.record for p in self._accounts.live.values()):
            time.sleep(_LAST_WORDS_SECONDS / 50)
            self._update()
        ending: Ending = "signal" if code < 0 else "error" if code else "finished"
        entries = self._reporter.entries(ending)
        if not any(entry.is_explained for entry in entries):
            entries = [with_doubt(entry, _NO_PYTHON) for entry in entries]
        says_how = any(entry.record.get("ending") == "out_of_memory" for entry in entries)
        is_killed = code < 0 and not says_how
        ended = [(Topic.ENDED.name, f"the job was killed by {signal_name(-code)}")] * is_killed
        return self._reporter.finish(entries, [*ended, *self._left_running()])

    def _left_running(self) -> list[Row]:
        names = sorted({process.pages.name for process in self._accounts.live.values()})
        note = f"The job has left {', '.join(names)} running. What that does next is not judged."
        return [(Topic.NOTE.name, scrub(note))] if names else []
