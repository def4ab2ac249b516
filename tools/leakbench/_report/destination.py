"""Where a report or a script goes: a file, or standard output."""

import sys
from collections.abc import Iterable
from pathlib import Path

from .._base.errors import UsageError
from .._base.files import check_writable, write_atomically
from .._base.text import say


def is_stream(output: Path | None) -> bool:
    return output is None or str(output) in ("-", "/dev/stdout")


def check_destination(output: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse it before any work is spent, and before it can replace what is being read."""
    if output is None or is_stream(output):
        return
    if output.is_dir():
        raise UsageError(f"-o {output} is a folder: name a file")
    if not output.exists():
        check_writable(output.parent)
    elif any(path.exists() and output.samefile(path) for path in inputs):
        raise UsageError(f"-o {output} would overwrite its own input")


def deliver(content: str | bytes, output: Path | None) -> None:
    """Always in UTF-8, which is what GitHub, a browser and Python will take it for."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if output is None or is_stream(output):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    elif output.exists() and not output.is_file():  # a pipe or a device must not be replaced
        output.write_bytes(data)
    else:
        write_atomically(output.resolve() if output.is_symlink() else output, data)
        say(f"Wrote {output}")
