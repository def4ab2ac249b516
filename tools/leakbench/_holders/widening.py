"""When the holders leave too much unexplained, so that the search must collect, and then widen."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from .._judge.ledger import Books, accounted_for, in_the_loop
from .._judge.limits import (
    ALIKE,
    HELD_BYTES,
    LEAK_STEPS,
    QUARTER,
    RISES,
    SNAPSHOTS_APART,
    TENTH,
    Limits,
)
from .._meters.table import Readings

_WIDEN_FROM = (1 - QUARTER) * LEAK_STEPS  # the step for small growth, to be done by the verdict


class Widening:
    """The search widens once. If that was during the loop's set-up, it may do so once more."""

    def __init__(self, books: Books) -> None:
        self.lows: list[Readings] = []  # for each snapshot, the lowest since the one before
        self._books = books
        self._widened_at = 0
        self._has_paused = False  # the remainder has, since then
        self._collected: int | None = None  # the snapshot with the last collection
        self._garbage_meter = ""  # on which one of the last two collections freed much
        self._freed_much = False

    def reason_to_collect(
        self, limits: Mapping[str, Limits], *, hurry: bool
    ) -> tuple[str, float] | None:
        """Return a meter and its gain beyond the holders, if that may be garbage."""
        snapshots = self._books["snapshots"]
        step = snapshots[-1]["step"]
        apart = step / snapshots[self._collected or 0]["step"]
        # Where there is garbage, each of our collections shows the level that it hides.
        if self._garbage_meter and apart > SNAPSHOTS_APART * (1 + TENTH):
            return self._garbage_meter, max(self._gain_since_collection(self._garbage_meter), 1)
        gains = {meter: self._new_highs(meter, limit) for meter, limit in limits.items()}
        self._has_paused |= bool(self._widened_at) and not any(gains.values())
        for meter, highs in gains.items():
            is_large = sum(sorted(highs)[: 1 - RISES]) >= HELD_BYTES / RISES
            is_long = len(highs) >= RISES and step >= _WIDEN_FROM
            is_due = self._may_widen() or QUARTER * apart > 1
            if is_due and (is_large or is_long or (highs and hurry)):
                return meter, sum(highs)
        return None

    def should_widen(self, meter: str, limits: Limits, gained: float, freed: int) -> bool:
        """Call once the last snapshot has the readings from after the collection."""
        snapshots = self._books["snapshots"]
        step = snapshots[-1]["step"]
        is_kept = freed < gained / ALIKE
        if self._garbage_meter and self._collected is not None:
            allowed = limits.over(step - snapshots[self._collected]["step"])
            is_kept = self._gain_since_collection(meter) > RISES * allowed
        self._collected = len(snapshots) - 1
        is_much = freed > max(TENTH * gained, limits.noise)
        # The collector may just have come by itself.
        self._garbage_meter = meter if is_much or self._freed_much else ""
        self._freed_much = is_much
        if not (is_kept and self._may_widen()):
            return False
        self._widened_at = step
        return True

    def _may_widen(self) -> bool:
        step = self._books["snapshots"][-1]["step"]
        return not self._widened_at or (self._has_paused and self._widened_at < _WIDEN_FROM <= step)

    def _held(self, meter: str) -> dict[int, int]:
        """Return, by snapshot, how much of a meter's gain all holders can account for."""
        numbers = in_the_loop(self._books, meter)
        held = accounted_for(self._books, meter, self._books["holders"], numbers)
        return dict(zip(numbers, held, strict=False))

    def _gain_since_collection(self, meter: str) -> int:
        held = self._held(meter)
        numbers = [number for number in held if number >= (self._collected or 0)]
        first, last = (
            self._books["snapshots"][number]["readings"][meter] - held[number]
            for number in (numbers[0], numbers[-1])
        )
        return last - first

    def _new_highs(self, meter: str, limits: Limits) -> list[int]:
        """Return the remainder's recent gains to a new high. Empty unless it has just made one.

        A snapshot's own reading is exact, but it may be anywhere in a cycle. So the lowest readings
        between snapshots are tried too.
        """
        snapshots = self._books["snapshots"]
        held = self._held(meter)
        numbers = [n for n in held if snapshots[n]["step"] >= QUARTER * snapshots[-1]["step"]]
        steps = [snapshots[number]["step"] for number in numbers]
        exact = [snapshots[number]["readings"][meter] - held[number] for number in numbers]
        lowest = [self.lows[number][meter] - held[number] for number in numbers]
        return _gains_to_a_high(steps, exact, limits) or _gains_to_a_high(steps, lowest, limits)


def _gains_to_a_high(steps: Sequence[int], values: Sequence[int], limits: Limits) -> list[int]:
    highest = list(accumulate(values, max))
    gains = []
    for index in range(1, len(steps)):
        gain = highest[index] - highest[index - 1]
        gains.append(gain if gain > limits.per_step * (steps[index] - steps[index - 1]) else 0)
    is_rising = bool(gains) and gains[-1] > 0 and sum(gains) > RISES * limits.noise
    return list(filter(None, gains)) if is_rising else []
