"""The one error that the command shows as a single line."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Bad input: a wrong name, flag, scenario file or record."""


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    """An error that offers the nearest known name, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    if nearest:
        hint = f"did you mean {nearest[0]}?"
    else:
        hint = f"choose from {', '.join(names)}" if names else "there are none"
    return UsageError(f"unknown {what} {name!r}: {hint}")
