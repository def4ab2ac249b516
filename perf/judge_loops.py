"""Seeded, made-up loops for judge_rates.py. Sizes and periods are drawn evenly in the logarithm."""

import math
import random
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from leakbench._judge.limits import DEFAULT_HEAP

KIB, MIB = 2**10, 2**20
LONG, SHORT = (1000, 20_000), (30, 600)  # steps


@dataclass
class Part:
    """A container of equal items. With a name the search can reach it, and without it is native."""

    name: str
    item_bytes: int
    items_at: Callable[[int], int] = field(repr=False)
    about: str
    container: deque = field(default_factory=deque, repr=False)


@dataclass
class Loop:
    steps: int
    leaks: bool
    parts: list[Part]
    is_decidable: bool = True  # the run is long enough for its trace to differ from its twin's
    step: int = field(default=0, repr=False)

    @property
    def bytes(self) -> int:
        return sum(part.item_bytes * part.items_at(self.step) for part in self.parts)

    def roots(self) -> dict[str, object]:
        """Real containers, brought up to date only when searched. Their pages are never touched."""
        named = [part for part in self.parts if part.name]
        for part in named:
            while len(part.container) > part.items_at(self.step):
                part.container.pop()
            while len(part.container) < part.items_at(self.step):
                part.container.append(np.empty(part.item_bytes, np.uint8))
        return {part.name: part.container for part in named}


def draw(rng: random.Random, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def loop(rng: random.Random, steps: int, leaks: bool, *parts: Part, is_decidable=True) -> Loop:
    """Every loop also sets something up in its first steps."""
    until = draw(rng, 1, min(40, steps // 4))
    set_up = Part("", draw(rng, KIB, MIB), lambda step: min(step, until), f"until {until}")
    return Loop(
        steps, leaks, [set_up, *parts], is_decidable and (not leaks or shows(steps, parts[-1]))
    )


def up_to(rng: random.Random, steps: int, low: int, high: int) -> int:
    """A period or a capacity. In a short run, nearly all of the usual range would never show."""
    return draw(rng, low, high if steps >= LONG[0] else max(steps, low))


def shows(steps: int, leak: Part) -> bool:
    """Whether the last half of a short run keeps twice what the heap meter takes for noise."""
    gained = leak.item_bytes * (leak.items_at(steps) - leak.items_at(steps // 2))
    return steps >= LONG[0] or gained > 2 * DEFAULT_HEAP.noise


def rate(rng: random.Random) -> int:
    return draw(rng, 512, 128 * KIB)


def sawtooth(rng: random.Random, period: int) -> Part:
    return Part("epoch", rate(rng), lambda step: step % period, f"period {period}")


def level(rng: random.Random, steps: int) -> Loop:
    return loop(rng, steps, False)


def cycle(rng: random.Random, steps: int) -> Loop:
    period = up_to(rng, steps, 1, 5000)
    return loop(rng, steps, False, sawtooth(rng, period), is_decidable=steps > 1.1 * period)


def uneven_cycle(rng: random.Random, steps: int) -> Loop:
    mean = up_to(rng, steps, 4, 2000)
    ends = [
        0,
        *accumulate(rng.randint(mean // 2, mean * 3 // 2) for _ in range(3 * steps // mean + 2)),
    ]
    part = Part("cache", rate(rng), lambda n: n - ends[bisect_right(ends, n) - 1], f"mean {mean}")
    return loop(rng, steps, False, part, is_decidable=steps > 1.1 * ends[1])


def readable_capacity(rng: random.Random, steps: int) -> Loop:
    capacity = draw(rng, 10, 30_000)
    part = Part("replay", rate(rng), lambda step: min(step, capacity), f"capacity {capacity}")
    part.container = deque(maxlen=capacity)
    return loop(rng, steps, False, part)


def hidden_capacity(rng: random.Random, steps: int) -> Loop:
    capacity = up_to(rng, steps, 10, 5000)
    part = Part("recent", rate(rng), lambda step: min(step, capacity), f"capacity {capacity}")
    return loop(rng, steps, False, part, is_decidable=steps > 1.1 * capacity)


def one_off_jumps(rng: random.Random, steps: int) -> Loop:
    times = [rng.randint(1, steps) for _ in range(rng.randint(1, 2))]
    parts = [
        Part("", draw(rng, 64 * KIB, 64 * MIB), lambda step, at=at: step >= at, f"at {at}")
        for at in times
    ]
    return loop(rng, steps, False, *parts)


def periodic_leak(rng: random.Random, steps: int) -> Loop:
    period = up_to(rng, steps, 1, 5000)
    part = Part("kept", rate(rng) * period, lambda step: step // period, f"period {period}")
    return loop(rng, steps, True, part, is_decidable=steps > 3.1 * period)


def bursts(rng: random.Random, steps: int) -> Loop:
    mean = up_to(rng, steps, 10, 2000)
    times = [step for step in range(steps) if rng.random() < 1 / mean]
    totals = [0, *accumulate(rng.randint(1, 19) for _ in times)]
    size = rate(rng) * mean // 10
    part = Part("kept", size, lambda step: totals[bisect_right(times, step)], f"mean {mean}")
    # Three bursts, and a last half that has kept more than the 256 B a step that are allowed.
    late = size * (totals[-1] - part.items_at(steps // 2))
    return loop(rng, steps, True, part, is_decidable=len(times) >= 3 and late > 256 * steps / 2)


def late_start(rng: random.Random, steps: int) -> Loop:
    start = rng.randint(1, steps)
    part = Part("kept", rate(rng), lambda step: max(step - start, 0), f"from {start}")
    return loop(rng, steps, True, part, is_decidable=steps - start >= min(600, steps / 2))


def leak_beneath_a_cycle(rng: random.Random, steps: int) -> Loop:
    period = up_to(rng, steps, 2, 5000)
    leak = Part("kept", draw(rng, 512, 16 * KIB), lambda step: step, "")
    return loop(rng, steps, True, sawtooth(rng, period), leak, is_decidable=steps > 3.1 * period)


def leak_beside_a_buffer(rng: random.Random, steps: int) -> Loop:
    healthy = readable_capacity(rng, steps)
    leak = Part("kept", draw(rng, 512, 16 * KIB), lambda step: step, "")
    return Loop(steps, True, [*healthy.parts, leak], shows(steps, leak))


KINDS = {
    "level": level,
    "cycle": cycle,
    "cycle of uneven length": uneven_cycle,
    "buffer with a readable capacity": readable_capacity,
    "buffer that is trimmed by hand": hidden_capacity,
    "one or two jumps": one_off_jumps,
    "leak every 1 to 5,000 steps": periodic_leak,
    "leak in random bursts": bursts,
    "leak that starts late": late_start,
    "leak beneath a cycle": leak_beneath_a_cycle,
    "leak beside a buffer": leak_beside_a_buffer,
}


def without_holder(kind: Callable[[random.Random, int], Loop]) -> Callable[..., Loop]:
    """Return the same kind of loop, whose leak is native memory that no name reaches."""

    def native(rng: random.Random, steps: int) -> Loop:
        drawn = kind(rng, steps)
        drawn.parts[-1].name = ""
        return drawn

    return native


KINDS |= {f"native {name}": without_holder(kind) for name, kind in KINDS.items() if "leak" in name}
