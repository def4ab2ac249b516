"""Every figure that decides a verdict or an alarm, with where its value comes from."""

from dataclasses import dataclass

from .._base.units import KIB, MIB
from .._meters.table import Noise


@dataclass(frozen=True)
class Limits:
    """What is no leak on a meter: this much a step, or this much in all."""

    per_step: float
    noise: float


# Growth within one trace.

# malloc without its thread cache. A list of floats gains 40 B a step, and is no leak; the
# smallest scenario's hook gains 64.
EXACT_HEAP = Limits(per_step=48, noise=1 * KIB)
# glibc's thread cache counts as in use, and fills at about 100 B a step.
DEFAULT_HEAP = Limits(per_step=256, noise=32 * KIB)
# A user's process whose thread cache is filled before each reading: 16 B is the smallest block.
TOPPED_UP_HEAP = Limits(per_step=16, noise=4 * KIB)
# XLA's runtime frees buffers from other threads, so its heap was seen to move by 2 MiB.
XLA_HEAP = Limits(per_step=256, noise=2 * MIB)
# Healthy loops were seen to gain 50 KB a step of resident memory for a while.
RESIDENT = Limits(per_step=64 * KIB, noise=4 * MIB)
# Resident growth that earns a note, though it is no leak: one page a step.
RESIDENT_NOTE = Limits(per_step=4 * KIB, noise=2 * MIB)
# Half of the smallest leak that is promised in a worker, which is one page a step.
WORKERS = Limits(per_step=2 * KIB, noise=1 * MIB)

LIMITS = {
    Noise.HEAP: DEFAULT_HEAP,
    # The allocator's own count has no noise, and its smallest block is 512 B.
    Noise.EXACT: Limits(per_step=48, noise=1 * KIB),
    # CUDA's allocator and driver take 2 MiB at a time, and healthy jobs take one now and then.
    Noise.SEGMENTS: Limits(per_step=1 * KIB, noise=2 * MIB),
    Noise.PAGES: RESIDENT,
    Noise.COUNT: Limits(per_step=0, noise=0),
}

# Leaky against fixed, outside the growth kind.

# Resident peaks of the same code were seen to differ by a third.
RATIO = 1.5
# Twice what the same variant's figure was seen to move by, on the heap and in pages.
EXACT_MARGIN = 2 * DEFAULT_HEAP.noise
RESIDENT_MARGIN = 2 * RESIDENT.noise

# Change between two records.


@dataclass(frozen=True)
class Drift:
    """How far a figure moves between runs of the same code. A change must exceed both."""

    absolute: float
    relative: float

    def is_exceeded(self, before: float, after: float) -> bool:
        low, high = sorted((before, after))
        return high - low > max(self.absolute, self.relative * low)


# Heap peaks repeat to 0.1% in one thread, and to 3.5% where threads interleave.
EXACT_DRIFT = Drift(EXACT_MARGIN, 0.05)
THREADED_DRIFT = Drift(1 * MIB, 0.15)
# Two records can each be off by the margin, in opposite directions.
XLA_HEAP_DRIFT = Drift(4 * XLA_HEAP.noise, 0.25)
RESIDENT_DRIFT = Drift(2 * RESIDENT_MARGIN, RATIO - 1)
# A leak that comes in jumps has now one jump more in its judged steps, and now one fewer.
RATE_DRIFT = 0.2
