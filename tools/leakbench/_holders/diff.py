"""Name the places where memory piles up between two snapshots."""

from . import paths
from .bounds import bound_of
from .census import UNROOTED_PREFIX
from .changes import Change, rank
from .evidence import evidence_for
from .graphs import shows_saved_tensors
from .holder import Holder, describe_gain
from .piles import Pile, find_piles, largest_part
from .raw import collector_paused
from .snapshot import Snapshot
from .usage import Usage

_MAX_HOLDERS = 10
# Beside the largest holder that has no bound, one with less than this share is a distraction.
_MIN_SHARE = 0.001
# What the search cannot weigh is at most about this large: a node without its saved tensors, a
# node with them, a thread's stack, and the buffers behind a descriptor.
_NODE_BYTES, _NODE_WITH_TENSORS_BYTES, _THREAD_BYTES, _DESCRIPTOR_BYTES = 2**10, 2**20, 2**23, 2**16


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
    is_chain = path == pile.path and _has_deepened(path, before, after)
    if is_chain:
        path, *others = _carriers(path, before, after)
        if others:
            gain += f" (also held by {', '.join(_variable(other) for other in others[:3])})"
    shown = paths.display(path)
    # Nodes outside autograd, behind no new tensor, are XLA's operations awaiting a sync.
    is_lazy_chain = paths.GRAPH not in path and pile.gain.tensors <= 0
    evidence = evidence_for(path, pile.gain, before, after, is_chain=is_chain or is_lazy_chain)
    if pile.objects > 0 and path.startswith(UNROOTED_PREFIX):
        if path == pile.path:
            shown += _attributes(inside)
        if pile.objects == after.exit_callbacks - before.exit_callbacks:
            shown = shown.replace(UNROOTED_PREFIX, "<atexit callback's ", 1)
        elif evidence != "test-capture":
            evidence = "unrooted"
    return Holder(
        shown,
        pile.gain.bytes / steps if pile.gain.bytes >= steps else None,
        gain,
        evidence,
        bound_of(pile, before, after, steps),
        after.lines.get(pile.path, ()),
        _unweighed(pile.gain, is_lazy=is_lazy_chain) / steps,
    )


def _unweighed(gain: Usage, *, is_lazy: bool) -> int:
    node = _NODE_BYTES if shows_saved_tensors() and not is_lazy else _NODE_WITH_TENSORS_BYTES
    counts = (
        (gain.nodes, node),
        (gain.threads, _THREAD_BYTES),
        (gain.descriptors, _DESCRIPTOR_BYTES),
    )
    return sum(max(count, 0) * size for count, size in counts)


def _variable(graph_path: str) -> str:
    return paths.display(paths.parent(graph_path))


def _attributes(changes: list[Change]) -> str:
    """Such as `.{a, b}`, for an instance whose gain is spread over its attributes."""
    growing = sorted(changes, key=lambda change: -rank(change.total))
    steps = [paths.last_step(change.path) for change in growing if rank(change.total) > 0]
    names = [step[1:] for step in steps if step.startswith(".")][:4]
    return "" if not names else f".{names[0]}" if len(names) == 1 else f".{{{', '.join(names)}}}"


def _has_deepened(path: str, before: Snapshot, after: Snapshot) -> bool:
    return after.depth(path) > before.depth(path)


def _carriers(path: str, before: Snapshot, after: Snapshot) -> list[str]:
    """Of the variables that reach one growing chain, those that carry it from step to step.

    `logits` reaches all that `state` does, but only the old `state` is a link in the new chain.
    """
    carriers = [
        other
        for other, graph in after.graphs.items()
        if graph.group == after.graphs[path].group
        and other in before.graphs
        and not other.startswith(UNROOTED_PREFIX)  # a tensor that the chain itself has saved
        and _has_deepened(other, before, after)
        and before.graphs[other].newest_edge in after.inner_edges
    ]
    return sorted(carriers, key=lambda other: -after.graphs[other].newest_edge) or [path]
