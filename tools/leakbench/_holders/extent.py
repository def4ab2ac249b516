"""Where a snapshot has not looked at every object."""

from dataclasses import dataclass, field

from . import paths


@dataclass
class Extent:
    # How far each data set was skimmed. Two snapshots that differ in this cannot be compared there.
    plans: dict[str, int] = field(default_factory=dict)
    strides: dict[str, int] = field(default_factory=dict)  # of the groups that were sampled
    partial: set[str] = field(default_factory=set)  # cut off at the same place each time
    left_out: set[str] = field(default_factory=set)  # cut off wherever the budget ended
    lacks_census: bool = False

    def incomparable(self, other: "Extent") -> tuple[str, ...]:
        """How the paths begin at which a difference need not be the job's doing."""
        differing = [it for it, plan in self.plans.items() if other.plans.get(it, 0) != plan]
        unrooted = [paths.UNROOTED_PREFIX] if self.lacks_census else []
        return (*differing, *self.left_out, *unrooted)

    def stride(self, path: str) -> int:
        product = 1
        for start, stride in self.strides.items():
            product *= stride if path.startswith(start) else 1
        return product

    def describe(self) -> str:
        parts = []
        if cut := {paths.display(it) for it in self.left_out | self.partial}:
            parts.append(f"left out all or part of {_some(cut)}")
        if self.strides:
            parts.append(f"estimated {_some(set(map(paths.display, self.strides)))} from a sample")
        if self.lacks_census:
            parts.append("did not count the objects that no name reaches")
        return f"To keep its pauses short, the search {', and '.join(parts)}." if parts else ""


def _some(places: set[str]) -> str:
    first = min(places, key=lambda it: (len(it), it))
    others = len(places) - 1
    return f"{first} and {others:,} other place{'s' * (others > 1)}" if others else first
