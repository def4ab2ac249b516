"""Lines' figures as a plain-text table."""

from collections.abc import Sequence
from itertools import groupby
from textwrap import dedent

from .._base.units import format_bytes
from .rows import LineMemory


def format_lines(rows: Sequence[LineMemory]) -> str:
    """One block for each function, with CUDA's columns when the rows have them."""
    if not rows:
        return "No line of the chosen files ran."
    has_cuda = any(row.cuda_peak_bytes is not None for row in rows)
    header = ["Line", "Hits", "Heap peak", "Heap kept"]
    header += ["CUDA peak", "CUDA kept"] if has_cuda else []
    cells = [header, *(_cells(row, has_cuda) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]

    def align(figures: list[str], source: str) -> str:
        padded = (cell.rjust(width) for cell, width in zip(figures, widths, strict=True))
        return "  ".join([*padded, source]).rstrip()

    blocks = []
    for (file, function), group in groupby(rows, key=lambda row: (row.file, row.function)):
        members = list(group)
        sources = dedent("\n".join(row.source for row in members)).split("\n")
        lines = map(align, (_cells(row, has_cuda) for row in members), sources)
        blocks.append("\n".join([f"{file}: {function}", align(header, "Source"), *lines]))
    return "\n\n".join(blocks)


def _cells(row: LineMemory, has_cuda: bool) -> list[str]:
    cells = [str(row.line), str(row.hits)]
    sizes = [(row.peak_bytes, row.kept_bytes), (row.cuda_peak_bytes, row.cuda_kept_bytes)]
    for peak, kept in sizes if has_cuda else sizes[:1]:
        if peak is None or kept is None:
            cells += ["-", "-"]
        else:
            cells += [format_bytes(peak), format_bytes(kept, signed=True)]
    return cells
