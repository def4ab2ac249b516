"""`leakbench history`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..._base.errors import UsageError, unknown
from ..._base.files import check_writable, make_ignored_folder, write_atomically
from ..._base.text import plain
from ..._records.store import HOME, file_prefix
from ..._scenario.facts import BACKENDS

Name = Annotated[str, Argument(metavar="NAME|FILE", help="A scenario, or a file of your own.")]
Stores = Annotated[
    list[Path] | None,
    Argument(
        metavar="[FOLDER]...",
        help="Read these records, not those in .leakbench/.",
        show_default=False,
    ),
]
Backends = Annotated[
    list[str] | None, Option("--backend", metavar="BACKEND", help="Only this one. Repeatable.")
]
Plot = Annotated[
    Path | None,
    Option(
        "--plot", metavar="FILE", help="Save the plot as this PNG, SVG or PDF, not in .leakbench/."
    ),
]


def command(
    name: Name, stores: Stores = None, backends: Backends = None, plot: Plot = None
) -> None:
    """Show a scenario over time, as a Markdown table and a plot.

    Example: leakbench history hidden_state --backend cpu
    """
    from ..._tracking.changes import is_measured
    from ..._tracking.history import find_series, history_markdown
    from ..._tracking.index import Index
    from ..._tracking.nights import record_stores

    for backend in backends or ():
        if backend not in (*BACKENDS, "all"):
            raise unknown("backend", backend, (*BACKENDS, "all"))
    if plot:
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise UsageError(f"--plot {plot}: the name must end in .png, .svg or .pdf")
        check_writable(plot.parent)
    scenario = Path(name).stem if name.endswith(".py") else name
    chosen = backends if backends and "all" not in backends else ()
    index = Index()
    series = find_series(scenario, record_stores(stores or ()), chosen, index)
    print(history_markdown(series), flush=True)
    for problem in index.problems.values():
        print(plain(f"Left out: {problem}"), file=sys.stderr)
    if not any(is_measured(record) for records in series.values() for record in records):
        print("No plot: nothing was measured.", file=sys.stderr)
        return
    try:
        from ..._tracking.plot import history_plot
    except ImportError as error:
        raise UsageError(f"the plot needs matplotlib: {error}") from None

    plot = plot or make_ignored_folder(HOME) / "history" / f"{file_prefix(scenario)}png"
    write_atomically(plot, history_plot(series, plot.suffix[1:].lower()))
    print(plain(f"Plot: {plot}"), file=sys.stderr)
