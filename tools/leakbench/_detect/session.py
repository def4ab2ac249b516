"""A watch over a job that is not ours: it warns, keeps a record up to date, and never raises."""

import itertools
import json
import os
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._base.files import make_ignored_folder, write_atomically
from .._base.harmless import reraise_if_from_handler, suppress
from .._base.ranks import Rank, current_rank
from .._base.text import format_table, plain, write_to_stderr
from .._base.units import STEP, Unit
from .._holders import largest_holdings, roots_of, tracing
from .._holders.bookkeeper import Roots
from .._holders.moments import is_safe
from .._holders.raw import is_own_file, is_user_file
from .._holders.roots import global_variables
from .._holders.whole_process import user_globals
from .._judge.decision import Decision, Verdict
from .._judge.ledger import Ending
from .._judge.limits import LOG_PER_STEP
from .._meters.table import label_of
from .._meters.trace import Pace
from .._records.privacy import scrub
from .._records.record import GROWTH, Record, figure_text
from .._records.scalars import ScalarLog
from .._records.store import HOME, RUNS, new_run_folder, save_record
from . import endings
from .endings import failing_frames, is_out_of_memory, release_memory, set_memory_aside
from .monitor import LoopOptions, Monitor, log_failure
from .options import DEFAULT_ALLOW
from .result import Result, make_record, prepare_records
from .sampler import JobMeters
from .wording import describe

# Shares of the job's time. Workers' readings and the probe for troughs each add half of the first.
PACE = Pace(share=0.003, overdraft=0.5)
TENSORBOARD_SHARE = 0.005
_SAVE_SHARE = 0.001
_MOST_SECONDS_UNSAVED = 60
_STOPPED = "Memory grew for long enough to cause a warning, and then stopped."
_numbers = itertools.count()


@dataclass(frozen=True)
class WatchedJob:
    name: str
    file: str | None
    allow: float | None = None  # None is the default, which also allows a small log
    ignore: tuple[str, ...] = ()
    output: Path | None = None

    def meters(self, without: Collection[str] = ()) -> JobMeters:
        is_exact = self.allow is not None and self.allow < DEFAULT_ALLOW
        return JobMeters(exact=is_exact, thrifty=True, without=without)

    def monitor(
        self, meters: JobMeters, roots: Roots, unit: Unit = STEP, *, is_main: bool = True
    ) -> Monitor:
        """Unless it `is_main`, as the loops of many workers are not, it is slower to search."""
        allow, log = (DEFAULT_ALLOW, LOG_PER_STEP) if self.allow is None else (self.allow, 0)
        return Monitor(
            meters,
            PACE,
            roots,
            LoopOptions(allow, unit, self.ignore, log, is_main=is_main),
        )


class Session:
    """One job, with a monitor for each kind of step that it takes."""

    def __init__(
        self, job: WatchedJob, scalar_log: ScalarLog | None, conclude: Callable[[Ending], Result]
    ) -> None:
        """`conclude` gives the job's result so far."""
        self.job, self.scalar_log = job, scalar_log
        self.notes: list[str] = []
        self.is_open = True
        self.verdict: Verdict | None = None  # the record's
        self._conclude = conclude
        self.most_gained = 0  # the record's too
        self._rank = self._find_rank()
        self.label = f"rank {self._rank.number}" if self._rank else ""
        # The job may change its working folder later.
        self._folder = (job.output or self._default_folder()).absolute()
        self._number = next(_numbers)  # the same in every rank, since all run one program
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self.is_busy = self._is_warning = False
        self._saved: Path | None = None
        self._save_at = 0.0
        self._warnings: dict[Unit, set[tuple[object, ...]]] = {}  # those that stand, by unit
        self._last_text = ""
        prepare_records()
        set_memory_aside()

    def _find_rank(self) -> Rank | None:
        return current_rank()

    def _default_folder(self) -> Path:
        with suppress(OSError):  # saving will say so, and the job must still run
            make_ignored_folder(HOME)
            if not self._rank:
                return new_run_folder()
        return RUNS / self._rank.launch if self._rank else RUNS

    @property
    def is_active(self) -> bool:
        return self.is_open and os.getpid() == self._pid  # and not in a forked worker

    def guarded(self, action: Callable[[], object]) -> None:
        """All work goes through here: a fault of leakbench's ends the watch, not the job."""
        # A finalizer or a signal handler that runs in the middle of our work may call a model.
        if not self.is_active or tracing.is_paused():
            return
        try:
            with tracing.paused(), self._lock:
                self._attempt(action)
        finally:
            endings.end_if_signalled()

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            self.is_busy = True
            if self.is_open:  # and not closed while this thread waited
                action()
        except Exception as error:
            reraise_if_from_handler(error)
            if self.is_open and is_out_of_memory(error):
                return  # the job's own allocation fails next, and that needs a report
            self.is_open = False
            tracing.stop_all()
            log_failure()
            self.say(scrub(plain(f"stopped watching, after {type(error).__name__}: {error}")))
        finally:
            self.is_busy = False

    def step(
        self,
        monitor: Monitor,
        count: int = 1,
        *,
        logs: bool = True,
        searches: bool = True,
        warns_from: int = 0,
    ) -> None:
        """Before step `warns_from`, only growth that has taken half of the free memory warns."""
        if monitor.step(count) and logs and self.scalar_log:
            self.scalar_log.log(monitor.steps, monitor.sampler.latest, may_count=is_safe())
        if monitor.is_due:
            self._warn(monitor, monitor.look(search=searches), warns_from)
        elif monitor.has_new_line:
            self._warn(monitor, monitor.decide(), warns_from)
        monitor.has_new_line = False
        if time.monotonic() >= self._save_at:  # for a job that is killed
            self.report("running", quietly=True)
            endings.report_on_sigterm()

    def _warn(self, monitor: Monitor, decision: Decision, warns_from: int) -> None:
        """Say what is new about a leak, if anything is."""
        if decision.verdict is Verdict.CLEAN and monitor.unit in self._warnings:
            self.forget(monitor)
            if not self._warnings:
                self.notes[:] = [*(note for note in self.notes if note != _STOPPED), _STOPPED]
                self._announce(monitor, monitor.result(decision), "the growth has stopped\n")
        elif decision.verdict is Verdict.LEAK or decision.provisional:
            result = monitor.result(decision)
            is_pressing = result.steps_left is not None and result.steps_left < monitor.steps
            if monitor.steps < warns_from and not is_pressing:
                return
            has_line = bool(result.kept_at) or any(holder.kept_at for holder in result.holders)
            if monitor.search.traced.has_just_begun(monitor.steps) and not has_line:
                self._save_at = 0  # in case the job does not live to see it
                return
            news = result.verdict, bool(result.holders), has_line
            as_leak = Verdict.LEAK, *news[1:]  # another monitor may be sure of it already
            is_known = any(said & {news, as_leak} for said in self._warnings.values())
            self._warnings.setdefault(monitor.unit, set()).add(news)
            if not is_known:
                self.notes[:] = [note for note in self.notes if note != _STOPPED]
                self._announce(monitor, result)

    def forget(self, monitor: Monitor) -> None:
        """Its warnings no longer stand."""
        self._warnings.pop(monitor.unit, None)

    def _announce(self, monitor: Monitor, shown: Result, news: str = "") -> None:
        whole = self.result("running")
        with monitor.sampler.meters.exclude_own_memory():
            self._is_warning = True
            self._print(shown, self._save(whole), news)
            self._is_warning = False

    def result(self, ending: Ending) -> Result:
        with self._lock:
            result = self._conclude(ending)
        name = f"{self.job.name}_rank{self._rank.number}" if self._rank else self.job.name
        notes = [*result.notes, *self.notes]
        return replace(result, name=name, origin="watch", notes=notes, ending=ending)

    def report(self, ending: Ending, *, quietly: bool = False) -> None:
        """Save the result so far and, unless `quietly`, print it."""
        started = time.monotonic()
        result = self.result(ending)
        place = self._save(result)
        if not quietly:
            self._print(result, place)
        now = time.monotonic()
        self._save_at = now + min((now - started) / _SAVE_SHARE, _MOST_SECONDS_UNSAVED)
        if ending != "running":
            self._save_at = min(self._save_at, now + 1)  # if the job goes on, that is soon untrue

    def report_out_of_memory(self, error: BaseException) -> None:
        """Say what holds the memory. It may follow `close`: a loop ends before its error shows."""
        if os.getpid() != self._pid:
            return
        release_memory()
        was_open, self.is_open = self.is_open, True
        self.guarded(lambda: self._report_holdings(error))
        self.is_open &= was_open

    def _report_holdings(self, error: BaseException) -> None:
        tracing.stop_all()
        result = self.result("out_of_memory")
        self._save(result)  # in case the search takes the last of the memory
        try:
            result = replace(result, holdings=largest_holdings(failing_frames(error)))
        except Exception as failure:
            reraise_if_from_handler(failure)
            log_failure()
            note = f"The search for what holds the memory failed with {type(failure).__name__}."
            result = replace(result, notes=[*result.notes, note])
        self._print(result, self._save(result))

    def _print(self, result: Result, saved_at: str, news: str = "") -> None:
        if (text := news + describe(result)) != self._last_text:
            self._last_text = text
            self.say(news + describe(result, saved_at))

    def _save(self, result: Result) -> str:
        """Replace this job's record. Returns where it is, or why it is not."""
        values = {"rank": self._rank.number} if self._rank else {}
        self.verdict, self.most_gained = result.verdict, result.most_gained
        try:
            saved = save_record(make_record(result, self.job.file, **values), self._folder)
            earlier, self._saved = self._saved, saved
            if earlier:
                earlier.unlink(missing_ok=True)
        except OSError as error:
            reraise_if_from_handler(error)
            return f"not saved: {error.strerror}: {self._folder}"
        return str(_shortest(saved))

    def close(self, last: Monitor | None) -> None:
        """After the last report. `last` is the monitor whose steps TensorBoard shows."""
        self.is_open = False
        if self.scalar_log and last:
            self.scalar_log.log(last.steps, last.sampler.latest, last=True, may_count=is_safe())
        rank, saved = self._rank, self._saved
        if rank and saved and (records := _gather_ranks(rank, self._number, saved)):
            write_to_stderr(f"\nleakbench: all ranks on this machine\n{_ranks_table(records)}\n")

    def say(self, text: str) -> None:
        label = f" ({plain(self.label)})" if self.label else ""
        # A progress bar may be on this line.
        start = "\n" if self._is_warning or "tqdm" in sys.modules or os.isatty(2) else ""
        write_to_stderr(f"{start}leakbench{label}: {text}\n")


def job_roots(*, at_any_moment: bool = False) -> dict[str, object]:
    """The names of the thread that calls. Between steps, a library's loop has some too."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    frames = [frame for frame in frames if not is_own_file(frame.f_code.co_filename)]
    users = [frame for frame in frames if at_any_moment and is_user_file(frame.f_code.co_filename)]
    frame = next(iter(users or frames), None)
    roots = roots_of(frame) if frame else {}
    # The script may have returned, and left only the frames that started it.
    if not frame or frame.f_code.co_filename == "<string>" or not roots:
        roots.update(global_variables(vars(sys.modules["__main__"])))
    if not at_any_moment:
        return roots
    # Frames come and go between two snapshots, so the names that last are tried first.
    lasting = user_globals()
    for name, value in roots.items():
        if lasting.setdefault(name, value) is not value:
            lasting[f"{frame.f_code.co_name if frame else 'local'}:{name}"] = value
    return lasting


def _shortest(path: Path) -> Path:
    with suppress(OSError, ValueError):
        return path.relative_to(Path.cwd())
    return path


def _gather_ranks(rank: Rank, watch: int, saved: Path) -> list[Record]:
    """Note that this rank's watch has ended. The last to do so gets all the records."""
    ended = saved.parent / f".ended-{rank.launch}-{watch}"
    write_atomically(ended / f"{rank.number}.rank", saved.name)
    if len(list(ended.glob("*.rank"))) < rank.on_this_machine:
        return []
    claimed = ended.with_name(f"{ended.name}-{rank.number}")
    try:
        ended.rename(claimed)
    except OSError:  # another rank ended in the same instant, and was quicker
        return []
    names = [file.read_text() for file in claimed.glob("*.rank")]
    shutil.rmtree(claimed, ignore_errors=True)
    records = [json.loads((saved.parent / name).read_bytes()) for name in names]
    return sorted(records, key=lambda record: record["settings"]["values"]["rank"])


def _ranks_table(records: Sequence[Record]) -> str:
    rows = [("rank", "verdict", "steps", "growth/step", "meter", "holder")]
    for record in records:
        seen = record["variants"]["observed"]
        rows.append(
            (
                str(record["settings"]["values"]["rank"]),
                str(seen["verdict"]),
                f"{seen['steps']:,}",
                "" if seen["verdict"] == "clean" else figure_text(seen, GROWTH),
                "" if seen["verdict"] == "clean" else label_of(seen["meters"].get(GROWTH, "")),
                seen["holders"][0]["path"] if seen["holders"] else "",
            )
        )
    return format_table(rows)
