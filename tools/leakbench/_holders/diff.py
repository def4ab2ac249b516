"""Make a holder of a place that grew: its name, its kind and what it may weigh."""

import re

from .._base.units import KIB, MIB
from . import paths
from .graphs import shows_saved_tensors
from .holder import Bound, Holder
from .paths import UNROOTED_PREFIX
from .places import Change, Place, largest_part
from .roots import LAST_ERROR, THREAD_PREFIX
from .snapshot import Snapshot, Usage

# torch's own names for them, which are not the user's to choose.
_HOOK_TABLE = re.compile(
    r"\._(global_)?(forward|backward|post_accumulate_grad|(load_)?state_dict|optimizer_\w+)"
    r"(_pre|_post)?_hooks\0$"
)
# What Python cannot see. A small tensor's C++ half and a node measure 400 to 700 B on the heap.
_TENSOR_BYTES, _NODE_BYTES = KIB, KIB + KIB // 2
# A node whose tensors are hidden, as on torch 2.9 and XLA, may hold a layer's activations.
_OPAQUE_NODE_BYTES = MIB
_THREAD_BYTES = 8 * MIB  # the default stack
_DESCRIPTOR_BYTES = 16 * KIB
_OBJECT_BYTES = 64  # the allocator's rounding, and an array's shape


def holder_at(
    place: Place, bound: Bound | None, before: Snapshot, after: Snapshot, steps: int
) -> Holder:
    # Follow the bulk of the gain inwards: `losses[*]` becomes `losses[*] -> grad_fn`.
    path, inside = place.path, place.inside
    while largest := largest_part(inside, place.gain):
        path, inside = largest.path, largest.children
    path = place.carriers[0] if place.carriers else path
    shown, evidence = paths.display(path), _evidence(path, place, before, after)
    if place.objects > 0 and path.startswith(UNROOTED_PREFIX):
        if path == place.path:
            shown += _attributes(inside)
        if place.is_atexit:
            shown = shown.replace(UNROOTED_PREFIX, "<atexit callback's ", 1)
        elif evidence != "test-capture":
            evidence = "unrooted"
    most = _most_bytes(place.gain, is_lazy=evidence == "pending-sync") / steps
    owners = after.at(place.owner)
    count = max(owners.objects, 1)
    return Holder(
        *(shown, steps, _counts(place), place.gain.bytes, evidence, bound),
        most_bytes_per_step=most,
        length=(owners.items // count, place.items / count / steps),
        owner=place.owner,
    )


def _attributes(changes: list[Change]) -> str:
    """Such as `.{a, b}`, for an instance whose gain is spread over its attributes."""
    growing = sorted(changes, key=lambda change: -change.total.rank)
    steps = [paths.last_step(change.path) for change in growing if change.total.rank > 0]
    names = [step[1:] for step in steps if step.startswith(".")][:4]
    return "" if not names else f".{names[0]}" if len(names) == 1 else f".{{{', '.join(names)}}}"


def _counts(place: Place) -> tuple[tuple[int, str], ...]:
    gain = place.gain
    counts = [(gain.nodes, "node")] if gain.nodes > 0 else [(gain.tensors, "tensor")]
    counts += [(gain.threads, "thread"), (gain.descriptors, "descriptor")]
    if all(count <= 0 for count, _ in counts):
        counts = [(place.items, "item") if place.items > 0 else (gain.objects, "object")]
    return tuple((count, noun) for count, noun in counts if count > 0)


def _evidence(path: str, place: Place, before: Snapshot, after: Snapshot) -> str:
    """The first match wins: where the memory is kept says more than what it is made of."""
    roles = set(map(after.roles.get, paths.lineage(paths.extend(path, paths.ITEM))))
    # A list of optimizers is not an optimizer that grows.
    outer_roles = set(map(after.roles.get, paths.lineage(place.owner)))
    gain, root = place.gain, path.partition(paths.END)[0]
    has_more_roots = after.at(paths.root(root)).objects > before.at(paths.root(root)).objects
    matches = {
        "test-capture": "test-capture" in roles,
        "notebook": root == "Out",
        "traceback": "traceback" in roles or root.removeprefix("sys.") in LAST_ERROR,
        "threads": gain.threads > 0 or (root.startswith(THREAD_PREFIX) and has_more_roots),
        "descriptors": gain.descriptors > 0,
        "hooks": _HOOK_TABLE.search(place.owner) is not None,
        "optimizer": "optimizer" in outer_roles and max(place.items, place.objects) > 0,
        # Nodes outside autograd, behind no new tensor, are XLA's operations.
        "pending-sync": gain.nodes > 0 and paths.GRAPH not in path and gain.tensors <= 0,
        "graph-chain": gain.nodes > 0 and bool(place.carriers),
        "cache": "cache" in roles,
        "graph-list": gain.nodes > 0,
        "view": 0 < 2 * gain.visible_bytes <= gain.data_bytes,
        "tensors": gain.tensors > 0 or gain.data_bytes > 0,
    }
    return next((name for name, matched in matches.items() if matched), "python-objects")


def _most_bytes(gain: Usage, *, is_lazy: bool) -> int:
    node = _NODE_BYTES if shows_saved_tensors() and not is_lazy else _OPAQUE_NODE_BYTES
    unseen = (
        (gain.tensors, _TENSOR_BYTES),
        (gain.nodes, node),
        (gain.threads, _THREAD_BYTES),
        (gain.descriptors, _DESCRIPTOR_BYTES),
        (max(gain.objects, gain.items), _OBJECT_BYTES),
    )
    return max(gain.bytes, 0) + sum(max(count, 0) * size for count, size in unseen)
