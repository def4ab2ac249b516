"""Steep growth in a loop's last few readings, which cannot wait for the whole trace to show it."""

from collections.abc import Mapping
from dataclasses import replace

from .._judge.growth import Growth
from .._judge.process import can_surge, surges
from .sampler import Sampler


class Surge:
    def __init__(self, sampler: Sampler, allow: float) -> None:
        self.since = 0  # the step at which it began, while there is one
        self.teeth: Mapping[str, float] = {}  # the most that each meter has given back
        self._sampler, self._allow = sampler, allow

    def has_begun(self, step: int) -> bool:
        """Call after each reading. True once for each surge."""
        lasted = max((it.lasted for it in self.climbs(step).values()), default=0)
        is_new = bool(lasted) and not self.since
        self.since = max(step - lasted, 1) if lasted else 0
        return is_new

    def climbs(self, step: int, *, has_failed: bool = False) -> dict[str, Growth]:
        """`has_failed` says that memory has run out, when far less growth will do."""
        recent = {
            name: self._sampler.recent(name) for name in filter(can_surge, self._sampler.latest)
        }
        found = {}
        for name, climb in surges(recent, has_failed=has_failed).items():
            rate, lasted = climb.per_step or 0, max(climb.lasted, step - (self.since or step))
            is_a_tooth = rate * lasted <= 2 * self.teeth.get(name, 0)
            if rate > self._allow and (has_failed or not is_a_tooth):
                found[name] = replace(climb, lasted=lasted)
        return found
