"""Compare two snapshots: find the places that grew, and make a holder of each."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import sub

from .._base.units import KIB, MIB
from . import paths
from .holder import Bound, Holder, Trait
from .paths import UNROOTED_PREFIX
from .roots import LAST_ERROR, THREAD_PREFIX
from .snapshot import NOTHING, SIGNIFICANT, Snapshot, Usage, stride_at
from .torch_objects import shows_saved_tensors

# Below this, and with no more things than before, a gain is a counter that got a digit longer.
_FEWEST_BYTES = 1024
# With more new names than this under one object, the names are what grows.
_MOST_NEW_NAMES = 8


@dataclass(slots=True)
class Change:
    """A path that differs between two snapshots, as a node of their tree."""

    path: str
    objects_before: int = 0
    own: Usage = field(default_factory=Usage)
    total: Usage = field(default_factory=Usage)  # with everything under it
    children: list["Change"] = field(default_factory=list)


@dataclass(frozen=True)
class Place:
    """The outermost path that has more things than before, and all that it has gained."""

    path: str
    gain: Usage
    inside: list[Change]
    items: int = 0  # gained by the container here
    objects: int = 0  # gained at this path itself
    is_container: bool = False  # the path is that of what is added to, not of what is added
    # If it is one graph that gets deeper: the paths that carry it from step to step.
    carriers: tuple[str, ...] = ()
    is_atexit: bool = False

    @property
    def owner(self) -> str:
        """The path of the container, object or variable to which the job adds."""
        path = self.carriers[0] if self.carriers else self.path
        is_part = paths.last_step(path) in paths.PARTS
        return paths.parent(path) if is_part and not self.is_container else path


def find_places(before: Snapshot, after: Snapshot, steps: int) -> list[Place]:
    """Largest first."""
    places: dict[str, Place] = {}
    for change in _changed_roots(before, after):
        for place in _places(change):
            if _has_grown(place, before, after, steps):
                place = _with_cause(place, before, after)
                # The parts of one chain may be counted under several names, and have one carrier.
                if (
                    first := places.setdefault((*place.carriers, place.path)[0], place)
                ) is not place:
                    first.gain.add(place.gain)
    return sorted(places.values(), key=lambda place: (-place.gain.size, place.path))


def _changed_roots(before: Snapshot, after: Snapshot) -> list[Change]:
    changed = [path for path, row in after.rows.items() if before.rows.get(path) != row]
    changed += [path for path in before.rows if path not in after.rows]
    newly_left_out = tuple(set(after.left_out) - set(before.left_out))
    tree = {"": Change("")}
    for path in changed:
        gain = Usage(*map(sub, after.rows.get(path, NOTHING), before.rows.get(path, NOTHING)))
        if path.startswith(newly_left_out) or _is_sampling_error(path, gain, before, after):
            continue
        _node(tree, path, before).own = gain
        for outer in paths.lineage(path):
            tree[outer].total.add(gain)
    return tree[""].children


def _node(tree: dict[str, Change], path: str, before: Snapshot) -> Change:
    if path not in tree:
        tree[path] = Change(path, before.at(path).objects)
        _node(tree, paths.parent(path), before).children.append(tree[path])
    return tree[path]


def _is_sampling_error(path: str, gain: Usage, before: Snapshot, after: Snapshot) -> bool:
    stride = max(stride_at(before.strides, path), stride_at(after.strides, path))
    held = before.at(path)
    sampled = max(held.objects, held.nodes, stride) / stride
    return stride > 1 and abs(gain.size) * math.sqrt(sampled) < SIGNIFICANT * held.size


def largest_part(changes: list[Change], gain: Usage) -> Change | None:
    """The change that makes up nearly all of a gain, or most of it and all its nodes."""
    largest = max(changes, key=lambda change: change.total.size, default=None)
    if largest is None:
        return None
    share = 0.5 if largest.total.nodes >= gain.nodes > 0 else 0.9
    return largest if largest.total.size > share * gain.size else None


def _places(change: Change) -> Iterator[Place]:
    own = change.own
    # One object where there was none is a variable that was assigned, and no growth.
    has_more_objects = own.objects > 0 and change.objects_before + own.objects > 1
    if has_more_objects or paths.last_step(change.path) == paths.GRAPH:
        yield Place(change.path, change.total, change.children, objects=own.objects)
        return
    is_new = [child.objects_before == 0 or child.own.objects != 0 for child in change.children]
    if own.items <= 0 and (change.objects_before == 0 or sum(is_new) <= _MOST_NEW_NAMES):
        yield Place(change.path, own, [], is_container=True)
        for child in change.children:
            yield from _places(child)
        return
    gain, inside = replace(own), []
    for child, new in zip(change.children, is_new, strict=True):
        if new:
            gain.add(child.total)
            inside.append(child)
        else:
            yield from _places(child)
    largest = largest_part(inside, gain)
    # A dict's one new key, or a network's one new layer, is an item and no place that grows.
    if largest is None or (own.items > 0 and paths.last_step(largest.path) not in paths.PARTS):
        step = paths.ITEM if own.items > 0 else paths.ATTRIBUTE
        yield Place(f"{change.path}{step}{paths.END}", gain, [], own.items)
    else:
        yield Place(change.path, gain, inside, own.items, is_container=True)


def _has_grown(place: Place, before: Snapshot, after: Snapshot, steps: int) -> bool:
    gain, root = place.gain, paths.root_of(place.path)
    # An object also becomes unrooted when the walk no longer gets as far as it.
    has_no_more_instances = after.instances.get(root, 1) <= before.instances.get(root, 0)
    if has_no_more_instances and place.objects > 0:
        return False
    count = max(gain.objects, gain.items, gain.nodes, gain.threads, gain.descriptors)
    return gain.size > 0 and (count >= min(2, steps) or gain.size >= _FEWEST_BYTES)


def _with_cause(place: Place, before: Snapshot, after: Snapshot) -> Place:
    if place.path.startswith(UNROOTED_PREFIX) and place.objects > 0:
        # `atexit` shows only how many callbacks it has. What came with each of them is theirs.
        callbacks = after.exit_callbacks - before.exit_callbacks
        return replace(place, is_atexit=place.objects == callbacks)
    if place.objects <= 0 and after.depth(place.path) > before.depth(place.path):
        return replace(place, carriers=tuple(_carriers(place.path, before, after)))
    return place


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
        and graph.depth > before.depth(other)
        and before.graphs[other].newest_edge in after.inner_edges
    ]
    return sorted(carriers, key=lambda other: -after.graphs[other].newest_edge) or [path]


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
_OBJECT_BYTES = 64  # the allocator's rounding


def bulk_of(place: Place) -> tuple[str, list[Change]]:
    """Follow most of a gain inwards, as from `losses[*]` to `losses[*] -> grad_fn`."""
    path = place.path
    inside = place.inside
    while largest := largest_part(inside, place.gain):
        path = largest.path
        inside = largest.children
    return path, inside


def holder_at(
    place: Place, bound: Bound | None, before: Snapshot, after: Snapshot, steps: int
) -> Holder:
    path, inside = bulk_of(place)
    path = place.carriers[0] if place.carriers else path
    shown, evidence = paths.display(path), _evidence(path, place, before, after)
    if place.objects > 0 and path.startswith(UNROOTED_PREFIX):
        if path == place.path:
            shown += _attributes(inside, place.gain)
        if place.is_atexit:
            shown = shown.replace(UNROOTED_PREFIX, "<atexit callback's ", 1)
        elif evidence != "test-capture":
            evidence = "unrooted"
    most = most_bytes(place.gain, is_lazy=evidence == "pending-sync") / steps
    owners = after.at(place.owner)
    count = max(owners.objects, 1)
    return Holder(
        *(shown, steps, _counts(place), place.gain.bytes, evidence, bound),
        most_bytes_per_step=most,
        length=(owners.items // count, place.items / count / steps),
        owner=place.owner,
        bytes_without_graphs=_without_graphs(place),
        traits=_traits(place, after),
        is_estimate=any(
            path.startswith(group) or group.startswith(place.owner) for group in after.strides
        ),
    )


def _without_graphs(place: Place) -> int:
    """Less each tensor's own Python object, which a number would replace."""
    if paths.GRAPH in place.path:
        return 0
    in_graphs, pending = 0, list(place.inside)
    while pending:
        change = pending.pop()
        is_graph = paths.last_step(change.path) == paths.GRAPH
        in_graphs += change.total.bytes if is_graph else 0
        pending += [] if is_graph else change.children
    return place.gain.bytes - in_graphs - 2 * _OBJECT_BYTES * place.gain.tensors


def _traits(place: Place, after: Snapshot) -> tuple[Trait, ...]:
    gain, (root, *steps) = place.gain, paths.steps(place.path)
    is_rooted, names = not root.startswith("<"), [step for step in steps if step not in paths.PARTS]
    has: dict[Trait, bool] = {
        "numbers": is_rooted and gain.filled > 0 and max(gain.others, gain.nodes) <= 0,
        # It lives on a class or in a module, and so outlasts whatever has added to it.
        "shared": (is_rooted and "." in root)
        or any(after.roles.get(path) == "class" for path in paths.lineage(place.owner)),
        "hook": any(step.endswith("_hooks") for step in steps[:-2]),
        # The path has folded back on itself.
        "linked": place.objects > 0 and len(names) > len(set(names)),
        "atexit": place.is_atexit,
        "opaque": gain.opaque > 0,
    }
    return tuple(trait for trait, is_there in has.items() if is_there)


def _attributes(changes: list[Change], gain: Usage) -> str:
    """Return such as `.{a, b}`, for an instance that has most of its gain in some attributes."""
    growing = [
        change
        for change in sorted(changes, key=lambda change: -change.total.size)
        if change.total.size > 0 and paths.last_step(change.path).startswith(".")
    ]
    if 2 * sum(change.total.size for change in growing) <= gain.size:
        return ""
    names = [paths.last_step(change.path)[1:] for change in growing[:4]]
    return f".{names[0]}" if len(names) == 1 else f".{{{', '.join(names)}}}"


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


def most_bytes(gain: Usage, *, is_lazy: bool) -> int:
    """Return the bytes of a usage, with a generous guess at what Python cannot see of it."""
    node = _NODE_BYTES if shows_saved_tensors() and not is_lazy else _OPAQUE_NODE_BYTES
    unseen = (
        (gain.tensors, _TENSOR_BYTES),
        (gain.nodes, node),
        (gain.threads, _THREAD_BYTES),
        (gain.descriptors, _DESCRIPTOR_BYTES),
        (max(gain.objects, gain.items), _OBJECT_BYTES),
        (gain.rounding, 1),
    )
    return max(gain.bytes, 0) + sum(max(count, 0) * size for count, size in unseen)
