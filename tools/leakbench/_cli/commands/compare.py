"""`leakbench compare`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..._base.text import plain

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


def command(before: Before, after: After, stores: Stores = None) -> None:
    """Print what changed beyond noise from A to B, and what differs in the environment.

    Of several runs in a folder or of a commit, the newest counts.

    Example: leakbench compare HEAD~1 HEAD
    """
    from ..._tracking.compare import compare
    from ..._tracking.index import Index
    from ..._tracking.nights import record_stores

    index = Index()
    print(compare(before, after, record_stores(stores or ()), index))
    for problem in index.problems.values():
        print(plain(f"Left out: {problem}"), file=sys.stderr)
