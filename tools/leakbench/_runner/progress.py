"""Running plans in view of the user: progress on stderr, and each record saved as it comes."""

import contextlib
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path

from .._base.text import plain, say
from .._records.record import Record
from .._records.store import save_record
from .._report.text import progress_line
from .options import Options
from .plan import Plan
from .run import OnProgress, run_plans


def run_and_save(
    plans: Sequence[Plan], options: Options, folder: Path, *, bars: bool = True
) -> Generator[Record, None, None]:
    """Without `bars` it does not need rich, which asv's environments lack."""
    with contextlib.ExitStack() as stack:
        on_progress = on_record = None
        if bars and sys.stderr.isatty():
            on_progress, on_record = stack.enter_context(_progress_bars(len(plans)))
        records = stack.enter_context(contextlib.closing(run_plans(plans, options, on_progress)))
        for done, record in enumerate(records, 1):
            save_record(record, folder)
            if on_record:
                on_record()
            else:
                say(progress_line(record, done, len(plans)))
            yield record


@contextlib.contextmanager
def _progress_bars(total: int) -> Iterator[tuple[OnProgress, Callable[[], None]]]:
    """What to call as a worker makes a step, and as a record is done."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(20), MofNCompleteColumn()
    bars = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    overall = bars.add_task("records", total=total)
    tasks: dict[int, TaskID] = {}

    def on_progress(label: str, step: int | None, steps: int) -> None:
        thread = threading.get_ident()
        if step is None:
            bars.remove_task(tasks.pop(thread))
        elif thread in tasks:
            bars.update(tasks[thread], completed=step)
        else:
            tasks[thread] = bars.add_task(plain(label), total=steps)

    with bars:
        yield on_progress, lambda: bars.advance(overall)
