"""Making a user's text safe to print."""

import re

# Control characters, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """One line that cannot move the cursor or recolour a terminal."""
    one_line = re.sub(r"\s*[\r\n]\s*|\t", " ", str(text))
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], one_line)
