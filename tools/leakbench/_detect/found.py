"""What a search has found, and what became of it afterwards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from .._base.units import format_bytes
from .._holders import Holder
from .._judge import limits
from .._meters.trace import Trace


@dataclass
class Found:
    holders: list[Holder]
    covers_process: bool  # and not only the user's names
    step: int
    meter: str
    since: int  # the step at which the growth began
    rate: float  # the growth that the holders were to explain
    cycle: int
    python_blocks: float  # gained a step, if Python's small objects are most of the growth
    # By owner: the steps at which a holder has been weighed since, and its rank then.
    weights: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    weighed_at: int = 0
    is_global: bool = False  # the first holder's root is
    returned: tuple[int, int] | None = None  # the step and the reading as its function returned

    def rate_of(self, holder: Holder) -> float:
        """Its part of what the meters saw."""
        most = sum(it.most_bytes_per_step for it in self.holders)
        return holder.most_bytes_per_step * min(self.rate / max(most, 1), 1)

    def add_weights(self, step: int, ranks: Mapping[str, int]) -> None:
        self.weighed_at = step
        for holder in self.holders:
            if holder.owner in ranks:
                weights = self.weights.setdefault(holder.owner, [(self.step, holder.rank[0])])
                weights.append((step, ranks[holder.owner]))

    def still_grows(self, holder: Holder, times: int = 1) -> bool:
        """Whether it has gone on as before, each time that it was weighed, and so many times."""
        weights = self.weights.get(holder.owner, [])
        if len(weights) > 2 and weights[-1][0] < limits.WEIGHED_APART * weights[-2][0]:
            weights = [*weights[:-2], weights[-1]]  # the last steps alone are too few to tell
        least = limits.STILL_GROWING * holder.rank[1]
        gains = [b[1] - a[1] >= least * (b[0] - a[0]) for a, b in pairwise(weights)]
        return least > 0 and len(gains) >= times and all(gains)

    def emptied(self, step: int, trace: Trace, level: int, *, lasts_the_job: bool) -> set[str]:
        """The owners that the job has let go of since its last step. `level` is the meter's now.

        A variable that a function kept until it returned counts as held, if it `lasts_the_job`.
        """
        last, gained = trace["values"][-1], self.rate * (step - self.since)
        is_seen = self.is_global or not lasts_the_job
        if lasts_the_job and self.returned and self.returned[0] == step:
            level = self.returned[1]
            is_seen = last - level <= limits.FALL_OVER_GAIN * gained + limits.CLIMB_BYTES
            if not is_seen:
                return set()
        start = min(_since(trace, self.since)[:1], default=last)
        is_all_back = level - start <= limits.DEFAULT_HEAP.per_step * step
        fall, owners = float(last - level), set()
        for holder in self.holders:
            weighed_at, rank = self.weights.get(holder.owner, [(0, 0)])[-1]
            is_gone = rank < holder.rank[0] / 2 if weighed_at == step else is_seen
            gain = self.rate_of(holder) * (step - self.since)
            if is_gone and fall > 0 and (is_all_back or fall >= limits.EMPTIED_SHARE * gain):
                owners.add(holder.owner)
                fall -= 0 if is_all_back else gain
        return owners

    def outcome(self, holder: Holder, trace: Trace) -> tuple[float, str]:
        """How much a holder gained that grows no more, and a sentence on that."""
        values, steps = _since(trace, self.since), trace["steps"]
        if not values:
            return 0, ""
        top = _first_peak(values, self.rate * (self.step - self.since) / 2)
        rose_for = steps[len(steps) - len(values) + top] - self.since
        gained = min(values[top] - values[0], limits.ALIKE * self.rate_of(holder) * rose_for)
        if values[top] - min(values[top:]) > gained / 2:
            return gained, f"{holder.path} piled up {format_bytes(gained)}, which was given back."
        return gained, f"{holder.path} gained {format_bytes(gained)}, and then no more."


def _since(trace: Trace, first: int) -> Sequence[int]:
    return [it for step, it in zip(trace["steps"], trace["values"], strict=True) if step >= first]


def _first_peak(values: Sequence[int], fall: float) -> int:
    """The index of the highest reading before the first such fall."""
    top = 0
    for index, value in enumerate(values):
        if value < values[top] - fall:
            break
        top = index if value > values[top] else top
    return top
