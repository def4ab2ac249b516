"""How far `check` goes: until its patience is spent, and never past its limits."""

import math
import time
from collections.abc import Callable

from .._judge.limits import (
    LEAK_STEPS,
    PATIENCE_BYTES,
    PATIENCE_SECONDS,
    PATIENCE_STEPS,
    PATIENCE_WALL_SECONDS,
    SLOW_SECONDS,
    SLOW_STEPS,
)
from .._meters.table import Resource, by_resource
from .sampler import Sampler

# The rest is for the user, who has to live on in this process. 600 steps that keep a descriptor
# each must fit into the usual limit of 1,024.
_SHARES = {Resource.DESCRIPTORS: (0.75, "three quarters")}
_HALF = (0.5, "half")


class StepBudget:
    def __init__(self, max_steps: int, max_seconds: float) -> None:
        self._max_steps, self._max_seconds = max_steps, max_seconds
        self._started = time.perf_counter()
        self._allowed: dict[Resource, float] = {}
        self._resources = (0.0, "")
        self._gained = 0.0
        self._cpu_seconds = self._wall_seconds = 0.0  # of the user's steps

    def time(self, step: Callable[[], object]) -> None:
        started, cpu_started = time.perf_counter(), time.process_time()
        step()
        seconds = time.perf_counter() - started
        self._wall_seconds += seconds
        self._cpu_seconds += min(time.process_time() - cpu_started, seconds)  # on any cores

    def update(self, sampler: Sampler) -> None:
        """Call after each reading."""
        used = []
        gains = {meter: sampler.rise(meter) for meter in sampler.latest}
        taken = by_resource(gains)
        for name, amount in taken.items():
            share, words = _SHARES.get(name, _HALF)
            # Another GPU may be the one that fills by now.
            is_due = name not in self._allowed or name is Resource.GPU
            if is_due and (left := sampler.meters.headroom.left(name, gains)) is not None:
                self._allowed[name] = share * (left + amount)
            if name in self._allowed:
                used.append(
                    (amount / self._allowed[name], f"it stopped at {words} of {name.value}")
                )
        self._resources = max(used, default=(0.0, ""))
        self._gained = max(taken.values(), default=0)

    @property
    def is_tight(self) -> bool:
        """Whether the meters should be read at every step, for safety."""
        return self._resources[0] > 0.25

    def patience_used(self, steps: int) -> float:
        return max(
            steps / PATIENCE_STEPS,
            self._cpu_seconds / PATIENCE_SECONDS,
            self._wall_seconds / PATIENCE_WALL_SECONDS,
            self._gained / PATIENCE_BYTES,
            2 * self._resources[0],
        )

    def steps_in_time(self, steps: int) -> float:
        """How many fit into `max_seconds`. The first is not timed, as it sets things up."""
        return self._max_seconds * (steps - 1) / self._wall_seconds if steps > 1 else math.inf

    def is_short_of_time(self, steps: int) -> bool:
        is_up = time.perf_counter() - self._started >= self._max_seconds
        return is_up or self.slow_share(steps) >= 1

    def slow_share(self, steps: int) -> float:
        """What is gone of the shorter time for steps that are too slow for the usual number."""
        if self.steps_in_time(steps) >= LEAK_STEPS:
            return 0
        return min(self._wall_seconds / SLOW_SECONDS, steps / SLOW_STEPS)

    def used(self, steps: int) -> tuple[float, str]:
        """The share that is gone of whatever is scarcest, and what to say when all of it is."""
        seconds = time.perf_counter() - self._started
        return max(
            (steps / self._max_steps, "max_steps was reached"),
            (seconds / self._max_seconds, "max_seconds was reached"),
            self._resources,
        )

    def advice(self, steps: int, needed: int) -> str:
        """Which argument to raise, and to what, for `needed` steps."""
        seconds = (time.perf_counter() - self._started) / steps * needed
        changes = [f"max_steps={needed}"] if needed > self._max_steps else []
        changes += [f"max_seconds={1.25 * seconds + 1:.0f}"] if seconds > self._max_seconds else []
        return f"For {needed:,} steps, pass {' and '.join(changes)}." if changes else ""
