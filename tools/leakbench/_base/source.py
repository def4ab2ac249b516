"""Lines of the user's source, as they may be shown and stored."""

import linecache
import re
import tokenize

from .interrupts import suppress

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
