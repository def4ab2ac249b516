"""What is known of a loop besides its traces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

from .._base.units import STEP, Unit
from .growth import Growth
from .limits import RISES, Limits
from .trends import Trends

# `running` in a stored record means that the job was killed, or is still going.
Ending = Literal["running", "finished", "error", "signal", "out_of_memory"]


@dataclass(frozen=True)
class HolderEvidence:
    """What the search for holders found, in bytes a step."""

    is_named: bool  # the holders account for the growth
    unexpected: float = 0  # gained by holders that have no end
    # By those that have one, or that the user ignores: at least, and at most.
    expected: float = 0
    expected_at_most: float = 0
    expected_counts: Sequence[str] = ()  # the meters that count what those gain
    steps_to_fill: float = 0  # until the last of them is full
    notes: Sequence[str] = ()  # a sentence on each
    # The part of `unexpected` in holders whose length the code tests, and when it gets there.
    length_tested: float = 0
    steps_to_limit: float = 0
    steady: float = 0  # the part of `unexpected` that comes at each step, and is no log
    # Gained by holders whose graphs have piled up since they were found: at least, and at most.
    graphs: float = 0
    graphs_at_most: float = 0
    graphs_are_sure: bool = False  # often enough to need no trace
    gave_a_result: bool = False  # it is a variable of a function that predicts or loads something
    unmeasured: float = 0  # gained between the two snapshots, and found in no holder
    excess: float = 0  # what the heap gained beyond the most that all holders can have
    # Once holders are emptied: how far each meter is above where the growth began, in bytes.
    left_over: Mapping[str, int] = field(default_factory=dict)
    has_slowed: bool = False  # the largest, when it was last measured
    # What measuring the holders again has shown, whatever the trace: a meter, a rate, and whether
    # they have gained it each time.
    measured: tuple[str, float, bool] | None = None


@dataclass(frozen=True)
class Garbage:
    """Growth of which the running collector frees a good part."""

    meter: str
    after_collections: Sequence[tuple[int, int]]  # step, reading
    # The collector counts objects and not bytes, so it may come by only after memory has run out.
    may_not_fit: bool = False
    is_young: bool = False  # then it comes by after a known number of objects, and that is sure

    def beneath(self, trends: Trends) -> Trends:
        """With only the growth that no collection frees."""
        growth = self._growth(trends.limits[self.meter])
        return trends.with_growth(self.meter, replace(growth, rule="after_collections"))

    def _growth(self, limits: Limits) -> Growth:
        points = self.after_collections[-RISES:]
        if len(points) < 2:
            return Growth(
                "unclear", None, reason="part of it is garbage; the rest takes more steps"
            )
        spans = [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(points)]
        rates = [gain / steps for steps, gain in spans]
        smallest = max(limits.per_step, limits.noise / spans[-1][0])
        if rates[-1] <= smallest:
            return Growth("flat", rates[-1], smallest, lasted=spans[-1][0])
        if len(rates) < 2 or rates[0] <= limits.per_step:
            return Growth("unclear", rates[-1], smallest, "it rose once between two collections")
        return Growth("growing", min(rates), smallest, lasted=points[-1][0])


@dataclass(frozen=True)
class Evidence:
    steps: int
    ending: Ending = "finished"
    # The steps that each verdict needs. A scenario's author has chosen enough.
    leak_steps: int = 0
    clean_steps: int = 0
    cause: HolderEvidence | None = None  # None without a search
    garbage: Garbage | None = None
    steps_left: float = float("inf")  # until memory runs out, at the present rate
    steep_steps: int = 0  # for how long it has gained STEEP_PER_STEP
    set_up_bytes: float = 0  # allowed for libraries' one-time set-up
    was_straight: bool = False  # before it was traced, which allocates a little once
    in_use: Mapping[str, int] = field(default_factory=dict)  # each meter's last reading
    blind: Sequence[str] = ()  # memory that no meter sees
    earlier_rates: Mapping[str, float] = field(default_factory=dict)  # when each meter last grew
    is_over: bool = False  # a user's job has no more steps; never set for a scenario
    unit: Unit = STEP
