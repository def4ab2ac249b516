"""From records to a report in any format, and on to a file or standard output.

No format sees a record before it is scrubbed.
"""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._base.errors import UsageError
from .._base.files import check_writable, write_atomically
from .._base.text import say
from .._records.order import in_version_order
from .._records.privacy import scrub_records
from .._records.record import Record
from .groups import in_order, make_cases
from .history import steps_along
from .markdown import markdown_report
from .outline import Block, ScriptFinder, step_blocks
from .text import spreadsheet_text


def render(
    records: Sequence[Record],
    name: str,
    earlier: Iterable[Record] = (),
    find_script: ScriptFinder = lambda _: None,
    alarms: Sequence[Block] = (),
) -> str | bytes:
    """`earlier` records add to the page's history, and to nothing else. `alarms` are a night's.

    Each format imports its own library, since each takes about half a second.
    """
    records = scrub_records(records)
    if name == "csv":
        return _csv(records)
    if name == "json":  # one array, which `report` and `compare` read like any file of records
        return "[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n"
    cases = make_cases(records)
    if name in ("png", "svg"):
        from .plot import curves_image

        return curves_image([case.current() for case in cases], name)
    script = find_script(cases[0].current().lead.record) if len(cases) == 1 else None
    lead = alarms or step_blocks(steps_along(in_order(records)))
    if name == "markdown":
        return markdown_report(cases, script, lead)
    from .page import html_report

    return html_report(cases, [*records, *scrub_records(earlier)], script, lead)


def _csv(records: Sequence[Record]) -> str:
    """The rows of `leakbench.load`. What was not measured is an empty cell."""
    from .._records.frame import to_frame

    frame = to_frame(in_version_order(records))
    for column in frame.select_dtypes(exclude=["number", "datetimetz"]):
        frame[column] = frame[column].map(
            lambda cell: spreadsheet_text(str(cell)), na_action="ignore"
        )
    return frame.to_csv(index=False, float_format="%.15g", lineterminator="\n")


def is_stream(output: Path | None) -> bool:
    return output is None or str(output) in ("-", "/dev/stdout")


def check_destination(output: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse it before any work is spent, and before it can replace what is being read."""
    if output is None or is_stream(output):
        return
    if output.is_dir():
        raise UsageError(f"-o {output} is a folder: name a file")
    if not output.exists():
        check_writable(output.parent)
    elif any(path.exists() and output.samefile(path) for path in inputs):
        raise UsageError(f"-o {output} would overwrite its own input")


def deliver(content: str | bytes, output: Path | None) -> None:
    """Always in UTF-8, which is what GitHub, a browser and Python will take it for."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if output is None or is_stream(output):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    elif output.exists() and not output.is_file():  # a pipe or a device must not be replaced
        output.write_bytes(data)
    else:
        write_atomically(output.resolve() if output.is_symlink() else output, data)
        say(f"Wrote {output}")
