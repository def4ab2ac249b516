"""What the command prints and saves of a job: warnings as they come, and one report at the end."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace

from ..._base.ranks import Rank
from ..._base.text import plain, write_to_stderr
from ..._base.units import format_bytes
from ..._judge.decision import Verdict
from ..._judge.ledger import Ending
from ..._records.environment import machine_environment
from ..._records.record import Record
from ..record_file import RecordFile
from ..report import Row
from ..result import Result
from .accounts import Accounts
from .answer import Answer, answer_for
from .entry import Entry
from .observed import unexplained_entry
from .options import WatchOptions


class Reporter:
    def __init__(
        self, accounts: Accounts, name: str, options: WatchOptions, rank: Rank | None = None
    ) -> None:
        """`name` is the job's if no script gives it one, and `rank` is the command's own."""
        self._accounts = accounts
        self._name = name
        self._options = options
        self._label = f"rank {rank.number}" if rank else ""
        self._file = RecordFile(options.output, rank)
        self._machine = machine_environment()

    def entries(self, ending: Ending) -> list[Entry]:
        nothing = Result(
            Verdict.INCONCLUSIVE,
            "the program took no step",
            0,
            name="",
            origin="watch",
            ending=ending,
        )
        started = self._accounts.started
        return self._accounts.entries(ending) or [unexplained_entry(nothing, "", started, started)]

    def answer(self, entries: Sequence[Entry]) -> Answer:
        return answer_for(entries, self._accounts.started, time.monotonic())

    def save(self, entries: Sequence[Entry]) -> str:
        """Save the job's record, or one for each rank, and return where."""
        ranks = sorted({entry.rank for entry in entries if entry.rank is not None})
        groups = {rank: [entry for entry in entries if entry.rank == rank] for rank in ranks}
        records = [self._record(self.answer(group), rank) for rank, group in groups.items()]
        if rest := [entry for entry in entries if entry.rank is None]:
            whole = self.answer(entries)
            # A launcher that only waits for its ranks needs no record.
            is_needed = whole.worst.rank is None or any(entry.runs_a_model for entry in rest)
            records += [self._record(self.answer(rest), None)] if is_needed else []
        return self._file.replace(*records)

    def _record(self, answer: Answer, rank: int | None) -> Record:
        roots = [entry for entry in answer.listed if entry.is_root]
        scripts = [each.record for each in (*roots, answer.main, *answer.counted)]
        script = next((record for record in scripts if record["scenario"]), None)
        name = script["scenario"] if script else self._name
        record = answer.record(
            self._machine,
            name=name if rank is None else f"{name}_rank{rank}",
            file=script["file"] if script else None,
        )
        if rank is not None:
            record["settings"]["values"]["rank"] = rank
        return record

    def finish(
        self, entries: Sequence[Entry], more: Sequence[Row] = (), *, names_process: bool = False
    ) -> bool:
        """Print the job's report, with `more` rows. Return True if the options make it fail."""
        answer = self.answer(entries)
        process = answer.worst.name if names_process else ""
        self.say(answer.text(self.save(entries), more, process), is_sudden=bool(more))
        most = self._options.max_growth
        if most is not None and answer.most_gained > most:
            gained = format_bytes(answer.most_gained)
            self.say(f"the job gained {gained}, and --max-growth is {format_bytes(most)}")
            return True
        return self._options.fail_on_leak and answer.worst.verdict is Verdict.LEAK

    def warn(self, entry: Entry, saved_at: str) -> None:
        """Print one entry of a job that is still running."""
        alone = self.answer([replace(entry, is_root=True, least_share=0)])
        self.say(alone.text(saved_at), entry.name, is_sudden=True)

    def say(self, text: str, process: str = "", *, is_sudden: bool = False) -> None:
        """Print to stderr. If it `is_sudden`, a progress bar of the job's may be on this line."""
        label = f" ({plain(process or self._label)})" if process or self._label else ""
        start = "\n" if is_sudden or os.isatty(2) else ""
        write_to_stderr(f"{start}leakbench{label}: {text}\n")
