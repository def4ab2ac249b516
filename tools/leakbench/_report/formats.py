"""From records to a report in any format. No format sees a record before it is scrubbed."""

import json
from collections.abc import Iterable, Sequence

from .._records.privacy import scrub_records
from .._records.record import Record
from .escape import spreadsheet_text
from .groups import make_cases
from .markdown import markdown_report
from .repeat import ScriptFinder


def render(
    records: Sequence[Record],
    name: str,
    earlier: Iterable[Record] = (),
    find_script: ScriptFinder = lambda _: None,
) -> str | bytes:
    """`earlier` records add to the page's history, and to nothing else.

    Each format imports its own library, since each takes about half a second.
    """
    records = scrub_records(records)
    if name == "csv":
        return _csv(records)
    if name == "json":  # one array, which `report` and `compare` read like any file of records
        return "[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n"
    cases = make_cases(records)
    if name in ("png", "svg"):
        from .curves import curves_image

        return curves_image([case.current() for case in cases], name)
    script = find_script(cases[0].current().lead.record) if len(cases) == 1 else None
    if name == "markdown":
        return markdown_report(cases, script)
    from .page import html_report

    return html_report(cases, [*records, *scrub_records(earlier)], script)


def _csv(records: Sequence[Record]) -> str:
    """The rows of `leakbench.load`. What was not measured is an empty cell."""
    from .._records.frame import to_frame

    frame = to_frame(records)
    for column in frame.select_dtypes(exclude=["number", "datetimetz"]):
        frame[column] = frame[column].map(lambda it: spreadsheet_text(str(it)), na_action="ignore")
    return frame.to_csv(index=False, float_format="%.15g", lineterminator="\n")
