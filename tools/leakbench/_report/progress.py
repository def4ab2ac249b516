"""Running plans in view of the user: progress on stderr, and each record saved as it comes."""

import contextlib
import threading
from collections.abc import Generator, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn
from rich.text import Text

from .._base.text import plain
from .._records.record import Record
from .._records.store import save_record
from .._runner.options import Options
from .._runner.plan import Plan
from .._runner.run import run_plans
from .text import progress_line


def run_with_progress(
    plans: Sequence[Plan], options: Options, folder: Path
) -> Generator[Record, None, None]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(20), MofNCompleteColumn()
    bars = Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=4,
    )
    overall = bars.add_task("records", total=len(plans))
    tasks: dict[int, TaskID] = {}

    def on_progress(label: str, step: int | None, steps: int) -> None:
        thread = threading.get_ident()
        if step is None:
            bars.remove_task(tasks.pop(thread))
        elif thread in tasks:
            bars.update(tasks[thread], completed=step)
        else:
            tasks[thread] = bars.add_task(plain(label), total=steps)

    with bars, contextlib.closing(run_plans(plans, options, on_progress)) as records:
        for done, record in enumerate(records, 1):
            save_record(record, folder)
            bars.advance(overall)
            if not console.is_terminal:
                line = progress_line(record, done, len(plans))
                console.print(Text(plain(line)), soft_wrap=True)
            yield record
