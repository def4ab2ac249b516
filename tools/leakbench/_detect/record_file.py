"""The record of a job that is still running, which each newer one replaces."""

from pathlib import Path

from .._base.files import make_ignored_folder
from .._base.harmless import reraise_if_from_handler, suppress
from .._base.ranks import Rank
from .._records.record import Record
from .._records.store import HOME, RUNS, new_run_name, save_record


class RecordFile:
    """No folder is made before the first record is saved."""

    def __init__(self, output: Path | None, rank: Rank | None) -> None:
        # The job may change its working folder later.
        self._home = None if output else HOME.absolute()
        self._folder = (output or RUNS / (rank.launch() if rank else new_run_name())).absolute()
        self._saved: list[Path] = []

    def replace(self, *records: Record) -> str:
        """Save the job's record, or one for each rank. Return where, or why that failed."""
        earlier = self._saved.copy()
        try:
            if self._home:
                make_ignored_folder(self._home)
            for record in records:
                self._saved.append(save_record(record, self._folder))
            for path in earlier:
                path.unlink(missing_ok=True)
                self._saved.remove(path)
        except OSError as error:
            reraise_if_from_handler(error)
            return f"not saved: {error.strerror}: {self._folder}"
        return str(_shortest(self._saved[0] if len(records) == 1 else self._folder))


def _shortest(path: Path) -> Path:
    with suppress(OSError, ValueError):
        return path.relative_to(Path.cwd())
    return path
