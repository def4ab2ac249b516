"""Paths from a root to a group of objects: steps joined in one string, each closed by `END`.

All items of a container share the step `[*]`, so a list of a million tensors is two paths.
"""

from collections.abc import Iterator

END = "\0"
ITEM = "[*]"
# The items of a data set that are skimmed. It is shown as `ITEM`.
SKIMMED = ITEM + "\1"
ATTRIBUTE = ".*"
GRAPH = " -> grad_fn"
UNROOTED_PREFIX = "<unrooted "

_MAX_DEPTH = 48


def root(name: str) -> str:
    return name.replace(END, "") + END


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


def steps(path: str) -> list[str]:
    return path.split(END)[:-1]


def lineage(path: str) -> Iterator[str]:
    """A path, and each shorter one back to its root."""
    while path:
        yield path
        path = parent(path)


def display(path: str) -> str:
    return path.replace(END, "").replace(SKIMMED, ITEM)
