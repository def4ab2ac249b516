"""Words and escaping that all reports share. Watched jobs and asv import this too."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from textwrap import dedent
from typing import Any

from .._base.text import plain
from .._base.units import format_bytes, format_count
from .._meters.table import is_count, label_of
from .._records.record import Record, VariantRecord, backend_label, measured_commit

LONGEST_TEXT = 600
_ENDINGS = {
    "running": "The job did not end by itself: it was killed, or is still running.",
    "signal": "The job was stopped by a signal.",
    "error": "The job ended with an error.",
    "out_of_memory": "The job ran out of memory.",
}

_LINE_COLUMNS = {
    "peak_bytes": "Heap peak",
    "kept_bytes": "Heap kept",
    "cuda_peak_bytes": "CUDA peak",
    "cuda_kept_bytes": "CUDA kept",
}


def clip(text: str, longest: int = LONGEST_TEXT) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def size_text(value: float | None, figure: str) -> str:
    return "skipped" if value is None else format_bytes(value, signed="per_step" in figure)


def status_text(record: Record) -> str:
    """The status, and what was expected where that differs."""
    status, expected = record["status"], record["expected"]
    if status in (expected, "skipped", "failed") or record["origin"] != "run":
        return status
    return f"{status} (expected {expected})" if expected else f"{status} (no expectation here)"


def package_texts(record: Record) -> list[str]:
    """Such as `tensordict 0.6.2 → 0.7.0`, from leaky to fixed."""
    versions: dict[str, dict[str, None]] = {}
    for _, own in sorted(record.get("packages", {}).items(), key=lambda entry: entry[0] != "leaky"):
        for name, version in own.items():
            versions.setdefault(name, {})[version] = None
    return [f"{name} {' → '.join(own)}" for name, own in versions.items()]


def packages_text(record: Record) -> str:
    return clip(", ".join(package_texts(record)), 200)


def ending_text(record: Record) -> str:
    """Empty for a job that finished, and for a scenario."""
    return _ENDINGS.get(record.get("ending", ""), "")


def growing_counts(variant: VariantRecord) -> list[str]:
    """Threads, descriptors and the like that grow, which may be all that a leak shows."""
    counts = ((meter, rate) for meter, rate in variant["growing"].items() if is_count(meter))
    return [f"{label_of(meter)} {format_count(rate)} a step" for meter, rate in counts]


def progress_line(record: Record, done: int, total: int) -> str:
    where = f"{record['scenario']} on {backend_label(record)}"
    where += f", {chosen}" if (chosen := record["environment"].get("chosen_package")) else ""
    if record["file"] and (commit := measured_commit(record)).hash:
        where += f", commit {commit}"
    return f"[{done}/{total}] {where}: {status_text(record)}"


def line_size(line: Mapping[str, Any], key: str) -> float | None:
    return line[key] if isinstance(line.get(key), int | float) else None


def line_columns(lines: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """The keys and titles of the figures that a table by line has."""
    return {
        key: title
        for key, title in _LINE_COLUMNS.items()
        if any(line_size(line, key) is not None for line in lines)
    }


def line_cells(line: Mapping[str, Any], columns: Iterable[str]) -> list[str]:
    sizes = {key: line_size(line, key) for key in columns}
    return [
        "-" if size is None else format_bytes(size, signed="kept" in key)
        for key, size in sizes.items()
    ]


def format_lines(lines: Sequence[Mapping[str, Any]]) -> str:
    """The table by line as plain text, with a block for each function."""
    columns = line_columns(lines)
    header = ["Line", "Hits", *columns.values()]
    cells = {
        id(line): [str(line["line"]), str(line["hits"]), *line_cells(line, columns)]
        for line in lines
    }
    widths = [max(map(len, column)) for column in zip(header, *cells.values(), strict=True)]

    def align(figures: list[str], source: str) -> str:
        return "  ".join([*map(str.rjust, figures, widths), source]).rstrip()

    blocks = []
    for (file, function), group in groupby(lines, lambda line: (line["file"], line["function"])):
        members = list(group)
        sources = dedent("\n".join(line["source"] for line in members)).split("\n")
        rows = map(align, (cells[id(line)] for line in members), sources)
        blocks.append("\n".join([f"{file}: {function}", align(header, "Source"), *rows]))
    return "\n\n".join(blocks)


_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~&$]
    | (?<![^\W_])_ | _(?![^\W_])   # inside a word, an underscore is no emphasis
    | :(?=//|[\w+-]+:) | (?<=www)\.  # GitHub's bare links and emoji
    | ^\# | \#$ | ^[-+=](?![\w.]) | ^:
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
# GitHub finds mentions and issue numbers after rendering, so a backslash would not stop
# `@torch.no_grad` from notifying somebody. An invisible word joiner does.
_REFERENCE = re.compile(r"@(?=\w)|#(?=\d)")


def markdown_text(text: object) -> str:
    """One line that renders as itself in a paragraph, a heading or a table's cell."""
    escaped = _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", plain(text).strip()))
    return without_references(escaped)


def without_references(escaped: str) -> str:
    return _REFERENCE.sub(r"\g<0>&#8288;", escaped)


def markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> str:
    """A table without a final newline. Cells are escaped; the columns in `right` align right."""
    return _table([list(map(markdown_text, cells)) for cells in (header, *rows)], right)


def linked_table(rows: Sequence[Mapping[str, str]]) -> str:
    """The cells are Markdown already, and the first row's keys are the titles."""
    return _table([list(rows[0]), *(list(row.values()) for row in rows)], ())


def _table(rows: Sequence[Sequence[str]], right: Collection[int]) -> str:
    rule = ["--:" if column in right else "---" for column in range(len(rows[0]))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [rows[0], rule, *rows[1:]])


def markdown_code(text: str, language: str = "") -> str:
    """A fenced block that nothing in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence + language, *code_lines(text), fence])


def markdown_span(text: str) -> str:
    """Code within a line, though not within a table."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if len(fence) > 1 else ""
    return f"{fence}{pad}{plain(text)}{pad}{fence}"


def code_lines(text: str) -> list[str]:
    return [plain(line.expandtabs(4)) for line in re.split(r"\r\n?|\n", text.rstrip("\r\n"))]


def spreadsheet_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = plain(text)
    return f"'{text}" if re.match(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]", text) else text
