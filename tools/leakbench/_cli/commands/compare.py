"""`leakbench compare`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..._base.text import say
from ..._records.index import RecordReader

Before = Annotated[str, Argument(metavar="A", help="Before: a record file, a folder or a commit.")]
After = Annotated[str, Argument(metavar="B", help="After: a record file, a folder or a commit.")]
Stores = Annotated[
    list[Path] | None,
    Option(
        "--records",
        metavar="DIR",
        help="Look for a commit's records here, not under .leakbench/. Repeatable.",
    ),
]
Fail = Annotated[
    bool,
    Option(
        "--fail-on-regression",
        help="Exit with 1 if a figure rose beyond noise, a leak is new, or a run broke.",
    ),
]


def command(
    before: Before, after: After, stores: Stores = None, fail_on_regression: Fail = False
) -> int:
    """Print what changed beyond noise from A to B, and what differs in the environment.

    Of several runs in a folder or of a commit, the newest counts. A commit is one of the
    repository that you are in.

    Example: leakbench compare HEAD~1 HEAD
    """
    from ..._tracking.compare import compare
    from ..._tracking.nights import record_stores

    reader = RecordReader()
    text, is_worse = compare(before, after, record_stores(stores or ()), reader)
    print(text, flush=True)
    for problem in reader.problems.values():
        say(f"Left out: {problem}")
    return int(fail_on_regression and is_worse)
