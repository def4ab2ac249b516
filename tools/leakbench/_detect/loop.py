"""The watch over one of the user's loops, which prints its own reports and saves its own record."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from .._base.ranks import Rank, current_rank
from .._base.text import write_to_stderr
from .._base.unpatched import time
from .._holders.moments import is_recording
from .._judge.decision import Verdict
from .._judge.ledger import Ending
from .._records.scalars import ScalarLog
from . import endings
from .record_file import RecordFile
from .result import Result, make_record, prepare_records
from .session import MOST_SECONDS_UNSAVED, Session, WatchedJob, job_roots, with_holdings
from .wording import describe

NO_STEP = "no step of the loop was seen"
_LONG_PASS = 8  # steps; tracing goes on from one shorter pass to the next
_SAVE_SHARE = 0.001  # of the job's time

open_loops: list["Loop"] = []


class Loop:
    """The passes that add up to one result. It never keeps the iterable alive.

    Nothing refers back to it: as garbage, it would be freed in the middle of the next loop's trace.
    """

    def __init__(self, job: WatchedJob, output: Path | None, scalar_log: ScalarLog | None) -> None:
        self.unnamed: dict[str, object] = {}
        self.monitor = job.monitor(job.meters(), partial(_roots, self.unnamed))
        self.is_closed = self.awaits_clearing = False
        self._job = job
        self._rank = current_rank()
        self.session = Session(scalar_log, partial(_say, self._rank))
        self._record = RecordFile(output, self._rank)
        self._reported_at = self._ended_at = 0
        self._save_at = 0.0
        self._printed: list[Verdict] = []
        self._last_text = ""
        prepare_records()
        open_loops.append(self)

    def step(self) -> None:
        if is_recording():
            return
        news = self.session.step(self.monitor)
        if news and news.warning:
            whole = self.result("running")
            with self.monitor.sampler.meters.exclude_own_memory():
                self._print(news.warning, self._save(whole), news.heading, is_warning=True)
        # The job may not live to see the warning, which waits for a line.
        elif time.monotonic() >= self._save_at or (news and news.decision.provisional):
            self._save_now("running")
            endings.report_on_sigterm()

    def end_pass(self) -> None:
        """Short epochs must not each cost a record, nor repeat a verdict."""
        is_first = not self._reported_at
        steps = self.monitor.steps
        if is_first or steps - self._ended_at >= _LONG_PASS:
            self.monitor.search.traced.interrupt(steps)
        self._ended_at = steps
        self.awaits_clearing = is_first and steps > 0 and self.monitor.decide().findings.has_growth
        if self.awaits_clearing:
            # What a first epoch has gathered may be cleared after its loop, so the verdict waits.
            self._reported_at = steps
            self._save_now("running")
        elif steps > 1.25 * self._reported_at:
            self.report_so_far()

    def result(self, ending: Ending) -> Result:
        result = Result(Verdict.INCONCLUSIVE, NO_STEP, 0)
        if self.monitor.steps:
            result = self.monitor.conclude(ending, is_over=ending != "running")
        name = f"{self._job.name}_rank{self._rank.number}" if self._rank else self._job.name
        notes = [*result.notes, *self.session.notes]
        return replace(result, name=name, origin="watch", notes=notes, ending=ending)

    def report_so_far(self) -> None:
        self.report("finished", unless=self._printed)

    def report(self, ending: Ending, unless: list[Verdict] | None = None) -> None:
        """Save the result, and print it unless it has one of these verdicts."""
        self._reported_at = self.monitor.steps
        result, place = self._save_now(ending)
        if result.verdict not in (unless or ()):
            self._printed.append(result.verdict)
            self._print(result, place)

    def report_out_of_memory(self, error: BaseException) -> None:
        def report() -> None:
            result, _ = self._save_now("out_of_memory")  # the search may take the last of it
            result = with_holdings(result, error)
            self._print(result, self._save(result))

        self.session.after_out_of_memory(report)

    def close(self, ending: Ending = "finished") -> None:
        if not self.is_closed:
            self.is_closed = True
            open_loops.remove(self)
            self.session.guarded(lambda: self._close(ending))

    def _close(self, ending: Ending) -> None:
        if self.monitor.steps:
            self.report(ending, unless=self._printed[-1:])
        self.monitor.search.traced.stop()
        self.session.close(self.monitor if self.monitor.steps else None)

    def _save_now(self, ending: Ending) -> tuple[Result, str]:
        """Save the result so far, and plan the next record for a job that may be killed."""
        started = time.monotonic()
        result = self.result(ending)
        place = self._save(result)
        now = time.monotonic()
        # If the job goes on, any other ending is soon untrue.
        longest = MOST_SECONDS_UNSAVED if ending == "running" else 1
        self._save_at = now + min((now - started) / _SAVE_SHARE, longest)
        return result, place

    def _save(self, result: Result) -> str:
        rank = self._rank.number if self._rank else None
        return self._record.replace(make_record(result, self._job.file, rank=rank))

    def _print(
        self, result: Result, saved_at: str, heading: str = "", *, is_warning: bool = False
    ) -> None:
        if (text := heading + describe(result)) != self._last_text:
            self._last_text = text
            _say(self._rank, heading + describe(result, saved_at), is_warning=is_warning)


def _say(rank: Rank | None, text: str, *, is_warning: bool = False) -> None:
    label = f" (rank {rank.number})" if rank else ""
    # A progress bar may be on this line.
    start = "\n" if is_warning or "tqdm" in sys.modules or os.isatty(2) else ""
    write_to_stderr(f"{start}leakbench{label}: {text}\n")


def _roots(unnamed: Mapping[str, object]) -> Mapping[str, object]:
    roots = job_roots()
    roots.update(unnamed)
    return roots
