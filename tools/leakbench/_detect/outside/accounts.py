"""The job's accounts: every process that it has had, by its own word or as seen from outside."""

import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ..._base.harmless import suppress
from ..._judge.ledger import Ending
from ..._judge.limits import ALIKE, FEWEST_STEPS
from ..._meters.pages import oom_kills, pages_of
from ..._meters.process import is_running
from ..statement import StatedRecord
from .commons import Commons
from .entry import Entry
from .observed import Observed, stated_entry

_SHORTEST_INTERVAL = 0.05
_LONGEST_INTERVAL = 0.5  # which a job reaches after five minutes
_INTERVAL_SHARE = 1 / 600  # of the job's time so far
_CPU_SHARE = 0.005  # of one core, for the quick meters, and as much for the slow ones
_EARLY_SHARE = 0.04


class Accounts:
    def __init__(
        self,
        root: int,
        list_pids: Callable[[], list[int]],
        folder: Path,
        *,
        allow: float,
        is_attached: bool = False,
    ) -> None:
        """`list_pids` gives the job's processes, parents first. Their records come to `folder`."""
        self.started = self._read_slowly_at = time.monotonic()
        self.interval = _SHORTEST_INTERVAL  # until the next update
        self.live: dict[str, Observed] = {}  # by identity
        self._root = root
        self._list_pids = list_pids
        self._folder = folder
        self._allow = allow
        self._is_attached = is_attached
        self._files: dict[str, tuple[tuple[int, int], StatedRecord]] = {}  # each with its version
        self._closed: dict[tuple[object, ...], Entry] = {}  # by kind, the one that gained most
        self._last_root: Observed | None = None  # it is closed only with the job's exit status
        self._root_ending: Ending | None = None
        self._oom_kills = oom_kills()
        self._commons = Commons(self.started, allow)

    def update(self) -> list[StatedRecord]:
        """Read every process and every record, and return the records that are new."""
        now = time.monotonic()
        cpu_started = time.thread_time()
        ended = self._read_processes(now)
        records = list(self._read_records(ended))
        killed = self._killed_for_memory(ended)
        for process in ended.values():
            self._close(process, "out_of_memory" if process is killed else None)
        self._close_unseen(now)
        if any(process.is_root for process in self.live.values()):
            self._commons.read(now, self.live.values())
        slowest = min(_INTERVAL_SHARE * (now - self.started), _LONGEST_INTERVAL)
        affordable = (time.thread_time() - cpu_started) / _CPU_SHARE
        self.interval = max(_SHORTEST_INTERVAL, slowest, min(affordable, 2 * self.interval))
        if now >= self._read_slowly_at:
            self._read_slow_meters(now)
        return records

    def _read_slow_meters(self, now: float) -> None:
        """A young job gets more than its share, so that it has readings enough for a verdict."""
        cpu_started = time.thread_time()
        for process in self.live.values():
            process.read_slow_meters(now)
        cost = time.thread_time() - cpu_started
        needed = (now - self.started) / (ALIKE * FEWEST_STEPS)
        self._read_slowly_at = now + min(max(needed, cost / _EARLY_SHARE), cost / _CPU_SHARE)

    def _read_processes(self, now: float) -> dict[str, Observed]:
        """Return, by identity, the processes that have ended or exec'd since the last reading."""
        ended = self.live
        by_pid = {process.pid: process for process in ended.values()}
        live = {}
        for pid in self._list_pids():
            if not (pages := pages_of(pid)):
                continue
            if pages.identity in ended:
                process = ended.pop(pages.identity)
            else:
                process = Observed(
                    pid,
                    pages,
                    now,
                    by_pid.get(pages.parent),
                    allow=self._allow,
                    is_root=pid == self._root,
                    is_attached=self._is_attached,
                )
            by_pid[pid] = live[pages.identity] = process
            process.add(now, pages)
        self.live = live
        for process in ended.values():
            process.ended = now
        return ended

    def _read_records(self, ended: dict[str, Observed]) -> Iterator[StatedRecord]:
        with suppress(OSError), os.scandir(self._folder) as files:
            for file in files:
                if record := file.name.endswith(".json") and self._read_if_new(file):
                    identity = record["process"]["identity"]
                    if process := self.live.get(identity) or ended.get(identity):
                        process.take(record)
                    yield record

    def _read_if_new(self, file: os.DirEntry[str]) -> StatedRecord | None:
        with suppress(OSError, ValueError):
            status = file.stat()
            version = status.st_ino, status.st_mtime_ns
            if file.name not in self._files or self._files[file.name][0] != version:
                self._files[file.name] = version, json.loads(Path(file).read_bytes())
                return self._files[file.name][1]
        return None

    def _killed_for_memory(self, ended: dict[str, Observed]) -> Observed | None:
        """Return the largest process that has just ended, if the kernel has killed one."""
        if not ended:
            return None
        before = self._oom_kills
        self._oom_kills = oom_kills()
        sudden = [each for each in ended.values() if not each.has_finished]
        largest = max(sudden, key=lambda process: process.pages.own, default=None)
        return largest if self._oom_kills > before else None

    def _close(self, process: Observed, ending: Ending | None) -> None:
        for name, (_, record) in list(self._files.items()):
            if record is process.record:
                self._forget(name)
        has_execed = any(other.is_root for other in self.live.values())
        if process.is_root and not has_execed:
            self._last_root = process
            self._root_ending = ending
            return
        for entry in process.entries(ending):
            _keep(self._closed, replace(entry, is_root=False))

    def _close_unseen(self, now: float) -> None:
        """Enter the records of processes that came and went between two readings."""
        for name, (_, record) in list(self._files.items()):
            statement = record["process"]
            is_unseen = statement["identity"] not in self.live and statement["made"] < now
            if is_unseen and (statement["is_final"] or not is_running(statement["pid"])):
                _keep(self._closed, self._unseen_entry(record))
                self._forget(name)

    def _unseen_entry(self, record: StatedRecord) -> Entry:
        has_seen_root = self._last_root or any(each.is_root for each in self.live.values())
        is_root = record["process"]["pid"] == self._root and not has_seen_root
        return replace(stated_entry(record), is_root=is_root)

    def _forget(self, name: str) -> None:
        del self._files[name]
        with suppress(OSError):
            (self._folder / name).unlink()

    def entries(self, ending: Ending) -> list[Entry]:
        """Return all entries, one of each kind. `ending` is the job's."""
        entries = list(self._closed.values())
        if self._last_root:
            is_killed = ending == "signal" or self._is_attached
            entries += self._last_root.entries((is_killed and self._root_ending) or ending)
        for process in self.live.values():
            entries += process.entries("running" if ending == "running" else None)
        entries += [
            self._unseen_entry(record)
            for _, record in self._files.values()
            if record["process"]["identity"] not in self.live
        ]
        entries += self._commons.entries("running" if ending == "running" else "finished")
        kinds: dict[tuple[object, ...], Entry] = {}
        for entry in entries:
            _keep(kinds, entry)
        return list(kinds.values())


def _keep(kinds: dict[tuple[object, ...], Entry], entry: Entry) -> None:
    """Keep one entry of each kind, since a long job has thousands of workers."""
    kinds[entry.kind] = _merged(kinds[entry.kind], entry) if entry.kind in kinds else entry


def _merged(one: Entry, other: Entry) -> Entry:
    """Return the entry that gained more, with the longer life and the later end of the two."""
    kept = max(one, other, key=lambda entry: (entry.summary["most_gained"], entry.variant["steps"]))
    longer = max(one, other, key=lambda entry: entry.ended - entry.started)
    ended = max(one.ended, other.ended)
    started = longer.started if longer.ended == ended else ended - (longer.ended - longer.started)
    return replace(
        kept,
        started=started,
        began=min(one.began, other.began),
        ended=ended,
        is_certain=one.is_certain or other.is_certain,
        count=one.count + other.count,
    )
