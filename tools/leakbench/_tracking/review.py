"""A night's summary and page, made from what is stored of it and of the nights before it."""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from .._base.files import write_atomically
from .._records.privacy import scrub, scrub_records
from .._records.reader import Entry, RecordReader
from .._records.store import NIGHTS
from .._report.blocks import Heading
from .._report.markdown import to_markdown
from .._report.morning import Morning
from .._report.text import clip
from .baseline import Nights
from .compare import latest_records
from .nights import PAGE, machines_in

_REMARKS = ".remarks"  # what a night has to say that is in none of its records


class Review:
    def __init__(self, night: Path, reader: RecordReader, earlier: Sequence[Entry] = ()) -> None:
        """`earlier` has the entries of the machine's folder, if the caller has scanned it."""
        self._night = night
        tonight = reader.scan([night])
        entries = [*(earlier or reader.scan([night.parent])), *tonight]
        self._records = scrub_records(latest_records(tonight, reader))
        self._nights = Nights(night, list(dict.fromkeys(entries)), reader)
        self._standings = list(map(self._nights.standing, self._records))

    @property
    def morning(self) -> Morning:
        machine = self._night.parent
        commit = self._night.name.split("-")[1:2]
        failures, notes = _read_remarks(self._night)
        if left_out := self._nights.left_out(self._records):
            notes.append(clip(f"In the night before, and not in this one: {', '.join(left_out)}."))
        has_others = set(machines_in(machine.parent)) - {machine.name}
        flags = ["--machine", machine.name] if has_others else []
        if machine.parent.parts[-2:] != NIGHTS.parts:
            flags += ["--output", scrub(os.path.relpath(machine.parent))]
        # With its date, since a page that is no longer renewed would pass for a quiet night.
        day = max((record["created"][:10] for record in self._records), default="")
        title = ", commit ".join([f"leakbench nightly on {machine.name}, {day}", *commit])
        return Morning(title, self._standings, failures, notes, flags)

    def markdown(self) -> str:
        morning = self.morning
        return to_markdown([Heading(morning.title, level=1), *morning.blocks()]) + "\n"

    def write_page(self) -> Path:
        """Write the page to the same place each night, so that it can be bookmarked or served."""
        from .._report.page import morning_page  # which imports matplotlib

        page = self._night.parent / PAGE
        text = morning_page(self.morning, self._nights.timelines(self._records))
        write_atomically(page, text.encode(errors="backslashreplace"))
        return page


def save_remarks(night: Path, failures: Sequence[str], notes: Sequence[str]) -> None:
    remarks = {"failures": list(map(scrub, failures)), "notes": list(map(scrub, notes))}
    write_atomically(night / _REMARKS, json.dumps(remarks))


def _read_remarks(night: Path) -> tuple[list[str], list[str]]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # an older night has none
        remarks = json.loads((night / _REMARKS).read_bytes())
        return list(map(str, remarks["failures"])), list(map(str, remarks["notes"]))
    return [], []
