"""One table for the ranks of a machine, printed by the last of them to end."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from .._base.files import write_atomically
from .._base.ranks import Rank
from .._base.text import format_table
from .._meters.table import label_of
from .._records.record import GROWTH, Record, figure_text


def gather(rank: Rank, watch: int, saved: Path) -> list[Record]:
    """Note that this rank's watch has ended. The last to do so gets all the records."""
    ended = saved.parent / f".ended-{rank.launch}-{watch}"
    write_atomically(ended / f"{rank.number}.rank", saved.name)
    if len(list(ended.glob("*.rank"))) < rank.on_this_machine:
        return []
    claimed = ended.with_name(f"{ended.name}-{rank.number}")
    try:
        ended.rename(claimed)
    except OSError:  # another rank ended in the same instant, and was quicker
        return []
    names = [file.read_text() for file in claimed.glob("*.rank")]
    shutil.rmtree(claimed, ignore_errors=True)
    records = [json.loads((saved.parent / name).read_bytes()) for name in names]
    return sorted(records, key=lambda record: record["settings"]["values"]["rank"])


def table(records: Sequence[Record]) -> str:
    rows = [("rank", "verdict", "steps", "growth/step", "meter", "holder")]
    for record in records:
        seen = record["variants"]["observed"]
        rows.append(
            (
                str(record["settings"]["values"]["rank"]),
                str(seen["verdict"]),
                f"{seen['steps']:,}",
                "" if seen["verdict"] == "clean" else figure_text(seen, GROWTH),
                "" if seen["verdict"] == "clean" else label_of(seen["meters"].get(GROWTH, "")),
                seen["holders"][0]["path"] if seen["holders"] else "",
            )
        )
    return format_table(rows)
