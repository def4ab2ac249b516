"""What holds the memory, from two snapshots, and which line keeps it, from tracing a few steps."""

from .holder import Holder, Holding, SourceLine
from .observe import Observer
from .roots import roots_of
from .searcher import Searcher, largest_holdings
from .whole_process import count_instances

__all__ = [
    "Holder",
    "Holding",
    "Observer",
    "Searcher",
    "SourceLine",
    "count_instances",
    "largest_holdings",
    "roots_of",
]
