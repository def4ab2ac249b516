"""Name the places where memory piles up between two snapshots."""

from . import paths
from .bounds import bound_of
from .changes import Change, rank
from .collector import collector_paused
from .evidence import evidence_for
from .holder import Holder, describe_gain
from .paths import UNROOTED_PREFIX
from .piles import Pile, find_piles, largest_part
from .share import most_bytes
from .snapshot import Snapshot

_MAX_HOLDERS = 10
# Beside the largest holder that has no bound, one with less than this share is a distraction.
_MIN_SHARE = 0.001


def find_holders(before: Snapshot, after: Snapshot, steps: int) -> list[Holder]:
    """What grew in the `steps` steps between two snapshots of the same roots, largest first."""
    if steps < 1:
        raise ValueError(f"steps must be 1 or more, not {steps}")
    with collector_paused():
        found: list[tuple[int, Holder]] = []
        largest_unbounded = 0
        for pile in find_piles(before, after, steps):
            size = rank(pile.gain)
            if size < _MIN_SHARE * largest_unbounded:
                break
            holder = _holder(pile, before, after, steps)
            is_excused = holder.bound is not None or holder.evidence == "test-capture"
            if len(found) < _MAX_HOLDERS or not (is_excused or largest_unbounded):
                found.append((size, holder))
            elif largest_unbounded:
                break
            if not is_excused and holder.evidence != "unrooted":
                largest_unbounded = largest_unbounded or size
        # A name is of more use than a type, so what no root reaches leads only if it dwarfs it.
        found.sort(key=lambda it: -it[0] * (0.1 if it[1].evidence == "unrooted" else 1))
        return [holder for _, holder in found]


def _holder(pile: Pile, before: Snapshot, after: Snapshot, steps: int) -> Holder:
    # Follow the bulk of the gain inwards: `losses[*]` becomes `losses[*] -> grad_fn`.
    path, inside = pile.path, pile.inside
    while largest := largest_part(inside, pile.gain):
        path, inside = largest.path, largest.children
    gain = describe_gain(pile.gain, steps, items=pile.items)
    if is_chain := bool(pile.carriers):
        path, *others = pile.carriers
        if others:
            gain += f" (also held by {', '.join(_variable(other) for other in others[:3])})"
    shown = paths.display(path)
    evidence = evidence_for(path, pile, before, after, is_chain=is_chain)
    if pile.objects > 0 and path.startswith(UNROOTED_PREFIX):
        if path == pile.path:
            shown += _attributes(inside)
        if pile.is_atexit:
            shown = shown.replace(UNROOTED_PREFIX, "<atexit callback's ", 1)
        elif evidence != "test-capture":
            evidence = "unrooted"
    return Holder(
        shown,
        pile.gain.bytes / steps if pile.gain.bytes >= steps else None,
        gain,
        evidence,
        bound_of(pile, before, after, steps),
        after.lines.get(pile.owner, ()),
        most_bytes(pile.gain, is_lazy=evidence == "pending-sync") / steps,
    )


def _variable(graph_path: str) -> str:
    return paths.display(paths.parent(graph_path))


def _attributes(changes: list[Change]) -> str:
    """Such as `.{a, b}`, for an instance whose gain is spread over its attributes."""
    growing = sorted(changes, key=lambda change: -rank(change.total))
    steps = [paths.last_step(change.path) for change in growing if rank(change.total) > 0]
    names = [step[1:] for step in steps if step.startswith(".")][:4]
    return "" if not names else f".{names[0]}" if len(names) == 1 else f".{{{', '.join(names)}}}"
