"""Name what holds the memory: two snapshots of what the user's names reach, and their diff."""

from .diff import find_holders
from .holder import Bound, Holder, Holding, SourceLine
from .holdings import largest_holdings
from .instances import count_instances
from .roots import roots_of
from .searcher import Searcher, take_snapshot
from .share import explains
from .snapshot import Snapshot

__all__ = [
    "Bound",
    "Holder",
    "Holding",
    "Searcher",
    "Snapshot",
    "SourceLine",
    "count_instances",
    "explains",
    "find_holders",
    "largest_holdings",
    "roots_of",
    "take_snapshot",
]
