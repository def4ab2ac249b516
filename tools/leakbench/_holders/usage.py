"""What the search counts at each path."""

from dataclasses import dataclass, fields
from operator import attrgetter

# What fewer objects than this stand for in a sample is shared by its items.
_FEW = 16


@dataclass(slots=True)
class Usage:
    objects: int = 0
    # Entries of the containers here, including those that lead to objects counted elsewhere.
    items: int = 0
    # The distinct objects that those entries were the first to reach.
    filled: int = 0
    object_bytes: int = 0
    # Storages and array buffers, each counted once in a snapshot.
    data_bytes: int = 0
    # The part of that data which the tensors and arrays here show.
    visible_bytes: int = 0
    storages: int = 0
    tensors: int = 0
    nodes: int = 0
    descriptors: int = 0
    threads: int = 0

    @property
    def bytes(self) -> int:
        return self.object_bytes + self.data_bytes

    def for_sample(self, stride: int, *, is_chain: bool) -> "Usage":
        """The estimate for all items, where these are the counts for one in every `stride`."""
        if is_chain or max(self.objects, self.nodes) < _FEW:
            return self  # the sample has reached all of it
        whole = Usage(*(stride * count for count in as_row(self)))
        if self.storages < 0.9 * self.objects:  # views, so the sample has met most storages
            whole.data_bytes = max(self.data_bytes, min(whole.visible_bytes, whole.data_bytes))
        return whole

    def add(self, other: "Usage") -> None:
        for name in _COLUMNS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


_COLUMNS = tuple(field.name for field in fields(Usage))
NOTHING = (0,) * len(_COLUMNS)
as_row = attrgetter(*_COLUMNS)
