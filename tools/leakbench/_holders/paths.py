"""Paths from a root to a group of objects: steps joined in one string, each closed by `END`.

All items of a container share the step `[*]`, so a list of a million tensors is two paths.
"""

import re
from collections.abc import Iterator

END = "\0"
ITEM = "[*]"
# The items that a data set had from the start, apart from those added since. It is shown as `ITEM`.
FIRST_ITEM = ITEM + "\1"
ATTRIBUTE = ".*"
GRAPH = " -> grad_fn"
PARTS = (ITEM, FIRST_ITEM, ATTRIBUTE, GRAPH)
UNROOTED_PREFIX = "<unrooted "

_MAX_DEPTH = 48


def root(name: str) -> str:
    return name.replace(END, "") + END


def root_of(path: str) -> str:
    return path[: path.find(END) + 1]


def extend(path: str, step: str) -> str:
    """The path one step on. A linked structure folds back, so its links pile up in one place."""
    depth = path.count(END)
    if depth >= 5:
        pair = f"{END}{last_step(path)}{END}{step}{END}"
        if path.count(pair) >= 2:
            return path[: path.index(pair) + len(pair)]
        if depth >= _MAX_DEPTH:
            return path
    return f"{path}{step}{END}"


def parent(path: str) -> str:
    """The path one step back; empty for a root."""
    return path[: path.rfind(END, 0, -1) + 1]


def last_step(path: str) -> str:
    return path[path.rfind(END, 0, -1) + 1 : -1]


def name_in(step: str) -> str:
    """The variable, attribute or key that a step ends with; empty for an item."""
    named = re.search(r"""\[['"](.*)['"]\]$|(\w+)$""", step)
    return named[1] or named[2] or "" if named else ""


def steps(path: str) -> list[str]:
    return path.split(END)[:-1]


def lineage(path: str) -> Iterator[str]:
    """A path, and each shorter one back to its root."""
    while path:
        yield path
        path = parent(path)


def display(path: str) -> str:
    return path.replace(END, "").replace(FIRST_ITEM, ITEM)
