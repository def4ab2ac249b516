"""Look closely at what has grown, while the walk still has the objects at hand."""

from collections.abc import Sequence
from typing import Any

from .bounds import find_fills
from .entries import Entries
from .guards import guarded_capacity
from .piles import find_piles
from .snapshot import Fill, Snapshot
from .statements import Target, kept_at
from .walk import Walk

# Of the piles since each earlier snapshot: how many get a capacity, and how many a line.
_MAX_PILES = 16
_MAX_READ = 4


def examine(now: Snapshot, earlier: list[Snapshot], walk: Walk, subjects: Sequence[Any]) -> None:
    """Fill in `now.fills` and `now.lines`."""
    compared = [find_piles(before, now, 1) for before in earlier]
    piles = {pile.path: pile for found in compared for pile in found[:_MAX_PILES]}
    largest = {pile.path: pile for found in compared for pile in found[:_MAX_READ]}
    if not piles:
        return
    entries, guarded = Entries(walk, subjects), {}
    for pile in largest.values():
        target = Target(walk, pile)
        sites = target.sites(entries)
        if sites:
            now.lines[pile.owner] = kept_at(sites)
        if pile.items > 0 and (count := len(target.objects)):
            length = now.at(pile.owner).items
            if capacity := guarded_capacity(target, sites, length // count):
                guarded[pile.owner] = Fill(capacity * count, length)
    now.fills.update(find_fills(walk, list(piles.values()), guarded))
