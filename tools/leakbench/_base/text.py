"""Showing a user's text and source lines safely, and printing to a job's stderr."""

import io
import linecache
import re
import sys
import tokenize
from collections.abc import Sequence

from .harmless import suppress

# Control characters, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """One line that cannot move the cursor or recolour a terminal."""
    one_line = re.sub(r"\s*[\r\n]\s*|\t", " ", str(text))
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], one_line)


def say(message: object) -> None:
    """A line of progress. It goes to stderr, so that the output is the result alone."""
    print(f"{plain(message)}\n", end="", file=sys.stderr, flush=True)  # whole, beside other threads


def format_table(rows: Sequence[Sequence[str]]) -> str:
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def write_to_stderr(text: str) -> None:
    """In one piece, so that ranks do not interleave, and without an error if the stream fails."""
    stream = sys.stderr
    with suppress(OSError, ValueError, AttributeError, RuntimeError):
        if type(stream) is io.TextIOWrapper and type(stream.buffer) is io.BufferedWriter:
            # Text that stays in the buffer fails again at exit, and turns exit code 0 into 120.
            stream.buffer.raw.write(text.encode(stream.encoding, "backslashreplace"))
        else:
            stream.write(text)
            stream.flush()


_OPENING = re.compile(r"""\w*(['"])(?:\1\1)?""")
_Position = tuple[int, int]


def shown_lines(file: str, last: int | None = None) -> list[str]:
    """A file's lines up to the `last`, with no comments and with `...` in each string literal.

    Either may hold a password. Nothing is left in `linecache`. There are no lines past what can be
    read as Python.
    """
    lines = _read(file)
    literals, whole = _literals(lines, last or len(lines))
    shown = [line.rstrip() for line in lines[:whole]]
    for (first, start), (final, end) in reversed(literals):
        if lines[first - 1][start] == "#":
            shown[first - 1] = shown[first - 1][:start].rstrip()
            continue
        opening = next(_OPENING.finditer(lines[first - 1], start))[0]
        quotes = opening.lstrip("bfrtuBFRTU")
        rest = quotes + shown[final - 1][end:]
        if first < final:
            shown[first:final] = [*["..."] * (final - first - 1), f"...{rest}"]
            rest = ""
        if first < final or end - start > len(opening) + len(quotes):
            shown[first - 1] = f"{shown[first - 1][:start]}{opening}...{rest}"
    return shown


def _read(file: str) -> list[str]:
    cached = linecache.cache.get(file, ())  # a notebook's cells are only there
    if len(cached) > 2:
        return list(cached[2])
    with suppress(OSError, SyntaxError, ValueError), tokenize.open(file) as source:
        return source.readlines()
    return []


def _literals(lines: list[str], last: int) -> tuple[list[tuple[_Position, _Position]], int]:
    """Where each string or comment starts and ends, and how many lines were read to their end."""
    found: list[tuple[_Position, _Position]] = []
    opened: list[_Position] = []  # since Python 3.12, an f-string is several tokens
    whole = 0
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(iter(lines).__next__):
            kind = tokenize.tok_name[token.type]
            if kind == "ERRORTOKEN" and token.string in ("'", '"'):
                break
            if kind in ("STRING", "COMMENT") or kind.endswith("STRING_START"):
                opened.append(token.start)
            if kind in ("STRING", "COMMENT") or kind.endswith("STRING_END"):
                start = opened.pop()
                if not opened:
                    found.append((start, token.end))
            if kind in ("NEWLINE", "NL") and not opened and (whole := token.start[0]) >= last:
                break
    return [span for span in found if span[1][0] <= whole], whole
