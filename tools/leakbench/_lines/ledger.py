"""Share out changes of memory among the lines that are running."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .._base.source import shown_lines
from .cuda import CudaUse
from .rows import LineMemory


class Line(NamedTuple):
    file: str
    number: int
    function: str


@dataclass(slots=True)
class _Totals:
    hits: int = 0
    peak: int = 0
    kept: int = 0
    cuda_peak: int = 0
    cuda_kept: int = 0
    active: int = 0
    reserved: int = 0


class LineTotals:
    def __init__(self) -> None:
        self._totals: dict[Line, _Totals] = {}
        # For each profiled frame on the stack: its running line, and the levels at its start.
        self._running: list[tuple[Line, int, int] | None] = []
        self._level = self._cuda_level = 0

    def advance(self, level: int, highest: int, cuda: CudaUse) -> None:
        """Charge a stretch of the program to every running line, callers included."""
        charged = set()
        for line, start, cuda_start in filter(None, self._running):
            if line not in charged:  # a recursive call runs one line in several frames
                charged.add(line)
                totals = self._totals[line]
                totals.kept += level - self._level
                totals.peak = max(totals.peak, highest - start)
                totals.cuda_kept += cuda.level - self._cuda_level
                totals.cuda_peak = max(totals.cuda_peak, cuda.highest - cuda_start)
                totals.active = max(totals.active, cuda.highest)
                totals.reserved = max(totals.reserved, cuda.reserved)
        self._level, self._cuda_level = level, cuda.level

    def enter_frame(self, line: Line) -> None:
        """A generator goes on in the middle of a line that has run, which is not a new hit."""
        self._running.append(
            (line, self._level, self._cuda_level) if line in self._totals else None
        )

    def start_line(self, line: Line) -> None:
        self._totals.setdefault(line, _Totals()).hits += 1
        self._running[-1] = line, self._level, self._cuda_level

    def leave_frame(self) -> None:
        self._running.pop()

    def rows(self, *, heap: bool, cuda: bool) -> list[LineMemory]:
        """Each function's lines together, in the order of the source."""
        first_line: dict[tuple[str, str], int] = {}
        for line in sorted(self._totals):
            first_line.setdefault((line.file, line.function), line.number)
        sources = {file: shown_lines(file) for file in {line.file for line in self._totals}}
        return [
            LineMemory(
                file=Path(line.file).name,
                function=line.function,
                line=line.number,
                source="".join(sources[line.file][line.number - 1 : line.number]),
                hits=totals.hits,
                peak_bytes=totals.peak if heap else None,
                kept_bytes=totals.kept if heap else None,
                cuda_active_bytes=totals.active if cuda else None,
                cuda_reserved_bytes=totals.reserved if cuda else None,
                cuda_peak_bytes=totals.cuda_peak if cuda else None,
                cuda_kept_bytes=totals.cuda_kept if cuda else None,
            )
            for line, totals in sorted(
                self._totals.items(),
                key=lambda item: (
                    item[0].file,
                    first_line[item[0].file, item[0].function],
                    item[0].function,
                    item[0].number,
                ),
            )
        ]
