"""What a loop's searches may cost, and how they spend less on large groups of objects.

Work is counted in objects, so a busy machine gets the same answer as a quiet one.
"""

from dataclasses import dataclass, field

# A group larger than this is skimmed if it was there from the start, and else sampled.
LARGE = 20_000
# The same, for groups first met once a snapshot has done `BUSY` units of work.
MEDIUM = 256
BUSY = 400_000
# A unit is an object met, about a microsecond and 100 B. A tensor or a new path is several.
MAX_WORK = 900_000
# Kept for what no root reaches, since large libraries alone can use up the rest.
CENSUS_WORK = 300_000
TENSOR_WORK = 8
BATCH_WORK = 8
# A linked structure comes back to one path for each link.
MAX_VISITS = 10_000
# The items of one group that are listed at all, at 8 B each.
MAX_ITEMS = 2_500_000
# References that skimming may count, at about 100 ns each. A search of the whole process is asked
# for when the user's names have not explained the growth, so that is when it pays to go far.
SKIM_OF_NAMES = 400_000
SKIM_OF_PROCESS = 5_200_000
SKIM_A_LOOP = 14_000_000
# With more of Python's memory blocks than this, just listing all objects takes too much.
MAX_CENSUS_BLOCKS = 3_000_000


@dataclass
class Quota:
    """How one group is searched. It is kept, so that each snapshot searches it alike."""

    limit: int
    length: int
    # The first so many are a data set, which is skimmed. The rest is walked.
    skimmed: int = 0
    # The classes, by depth, of which the skim meets too many to have each weighed.
    common: set[tuple[int, int]] | None = None

    def stride(self, length: int) -> int:
        """A power of two, so that a growing list's sample stays part of the last one."""
        return 1 << (max(length - self.skimmed - 1, 0) // self.limit).bit_length()


@dataclass
class Budget:
    plans: dict[str, Quota] = field(default_factory=dict)
    # Whether a large group met now was there from the start, and not filled since a snapshot.
    is_first: bool = True
    skim_left: int = SKIM_A_LOOP
    # Classes with instances that the walk passes over, which must not be taken for unrooted.
    passed_over: set[int] = field(default_factory=set)
    allowance: int = 0  # for skimming, in this snapshot

    def begin(self, *, whole_process: bool, is_first: bool) -> None:
        self.is_first = is_first
        most = SKIM_OF_PROCESS if whole_process else SKIM_OF_NAMES
        # A part of it would end at another item, and could not be compared with the last.
        self.allowance = most if self.skim_left >= most else 0

    def spend(self, references: int) -> None:
        self.allowance -= references
        self.skim_left -= references

    def plan(self, path: str, length: int, work: int, *, may_skim: bool) -> Quota:
        plan = self.plans.get(path)
        if plan is None:
            plan = self.plans[path] = Quota(LARGE if work < BUSY else MEDIUM, length)
            is_data_set = self.is_first
        else:
            # It has been loaded since the first snapshot and is complete, or has been emptied.
            has_settled = length == plan.length and plan.stride(length) > 1
            is_data_set = has_settled or length < plan.skimmed // 2
        if is_data_set and may_skim:
            plan.skimmed, plan.common = length if length > plan.limit else 0, None
        plan.length = length
        return plan
