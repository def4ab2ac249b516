"""Whether the holders that were found account for the growth that was measured."""

from collections.abc import Sequence

from .._base.units import KIB, MIB
from .graphs import shows_saved_tensors
from .holder import Holder
from .usage import Usage

# What Python cannot see. A small tensor's C++ half and a node measure 400 to 700 B on the heap.
_TENSOR_BYTES = KIB
_NODE_BYTES = KIB + KIB // 2
# A node whose tensors are hidden, as on torch 2.9 and XLA, may hold a layer's activations.
_OPAQUE_NODE_BYTES = MIB
_THREAD_BYTES = 8 * MIB  # the default stack
_DESCRIPTOR_BYTES = 16 * KIB
_OBJECT_BYTES = 64  # the allocator's rounding, and an array's shape
# An object written in C may own any amount, so holders that could be this share are the cause.
_ENOUGH = 0.2


def most_bytes(gain: Usage, *, is_lazy: bool) -> int:
    node = _NODE_BYTES if shows_saved_tensors() and not is_lazy else _OPAQUE_NODE_BYTES
    unseen = (
        (gain.tensors, _TENSOR_BYTES),
        (gain.nodes, node),
        (gain.threads, _THREAD_BYTES),
        (gain.descriptors, _DESCRIPTOR_BYTES),
        (max(gain.objects, gain.items), _OBJECT_BYTES),
    )
    return max(gain.bytes, 0) + sum(max(count, 0) * size for count, size in unseen)


def explains(holders: Sequence[Holder], bytes_per_step: float) -> bool:
    most = sum(max(it.most_bytes_per_step, it.bytes_per_step or 0) for it in holders)
    return bool(holders) and most >= _ENOUGH * bytes_per_step
