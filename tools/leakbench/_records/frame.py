"""Records as a tidy DataFrame."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from .order import CommitGraph, in_version_order
from .reader import RecordReader
from .record import FIGURES, Record, backend_label, get_figure, measured_commit

_FACTS = (
    *("created", "scenario", "kind", "backend", "series", "variant", "status", "expected"),
    *("reason", "verdict", "size", "steps", "seed", "torch", "python", "commit", "holder"),
)
_COMMITS = ("edited", "project_commit", "leakbench_commit")


def meter_column(figure: str) -> str:
    return f"{figure.partition('_bytes')[0]}_meter"


def to_frame(records: Iterable[Record]) -> pd.DataFrame:
    """One row for each variant of each record. What was not measured is NaN, never zero."""
    rows = []
    for record in records:
        for name, variant in record["variants"].items():
            facts = {**record["environment"], **record["settings"], **record, **variant}
            facts |= {"series": backend_label(record), "variant": name, "reason": record["reason"]}
            facts["holder"] = variant["holders"][0]["path"] if variant["holders"] else None
            facts["leakbench_commit"] = record["environment"].get("commit")
            facts["commit"] = measured_commit(record).hash or None
            facts["edited"] = measured_commit(record).is_edited
            packages = " ".join(map("==".join, record.get("packages", {}).get(name, {}).items()))
            rows.append(
                [facts.get(fact) for fact in _FACTS]
                + [get_figure(variant, figure) for figure in FIGURES]
                + [variant["meters"].get(figure) for figure in FIGURES]
                + [packages or None]
                + [facts.get(fact) for fact in _COMMITS]
            )
    columns = [*_FACTS, *FIGURES, *map(meter_column, FIGURES), "packages", *_COMMITS]
    frame = pd.DataFrame(rows, columns=columns)
    frame["created"] = pd.to_datetime(frame["created"], utc=True, format="ISO8601", errors="coerce")
    return frame.astype(dict.fromkeys(FIGURES, "float64"))


def load(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The records in a file or below a folder, one row for each variant.

    `commit` is the measured project's, and rows follow its commit graph; repeats follow time.
    Skipped and failed records keep their rows, told apart by `status`, with NaN for figures.
    A file that does not open is named in a warning; if none opens, ValueError is raised.
    """
    reader = RecordReader(as_stored=True)
    if not (records := reader.load([Path(path)])):
        raise reader.first_problem(f"{path}: no records")
    for problem in reader.problems.values():
        warnings.warn(str(problem), stacklevel=2)
    return to_frame(in_version_order(records, CommitGraph(records, [Path(path)])))
