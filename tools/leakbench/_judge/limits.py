"""Every figure that decides a verdict or an alarm, with where its value comes from."""

from dataclasses import dataclass
from typing import NamedTuple

from .._base.units import GIB, KIB, MIB
from .._meters.table import METERS, Noise


class Limits(NamedTuple):
    """What is no leak on a meter: this much a step, or this much in all."""

    per_step: float
    noise: float

    def over(self, steps: float) -> float:
        """Return the gain that is no leak over this many steps."""
        return max(self.per_step * steps, self.noise)


# The meters.

# malloc without its thread cache, and a device allocator's own count. A list of floats gains 40 B
# a step, and is no leak; the smallest scenario's hook gains 64.
EXACT = Limits(per_step=48, noise=KIB)
# glibc's thread cache counts as in use, and fills at about 100 B a step.
DEFAULT_HEAP = Limits(per_step=256, noise=32 * KIB)
# A user's process whose thread cache is filled before each reading: 16 B is the smallest block.
TOPPED_UP_HEAP = Limits(per_step=16, noise=4 * KIB)
# XLA's runtime frees buffers from other threads, so its heap was seen to move by this much. It is
# also a huge page, and the block that CUDA's allocator and driver take at a time.
LARGE_BLOCK = 2 * MIB
XLA_HEAP = Limits(DEFAULT_HEAP.per_step, LARGE_BLOCK)
OUTSIDE_HEAP = Limits(DEFAULT_HEAP.per_step, LARGE_BLOCK)
# Healthy loops were seen to gain 50 KB a step of resident memory for a while.
RESIDENT = Limits(per_step=64 * KIB, noise=4 * MIB)
# Half of the smallest leak that is promised in a worker, which is one page a step.
WORKERS = Limits(per_step=2 * KIB, noise=MIB)
# Twice what a forked worker was seen to copy of torch's own objects, and of malloc's free space.
FIRST_COPIES = 32 * MIB
# What a watched process may gain after its last statement: malloc's pages wander through as much.
UNEXPLAINED_BYTES = 8 * MIB

_BY_NOISE = {
    Noise.HEAP: DEFAULT_HEAP,
    Noise.EXACT: EXACT,
    Noise.SEGMENTS: Limits(KIB, LARGE_BLOCK),
    Noise.OUTSIDE_HEAP: OUTSIDE_HEAP,
    Noise.PAGES: RESIDENT,
    Noise.COUNT: Limits(per_step=0, noise=0),
}

# An entry of torch.distributed's flight recorder took 1.6 KB on gloo, and more with a deep stack.
RECORDER_ENTRY = 2.5 * KIB
# Not every backend counts its collectives, so its 2,000 entries may come unannounced.
RECORDER_SET_UP = 2000 * RECORDER_ENTRY


def heap_limits(*, on_xla: bool, is_tuned: bool = False, allow: float | None = None) -> Limits:
    """Return the heap's limits. It `is_tuned` if malloc's thread cache is off."""
    if on_xla:
        return XLA_HEAP
    if allow is not None and allow < DEFAULT_HEAP.per_step:
        return TOPPED_UP_HEAP
    return EXACT if is_tuned else DEFAULT_HEAP


def limits_of(name: str, heap: Limits = DEFAULT_HEAP, allow: float = 0) -> Limits:
    """Return a meter's limits, for every verdict, exported script and alarm.

    `allow` is intended growth, in bytes a step.
    """
    meter = METERS[name]
    usual = WORKERS if meter.in_workers or meter.is_machine_wide else _BY_NOISE[meter.noise]
    if meter.noise is Noise.HEAP and not meter.ignores_tuning:
        usual = heap
    return usual if meter.is_count else Limits(max(usual.per_step, allow), usual.noise)


# The test of a trace. perf/judge_rates.py measures what these values give together.

# So many rises make a trend. Once is set-up, and twice may be chance.
RISES = 3
# Fewer steps than this say nothing of a loop.
FEWEST_STEPS = 12
# Rises do not count in the first of this many parts of a run, since every program sets itself up.
WARM_UP_PARTS = 16
# Two sizes within this factor may be one thing repeated: two jumps, or two cycles.
ALIKE = 2
# Growth has stopped once it has been level for the last of this many parts of its time.
STOP_PARTS = 8
# Growth in fits and starts counts from this many times the noise. Tracing leaves 60 to 170 KiB on
# the heap, and malloc's pages were seen to wander through 8 MiB.
UNEVEN_NOISES = 8
# A rate below this share of the one before has slowed. A square root's is 0.77.
SLOWED_TO = 0.85
# Rates this close are one straight line. Recorded steady leaks agree to 1%, and caches do not.
STRAIGHT = 1.05

# How long growth must last. A trace alone cannot tell a leak from a queue or an epoch.

# A loop that has ended: longer than the queues that programs trim by hand, and than libraries'
# warm-up, which took 300 steps in transformers' Trainer.
LEAK_STEPS = 600
# A loop that is still running is given a long epoch, of 5,000 steps, to give the memory back.
RUNNING_LEAK_STEPS = 6000
# Of either, this share may be warm-up. Growth that has taken this share of the free memory cannot
# wait for a long epoch to end, and a meter that was not read in this last share is not judged.
QUARTER = 1 / 4
# A warm-up of 32 steps, then two turns of something that is done every 100.
CLEAN_STEPS = 232
# Once a loop is over, a holder that has kept gaining this much leaks after however few steps.
# Libraries set up less native memory than this in fits and starts: 2.2 MiB under DDP on a GPU.
HELD_BYTES = 3 * MIB
# Under `watch`, a log of plain numbers may gain this a step. Trainer's takes a third of it.
LOG_PER_STEP = KIB
# Growth that earns a provisional warning at once: 4 GiB in a thousand steps. Without a holder it
# must last these steps, since torch's pool of 32 CUDA streams fills at 32 MiB a step.
STEEP_PER_STEP = 4 * MIB
NATIVE_STEEP_STEPS = 40
# Growth that earns one after LEAK_STEPS: 6 GiB in 100,000 steps.
WARNING_PER_STEP = 64 * KIB
# Less than this share is beside the point: of the memory that ran out, or of what a collection or
# a holder is to explain. It is also how far a sample, or a GPU's rounding of blocks, can be out.
TENTH = 0.1
# An outer meter moves in larger blocks, so it has growth of its own only above this share.
OWN_SHARE = 1 / RISES
# A GPU has about a quarter of its host's memory, so a byte there counts for more.
DEVICE_WEIGHT = 1 / QUARTER
# pytest also keeps each log record's text in two streams, which the search cannot enter.
CAPTURE_COPIES = 3

# Snapshots are this many times the steps apart. At less than 2, none can miss an epoch's fall.
SNAPSHOTS_APART = 1.25

# How long `check` goes on after it has a verdict.

# A verdict that is there after 600 steps may be wrong about an epoch of 5,000. So cheap steps go
# on, for two such epochs, or for this much processor time, which a busy machine does not change.
PATIENCE_STEPS = 12_000
PATIENCE_SECONDS = 1.25
# Steps that mostly wait use no processor time. Even on a busy machine, others seldom get here.
PATIENCE_WALL_SECONDS = 5
# Beyond this, more growth costs the user more than it tells.
PATIENCE_BYTES = GIB
# Four epochs and a little: the first holds the warm-up, and a leak takes three rises.
EPOCHS_TO_JUDGE = 4.25
# Steps that are too slow for LEAK_STEPS in the time allowed get this many seconds, and steps.
SLOW_SECONDS = 8
SLOW_STEPS = 32
# The level steps that are `clean` when there is no time for more.
FEWEST_CLEAN_STEPS = 24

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
THREADED_DRIFT = Drift(MIB, 0.15)
# Two records can each be off by the margin, in opposite directions.
XLA_HEAP_DRIFT = Drift(4 * XLA_HEAP.noise, 0.25)
RESIDENT_DRIFT = Drift(2 * RESIDENT_MARGIN, RATIO - 1)
# A leak that comes in jumps has now one jump more in its judged steps, and now one fewer.
RATE_DRIFT = 0.2
