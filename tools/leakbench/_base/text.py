"""Printing safely: a user's text, and to a job's stderr."""

import io
import re
import sys
from collections.abc import Sequence

from .interrupts import suppress

# Control characters, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """One line that cannot move the cursor or recolour a terminal."""
    one_line = re.sub(r"\s*[\r\n]\s*|\t", " ", str(text))
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], one_line)


def say(message: object) -> None:
    """A line of progress. It goes to stderr, so that the output is the result alone."""
    print(plain(message), file=sys.stderr, flush=True)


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
