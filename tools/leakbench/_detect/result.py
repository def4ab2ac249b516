"""What `check` and `watch` return."""

import html
import os
import urllib.parse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._records.store import new_run_folder, save_record
from .answer import ResultData
from .record import make_record
from .wording import describe


@dataclass(frozen=True)
class Result(ResultData):
    def __str__(self) -> str:
        return describe(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str | None:
        """In a notebook: the report, above the curve."""
        if self.measured is None:
            return None
        from .._report.formats import render  # matplotlib, which a job must not pay for

        curve = urllib.parse.quote(render([make_record(self)], "svg"))
        image = f'<img alt="Memory against steps" src="data:image/svg+xml,{curve}">'
        return f"<pre>{html.escape(str(self))}</pre>{image}"

    def save(self, folder: str | os.PathLike[str] | None = None) -> Path:
        """Write the record into `folder`, or under .leakbench/runs/, and return its path."""
        return save_record(make_record(self), new_run_folder() if folder is None else Path(folder))
