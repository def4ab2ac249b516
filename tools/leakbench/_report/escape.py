"""Text from users and exceptions, made harmless for Markdown and for spreadsheets."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from .._base.text import plain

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
