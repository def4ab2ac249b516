"""Comparing two sets of records, each given as a file, a folder or a commit."""

import functools
import os
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from .._base.errors import UsageError
from .._records.record import Record
from .._scenario.catalogue import CHECKOUT
from .index import Entry, Index
from .pairing import latest_records, pair_up, partner
from .tables import bullets, comparison_blocks, series_name


def compare(before: str, after: str, stores: Sequence[Path], index: Index) -> str:
    """Markdown. A commit's records are looked for in `stores`."""
    stored = functools.cache(lambda: index.scan(stores))
    old, new = (_side(name, stores, stored, index) for name in (before, after))
    pairs = pair_up(old, new)
    if not pairs:
        raise UsageError(f"{before} and {after} have no scenario and backend in common")
    alone = [
        f"Only in {name}: {', '.join(names)}"
        for name, records, others in ((before, old, new), (after, new, old))
        if (names := [series_name(it) for it in records if not partner(it, others)])
    ]
    return "\n\n".join(filter(None, [*comparison_blocks(pairs), bullets(alone)]))


def _side(
    name: str, stores: Sequence[Path], stored: Callable[[], list[Entry]], index: Index
) -> list[Record]:
    known_problems = len(index.problems)
    if os.path.lexists(name):
        entries = index.scan([Path(name)])
    else:
        commit = _full_hash(name)
        entries = [entry for entry in stored() if entry.commit.startswith(commit)]
        if len({entry.commit for entry in entries}) > 1:
            raise UsageError(f"{name} is the start of more than one commit: give more of it")
        if not entries:
            index.refuse_newer_formats()
            where = ", ".join(map(str, stores)) or ".leakbench"
            raise UsageError(f"no records of commit {commit[:8]} in {where} (see --records)")
    records = latest_records(entries, index)
    index.refuse_newer_formats()
    if not records:
        problems = list(index.problems.values())[known_problems:]
        raise problems[0] if problems else UsageError(f"{name}: no records")
    return records


def _full_hash(name: str) -> str:
    """A hash needs no repository: another machine's records may be of commits unknown here."""
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
    try:
        done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True)
    except (OSError, ValueError, subprocess.CalledProcessError):
        if re.fullmatch(r"[0-9a-fA-F]{4,64}", name):
            return name.lower()
        raise UsageError(f"{name}: no such file, folder or commit") from None
    return done.stdout.strip()
