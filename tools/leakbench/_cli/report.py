"""`leakbench report`"""

import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .._base.errors import UsageError, unknown
from .._base.text import say
from .._envs.builder import parse_index
from .._records.reader import RecordReader
from .._records.record import Record
from .._records.store import latest_run_folder, record_files
from .._releases.runs import run_versions
from .._releases.side_by_side import exit_code
from .._report.formats import check_destination, deliver, is_stream
from .._report.groups import split
from .._report.outline import Block
from .._scenario.catalogue import FOLDER, select_scenarios
from . import flags
from .flags import chosen_versions

FORMATS = ("markdown", "csv", "json", "html", "png", "svg")
HISTORY_RECORDS = 200  # of each scenario

Sources = Annotated[
    list[str] | None,
    Argument(
        metavar="[RECORD|FOLDER|NAME|FILE.py]...",
        help="Records to report, or scenarios to run first.  [default: the latest run]",
        show_default=False,
    ),
]
Format = Annotated[
    str | None,
    Option(
        "--format",
        metavar="FORMAT",
        help=f"{', '.join(FORMATS)}.  [default: by the ending of -o, or else markdown]",
    ),
]


def report_command(
    sources: Sources = None,
    format_name: Format = None,
    output: flags.OutputFile = None,
    backends: flags.Backends = None,
    python: flags.Python = None,
    torch: flags.Releases = None,
    packages: flags.Packages = None,
    commits: flags.Commits = None,
    index_url: flags.IndexUrl = None,
    size: flags.Size = "small",
    steps: flags.Steps = None,
    seed: flags.Seed = 0,
    sets: flags.Sets = None,
    repeat: flags.Repeat = 1,
    jobs: flags.Jobs = None,
    timeout: flags.Timeout = None,
    memory_cap: flags.MemoryCap = None,
) -> int:
    """Write a bug report from records, or for a scenario.

    A scenario that is named runs first. The flags from --backend on are those of `run`.

    Example: leakbench report hidden_state --repeat 3 -o report.md
    """
    format_name = _choose_format(format_name, output)
    options = flags.make_options(
        backends, python, size, steps, seed, sets, repeat, jobs, timeout, memory_cap
    )
    names = [source for source in sources or () if _is_scenario(source)]
    paths = [Path(source) for source in sources or () if source not in names]
    if not names and (torch or packages or commits or options != flags.make_options()):
        raise UsageError("flags such as --backend and --repeat apply to a run: name a scenario")
    scenarios = select_scenarios(names) if names else []
    versions = chosen_versions(
        scenarios, torch or (), packages or (), commits or (), python, index_url
    )
    options = replace(options, index=parse_index(index_url))
    to_read = paths if sources else [latest_run_folder()]
    files = [Path(file) for path in to_read for file in record_files(path)]
    check_destination(output, [*files, *map(Path, names)])
    records = _read(to_read, as_stored=format_name in ("csv", "json"))
    fresh = run_versions(scenarios, options, versions) if names else []
    records += [record for run in fresh for record in run]

    from .._export.for_record import script_for
    from .._report.formats import render
    from .._report.markdown import ISSUE_LIMIT

    # Records that were named may be somebody else's, so only this folder's runs get its history.
    earlier = _earlier(records) if format_name == "html" and not paths else []
    report = render(
        records,
        format_name,
        earlier,
        find_script=lambda record: script_for(record, [*map(Path, names)]),
        alarms=[] if names else _alarms(to_read),
    )
    deliver(report, output)
    if format_name == "markdown" and len(report) > ISSUE_LIMIT:
        say(f"Its rows alone pass the {ISSUE_LIMIT:,} characters of an issue: name fewer records.")
    return exit_code(versions, fresh) if names else 0


def _alarms(paths: Sequence[Path]) -> Sequence[Block]:
    """Return a night's open alarms, if that is what is reported: its records alone look fine."""
    from .._tracking.nights import is_finished_night
    from .._tracking.review import Review

    if len(paths) > 1 or not is_finished_night(paths[0].resolve()):
        return []
    return Review(paths[0].resolve(), RecordReader()).morning.alarm_blocks()


def _choose_format(name: str | None, output: Path | None) -> str:
    if name is None:
        ending = output.suffix[1:].lower() if output else ""
        name = ending if ending in (*FORMATS, "htm") else "markdown"
    name = {"md": "markdown", "htm": "html"}.get(name.lower(), name.lower())
    if name not in FORMATS:
        raise unknown("format", name, FORMATS)
    if name == "png" and is_stream(output) and sys.stdout.isatty():
        raise UsageError("a PNG cannot be shown in the terminal: give -o FILE")
    if name in ("png", "svg", "html") and importlib.util.find_spec("matplotlib") is None:
        raise UsageError(f"--format {name} needs matplotlib: install it, or use Markdown")
    return name


def _is_scenario(source: str) -> bool:
    """A bare word that names nothing on disk counts too, so that it gets the nearest name."""
    path = Path(source)
    if path.is_dir() and any(path.glob("*.py")) and not any(record_files(path)):
        return True
    is_word = source == path.name and not path.suffix
    if is_word:
        return not path.exists() or (FOLDER / f"{source}.py").exists()
    return path.suffix == ".py" and not path.is_dir()


def _read(paths: Sequence[Path], *, as_stored: bool) -> list[Record]:
    """A file that was named must open. In a folder, one that does not is named and left out."""
    reader = RecordReader(as_stored=as_stored)
    records = reader.load(path for path in paths if not path.is_dir())
    if reader.problems:
        raise reader.first_problem("")
    for folder in filter(Path.is_dir, paths):
        reader.problems.clear()
        if not (found := reader.load([folder])):
            raise reader.first_problem(f"{folder}: no records in this folder")
        reader.refuse_newer_formats()
        for problem in reader.problems.values():
            say(f"leakbench: left out {problem}")
        records += found
    return records


def _earlier(records: Sequence[Record]) -> list[Record]:
    from .._tracking.nights import record_stores

    reader, names = RecordReader(), {record["scenario"] for record in records}
    by_name = split(reader.scan(record_stores(())), lambda entry: entry.series.scenario)
    wanted = (entries for entries in by_name if entries[0].series.scenario in names)
    return list(reader.open(entry for entries in wanted for entry in entries[-HISTORY_RECORDS:]))
