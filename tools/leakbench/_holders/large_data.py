"""What keeps a search short: a sample of each large group, and a limit on the work.

Work is counted in objects, so a busy machine gets the same answer as a quiet one.
"""

import zlib
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

# Of a larger group, a sample is walked. After `BUSY` of the work below, a smaller one.
LARGE, MEDIUM, BUSY = 5_000, 256, 300_000
# A class's instances differ far more than a container's items, so a sample of them says less.
LARGE_CLASS = 10 * LARGE
# For each of the user's names, the rest of the process, and what no name reaches. A unit is an
# object met, which takes about a microsecond and 100 B. A tensor or a new path is several.
MOST_WORK = 600_000
TENSOR_WORK, PATH_WORK = 8, 8
# The items of one group that are listed at all, at 8 B each.
MOST_ITEMS = 2_500_000
# With more of Python's memory blocks than this, just listing all objects takes too much.
MOST_CENSUS_BLOCKS = 3_000_000


@dataclass
class SearchPlan:
    """How the first snapshot was cut short. Later ones do the same, so that they compare."""

    is_first: bool = True
    # By path: the largest sample, and the length of a data set, to which items may be appended.
    groups: dict[str, tuple[int, int]] = field(default_factory=dict)
    # The paths at which the work ran out, and after how many visits.
    left_out: dict[str, int] = field(default_factory=dict)
    # Classes with instances that a sample passes over, which must not be taken for unrooted.
    passed_over: set[int] = field(default_factory=set)

    def group(self, path: str, length: int, work: int) -> tuple[int, int]:
        most = LARGE if work < BUSY else MEDIUM
        return self.groups.setdefault(path, (most, length if length > most else 0))


def sample(values: list[Any], most: int, path: str) -> tuple[list[Any], int]:
    """One object in every `stride`, and that stride.

    They are chosen by address, so each snapshot takes the same ones, however they are shuffled.
    Objects lie next to their parts, so each path divides the addresses by another number.
    """
    stride = 1 << (max(len(values) - 1, 0) // most).bit_length()
    if stride == 1:
        return values, 1
    width = 64 + zlib.crc32(ascii(path).encode()) % 128
    remainders = map((width * stride + 1).__rmod__, map(id, values))
    return list(compress(values, map(width.__gt__, remainders))), stride
