"""`leakbench history`"""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .._base.errors import UsageError, unknown
from .._base.files import check_writable, make_ignored_folder, write_atomically
from .._base.text import say
from .._records.reader import RecordReader
from .._records.store import HOME, file_prefix
from .._report.history import history_markdown, make_timelines
from .._tracking.nights import record_stores
from . import flags

Folders = Annotated[
    list[Path] | None,
    Argument(
        metavar="[FOLDER]...",
        help="Read these records, not those in .leakbench/.",
        show_default=False,
    ),
]
OnlyBackends = Annotated[
    list[str] | None, Option("--backend", metavar="BACKEND", help="Only this one. Repeatable.")
]
Plot = Annotated[
    Path | None,
    Option(
        "--plot", metavar="FILE", help="Save the plot as this PNG, SVG or PDF, not in .leakbench/."
    ),
]


def history_command(
    name: flags.Name, stores: Folders = None, backends: OnlyBackends = None, plot: Plot = None
) -> None:
    """Show a scenario across commits and releases, as a Markdown table and a plot.

    Example: leakbench history hidden_state --backend cpu
    """

    flags.check_backends(backends or ())
    if plot:
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise UsageError(f"--plot {plot}: the name must end in .png, .svg or .pdf")
        check_writable(plot.parent)
    scenario = Path(name).stem if name.endswith(".py") else name
    stores, reader = record_stores(stores or ()), RecordReader()
    found = reader.scan(stores, scenario)
    chosen = [entry for entry in found if {"all", entry.series.backend} & set(backends or ["all"])]
    timelines = make_timelines(reader.open(chosen), stores)
    reader.refuse_newer_formats()
    if found and not chosen:
        raise UsageError(f"no records of {scenario} on {', '.join(backends or ())}")
    if not timelines:
        raise _why_none(scenario, stores, reader)
    print(history_markdown(timelines), flush=True)
    for problem in reader.problems.values():
        say(f"Left out: {problem}")
    if not any(timeline.columns for timeline in timelines):
        say("No plot: nothing was measured.")
        return
    if importlib.util.find_spec("matplotlib") is None:
        raise UsageError("the plot needs matplotlib")
    from .._report.history_plot import history_image

    plot = plot or make_ignored_folder(HOME) / "history" / f"{file_prefix(scenario)}png"
    write_atomically(plot, history_image(timelines, plot.suffix[1:].lower()))
    say(f"Plot: {plot}")


def _why_none(scenario: str, stores: Sequence[Path], reader: RecordReader) -> UsageError:
    if reader.problems:
        return reader.first_problem("")
    if known := {entry.series.scenario for entry in reader.scan(stores)}:
        return UsageError(f"no records: {unknown('scenario', scenario, known)}")
    where = ", ".join(map(str, stores)) or ".leakbench"
    return UsageError(f"no records in {where}: name a folder, or try `leakbench nightly`")
