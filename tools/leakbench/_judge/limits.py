"""Every figure that decides a verdict or an alarm, with where its value comes from."""

from dataclasses import dataclass

from .._base.units import GIB, KIB, MIB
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

# An entry of torch.distributed's flight recorder took 1.6 KB on gloo, and more with a deep stack.
RECORDER_ENTRY = 2.5 * KIB
# Not every backend counts its collectives, so its 2,000 entries may come unannounced.
RECORDER_SET_UP = 2000 * RECORDER_ENTRY

LIMITS = {
    Noise.HEAP: DEFAULT_HEAP,
    # The allocator's own count has no noise, and its smallest block is 512 B.
    Noise.EXACT: Limits(per_step=48, noise=1 * KIB),
    # CUDA's allocator and driver take 2 MiB at a time, and healthy jobs take one now and then.
    Noise.SEGMENTS: Limits(per_step=1 * KIB, noise=2 * MIB),
    Noise.PAGES: RESIDENT,
    Noise.COUNT: Limits(per_step=0, noise=0),
}

# The shape of a trace. perf/judge_rates.py measures what these values give together.

# A rise in each third takes four points, after as many again for the first half.
FEWEST_READINGS = 8
FEWEST_STEPS = 12
# The share of a run in which no rise counts, since every program sets itself up.
WARM_UP = 1 / 16
# Slopes this close are one straight line. Recorded steady leaks agree to 1%, and caches do not.
STRAIGHT = 1.05
# Two jumps this close in size may be one thing repeated. A table that doubles is not.
ALIKE = 1.5
# From this many cycles on, troughs fall often enough to show how far they scatter.
MANY_CYCLES = 8
# Growth has stopped once it has paused this many times longer than ever before, which random
# bursts do in one run of a hundred, and for this share of the time that it lasted.
PAUSES_TO_STOP = 3
SHARE_TO_STOP = 1 / 8
# Caches by input shape, on a GPU, were down to 0.1 to 0.5 of their early rate.
SLOWED_TO = 0.6
# Or each third is below this share of the one before, twice as far as a straight line may be.
FALLING = 0.9

# How long growth must last. A trace alone cannot tell a leak from a queue or an epoch.

# A loop that has ended: longer than the queues that programs trim by hand, and than libraries'
# warm-up, which took 300 steps in transformers' Trainer.
LEAK_STEPS = 600
# A loop that is still running is given a long epoch, of 5,000 steps, to give the memory back.
RUNNING_LEAK_STEPS = 6000
# A warm-up of 32 steps, then two turns of something that is done every 100.
CLEAN_STEPS = 232
# Growth that earns a provisional warning at once: 4 GiB in a thousand steps.
SURGE_PER_STEP = 4 * MIB
# Without a holder it must last this long. torch's pool of 32 CUDA streams fills at 32 MiB a step.
NATIVE_SURGE_STEPS = 40
# Growth that earns one after LEAK_STEPS: 6 GiB in 100,000 steps.
WARNING_PER_STEP = 64 * KIB
# Libraries set up this much native memory in fits and starts: 2.2 MiB under DDP on a GPU.
NATIVE_SET_UP = 4 * MIB
# Growth is the cause of an out-of-memory error if it took this share of what was in use.
SHARE_OF_FAILURE = 0.1

# How long `check` goes on after it has a verdict.

# A verdict that is there after 600 steps may be wrong about an epoch of 5,000. So cheap steps go
# on, for two such epochs, or for this much processor time, which a busy machine does not change.
PATIENCE_STEPS = 12_000
PATIENCE_SECONDS = 1.25
# Steps that mostly wait use no processor time. Even on a busy machine, others seldom get here.
PATIENCE_WALL_SECONDS = 4 * PATIENCE_SECONDS
# Beyond this, more growth costs the user more than it tells.
PATIENCE_BYTES = 1 * GIB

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
