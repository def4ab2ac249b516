"""Every figure that decides a verdict or an alarm, with where its value comes from."""

from dataclasses import dataclass

from .._base.units import GIB, KIB, MIB
from .._meters.table import METERS, Noise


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
# Resident growth that earns a note, and is judged where the heap does not explain it.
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


def heap_limits(
    *, on_xla: bool, is_tuned: bool = False, processes: int = 1, allow: float | None = None
) -> Limits:
    """`is_tuned`: malloc's thread cache is off. `allow` is what the user of a job has given."""
    if on_xla:
        return XLA_HEAP
    if allow is not None and allow < DEFAULT_HEAP.per_step:
        return TOPPED_UP_HEAP
    usual = EXACT_HEAP if is_tuned else DEFAULT_HEAP
    return Limits(usual.per_step, usual.noise * processes)  # each has caches of its own


def limits_of(name: str, heap: Limits = DEFAULT_HEAP, allow: float = 0) -> Limits:
    """A meter's limits, for every verdict, exported script and alarm.

    `allow` is intended growth, in bytes a step.
    """
    meter = METERS[name]
    usual = WORKERS if meter.in_workers else LIMITS[meter.noise]
    if meter.noise is Noise.HEAP and not meter.ignores_tuning:
        usual = heap
    return Limits(max(usual.per_step, 0 if meter.is_count else allow), usual.noise)


# Tracing leaves some memory behind that no reading can tell from the job's. It was seen to be 60 to
# 170 KiB, and most on Python 3.14.
TRACING_BYTES = 256 * KIB


def allowed_to_stay(steps: int, limits: Limits = DEFAULT_HEAP) -> float:
    """How far above its start a meter may be, once what piled up over `steps` is given back."""
    return limits.per_step * steps + max(limits.noise, TRACING_BYTES)


# The shape of a trace. perf/judge_rates.py measures what these values give together. Where no
# source is given, a value was tuned there.

# So many rises make a trend. Once is set-up, and twice may be chance.
RISES = 3
# A rise in each third takes four points, after as many again for the first half.
FEWEST_READINGS = 8
FEWEST_STEPS = 12
# The share of a run in which no rise counts, since every program sets itself up.
WARM_UP = 1 / 16
# The last shares of a run that are searched for a leak that started late.
LATE_STARTS = (1 / 4, 1 / 8, 1 / 16)
# Slopes this close are one straight line. Recorded steady leaks agree to 1%, and caches do not.
STRAIGHT = 1.05
# A rate that is read through noise can be out by this much.
RATE_ERROR = STRAIGHT**2
# Two jumps this close in size may be one thing repeated. A table that doubles is not.
ALIKE = 1.5
# What each third must gain: of the limit; of the median third in the last half, and of the largest
# further back; and of what chance gives. The median third must gain more of that.
SLOWEST_THIRD = 1 / 2
OF_MEDIAN_THIRD, OF_LARGEST_THIRD = 1 / 8, 1 / 4
LEAST_OVER_CHANCE, MEDIAN_OVER_CHANCE = 1 / 4, 1 / 2
# A rate this many times the median third's has a single jump in it, which is left out.
ONE_JUMP = 2
# A rhythm: jumps this far above the noise, which make this share of the rise, and each take less
# than this share of the time between them.
JUMP_OVER_NOISE, SHARE_IN_JUMPS, LONGEST_JUMP = 3, 3 / 4, 1 / 3
# A third jump that has not come after this many times the gap between two is not expected.
OVERDUE = 2
# Rises besides the two largest count once they make this share of what the limit allows.
UNEVEN_SHARE = 1 / 4
# Growth has stopped once it has paused this many times longer than ever before, which random
# bursts do in one run of a hundred, and for this share of the time that it lasted.
PAUSES_TO_STOP = 3
SHARE_TO_STOP = 1 / 8
# A level floor's creep is measured over at least this share of the run.
SHORTEST_LEVEL = 1 / 8
# Caches by input shape, on a GPU, were down to 0.1 to 0.5 of their rate in the early doublings.
SLOWED_TO, DOUBLINGS = 0.6, 6
# Or each third is below this share of the one before, twice as far as a straight line may be.
FALLING = 0.9

# Cycles.

# From this many cycles on, troughs fall often enough to show how far they scatter; fewer will do
# where none has fallen. Until then they are taken to scatter by this share of the cycle's height.
MANY_CYCLES, MANY_LEVEL_CYCLES, TROUGHS_SCATTER = 8, 6, 1 / 2
# A fall this many times the jitter is real, and it is no cycle if it ends this share of its height
# away from where the run began.
FALL_OVER_JITTER, OFF_THE_FLOOR = 8, 1 / 4
# A leak of this share can hide beneath a single cycle, or a holder that is measured by the second.
# A pool's task of 4 s had gained 3% before its first reading, and its rate was out by up to 12%.
HIDDEN_SHARE = 1 / 8
# A fall that ends this many times further below the lowest reading than it began above is no cycle.
FAR_BELOW = 8
# The floor ends this many cycles before the trace, since they vary, and at least this share of it.
CYCLES_TO_WAIT, SHORTEST_WAIT = 1.1, 1 / 32
# A rise of this many times the tallest cycle will not be given back with it.
ABOVE_A_CYCLE = 2
# The noise is at least this many times the second largest fall of the troughs, and the jitter.
# Troughs are sought in windows of at least this share of the run.
NOISE_OVER_FALL, NOISE_OVER_JITTER, SHORTEST_WINDOW = 2, 4, 1 / 16
# Falls belong to the main cycle if they have this share of its length and height.
SAME_CYCLE = 1 / 4
# A cycle began at most this many times its upper half before that. Its valley ends this share of
# its height below the peak, and readings within these shares of it are its trough and its base.
START_OF_CYCLE, END_OF_VALLEY, NEAR_TROUGH, NEAR_BASE = 3, 1 / 4, 1 / 32, 1 / 8

# A user's process.

# A meter that was not read in the last quarter of the run, as a helper process's, is not judged.
STILL_READ = 3 / 4
# Resident growth is noted, or taken for fragmentation, once it is this many times the heap's.
RESIDENT_OVER_IN_USE = 4
# Pages outside the heap are judged from this gain: twice what malloc was seen to wander through.
UNEXPLAINED_BYTES = 16 * MIB
# An outer meter moves in larger blocks, so it has growth of its own only above this share.
OWN_SHARE = 1 / 3
# A GPU has about a quarter of its host's memory, so a byte there counts for four.
DEVICE_WEIGHT = 4

# Holders, against the growth that the meters saw.

# An object written in C may own any amount, so holders that could be this share are the cause.
EXPLAINED_SHARE = 1 / 5
# Expected holders may leave less than this share unexplained.
UNEXPLAINED_SHARE = 1 / 4
# Growth may take this share more than its holders have. On an H200, cudaMalloc took 0.5% of heap.
OVERHEAD_SHARE = 1 / 100
# malloc may map a block of 128 KiB or more, and so round it up by a page.
ROUNDING_SHARE = 1 / 32
# A holder with less than this share of the largest is a distraction. One that seldom gains must
# also make the second share of the growth.
HOLDER_SHARE, RARE_HOLDER_SHARE = 1 / 100, 1 / 20
# In a few steps, fewer items than this are as rare.
FEWEST_ITEMS = 6
# pytest also keeps each log record's text in two streams, which the search cannot enter.
CAPTURE_COPIES = 3
# Garbage is worth telling apart once it is this share of the growth.
GARBAGE_SHARE = 1 / 10
# Its class is named from this share. Less may have been there before the loop.
SHARE_OF_GARBAGE_NAMED = 1 / 2
# In a level loop it is named from this size, and looked for so many times in vain.
NOTABLE_GARBAGE, GARBAGE_SAMPLES = 512 * KIB, 8
# Growth that goes on for this share of the run past a length that the code tests is not trimmed.
PAST_A_LIMIT = 2 * SHARE_TO_STOP

# How long growth must last. A trace alone cannot tell a leak from a queue or an epoch.

# A loop that has ended: longer than the queues that programs trim by hand, and than libraries'
# warm-up, which took 300 steps in transformers' Trainer.
LEAK_STEPS = 600
# A loop that is still running is given a long epoch, of 5,000 steps, to give the memory back.
RUNNING_LEAK_STEPS = 6000
# Of either, this share must have been growth. The rest may be warm-up.
SHARE_AFTER_WARM_UP = 3 / 4
# Growth that has taken this share of the free memory cannot wait for a long epoch to end.
URGENT_SHARE = 1 / 4
# A warm-up of 32 steps, then two turns of something that is done every 100.
CLEAN_STEPS = 232
# Once a loop is over, so much steady growth in a holder is a leak after however few steps.
HELD_BYTES = 3 * MIB
# The flat steps that are `clean` when there is no time for more.
FEWEST_CLEAN_STEPS = 24
# Under `watch`, a log of plain numbers may gain this a step. Trainer's takes a third of it.
LOG_PER_STEP = 1 * KIB
# A climb of this size in the last few readings is searched at once, and named in the report.
CLIMB_BYTES = 2 * MIB
# Growth that earns a provisional warning at once: 4 GiB in a thousand steps.
STEEP_PER_STEP = 4 * MIB
# It is sought in stretches of so many readings, and of these after an out-of-memory error. None
# may be slower than this share of their median.
STEEP_STRIDES, FAILURE_STRIDES, SLOWEST_STRETCH = (2, 3, 4, 8), (8, 4, 3, 2, 1), 1 / 3
# With a holder it must last the first of these, and without one the second.
# torch's pool of 32 CUDA streams fills at 32 MiB a step.
STEEP_STEPS, NATIVE_STEEP_STEPS = 6, 40
# Growth that earns one after LEAK_STEPS: 6 GiB in 100,000 steps.
WARNING_PER_STEP = 64 * KIB
# Libraries set up this much native memory in fits and starts: 2.2 MiB under DDP on a GPU.
NATIVE_SET_UP = 4 * MIB
# Growth is the cause of an out-of-memory error if it took this share of what was in use.
SHARE_OF_FAILURE = 0.1
# In a few steps the last climb must have made this share of that, or it is a creep beneath a peak.
SHARE_OF_LAST_CLIMB = 1 / 8

# When a loop is judged and searched.

# At these steps and then ever wider apart, so that judging costs nothing in a long run.
JUDGED_AT, JUDGED_APART = (
    (12, 16, 24, 32, 48, 64, 96, 128, CLEAN_STEPS, 300, 400, 500, LEAK_STEPS),
    1.15,
)
# Before the first, only steady growth is searched. From the second, the search takes in the whole
# process, so that it is done by LEAK_STEPS.
SEARCH_FROM, WIDEN_FROM = 128, 500
# It also does so once this much has been gained, and the next time at twice as much.
WIDEN_BYTES = 6 * MIB
# A holder that the trace no longer shows is measured again after this many times the steps. It
# still grows if it has gained this share of what it used to, since other phases add nothing.
MEASURED_APART, STILL_GROWING = 1.3, 0.4
# Where the least leak that a trace would show is this many times the limit, snapshots are compared
# although nothing grows, each after the second times the steps.
HIDING_FACTOR, COMPARED_APART = 2, 1.3
# A holder was emptied if this share of its gain was given back. A fall of more than this many times
# the gain is also something else's.
EMPTIED_SHARE, FALL_OVER_GAIN = 0.6, 3
# Uneven growth is worth that only at this many times the least that would show.
CLEAR_OVER_SMALLEST = 16
# A snapshot waits for a trough, unless the cycle is below this share of what has been gained.
SMALL_CYCLE = 1 / 64
# The search is repeated for growth that is this much slower or faster, or after as many times the
# steps. A full buffer's rise stays in the judged half for this many times the steps that it took.
SLOWER, FASTER, FADES_FOR = 0.7, 4, 2
# A collection takes a tenth of a second, so each waits for this many times the steps.
COLLECTIONS_APART, LAST_COLLECTIONS_APART = 1.5, 1.1
# Tracing waits for the next jump from this share of the gap after the last.
TRACE_FROM = 3 / 4

# How long `check` goes on after it has a verdict.

# A verdict that is there after 600 steps may be wrong about an epoch of 5,000. So cheap steps go
# on, for two such epochs, or for this much processor time, which a busy machine does not change.
PATIENCE_STEPS = 12_000
PATIENCE_SECONDS = 1.25
# Steps that mostly wait use no processor time. Even on a busy machine, others seldom get here.
PATIENCE_WALL_SECONDS = 4 * PATIENCE_SECONDS
# Growth is not yet quiet while a cycle is longer than this share of the run.
QUIET_CYCLE = 1 / 2.25
# Four epochs and a little: the first holds the warm-up, and a leak takes three rises.
EPOCHS_TO_JUDGE = 4.25
# Steps that are too slow for LEAK_STEPS in the time allowed get this many seconds, and steps.
SLOW_SECONDS, SLOW_STEPS = 8, 32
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
