"""Judge what each meter has gained beyond the holders that are harmless."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._meters.table import METERS
from .growth import Growth, judge_growth
from .holders import HolderFinding
from .ledger import Account, Ledger, accounted_for, in_the_loop, size_at
from .limits import ALIKE, HELD_BYTES, OWN_SHARE, RISES, TENTH, UNEVEN_NOISES, Limits
from .trends import Trends


@dataclass(frozen=True)
class Doubt:
    """Why growth may be no leak, and what the user can do to find out."""

    reason: str
    next: str


RUN_LONGER = "Run for longer: a leak goes on, and a cache or a buffer stops."
_PAUSED = Doubt("it has only just stopped rising, or has risen only twice", RUN_LONGER)
_UNEVEN = Doubt("it rose in some stretches and not in others", RUN_LONGER)
_SLOWING = Doubt("it still rises, but ever more slowly", RUN_LONGER)
_SET_UP = Doubt("it rises, but by no more yet than libraries take to set themselves up", RUN_LONGER)
_RECENT = Doubt("it began to rise too late for the search to find out what holds it", RUN_LONGER)
_BESIDE = Doubt(
    "it grows by more than the holders account for, and their items may own the rest",
    "Run until the buffer is full, or once without it, and see whether the growth goes on.",
)
_KERNELS = Doubt(
    "a library generates code as it grows, which is how a cache of kernels fills",
    "Run until every input shape has been seen, or pad the inputs to a few shapes.",
)
_RESERVED = Doubt(
    "the pages come from address space that a library had reserved, as a filling buffer's do",
    RUN_LONGER,
)
_ANYONES = Doubt(
    "they grow, and may be this job's or another's of the same user",
    "List /dev/shm as the job runs. A SharedMemory block stays there until its unlink() is called.",
)


@dataclass(frozen=True)
class Remainder:
    growth: Growth
    doubt: Doubt | None = None  # None if it is flat, or rises as only a leak does
    is_beyond_holders: bool = False  # it is the small part of growth that is mostly harmless


def judge_remainders(
    ledger: Ledger, totals: Trends, holders: Sequence[HolderFinding]
) -> dict[str, Remainder]:
    """Return each meter's remainder. An outer meter has one if it gains more than its inner."""
    remainders = {}
    for meter, total in totals.growths.items():
        if total.is_flat or METERS[meter].is_count or meter in totals.own_rates:
            growth, is_beside = _remainder(ledger, meter, total, holders)
            if growth.is_flat and (rate := _rate_beneath_garbage(ledger, meter, holders)):
                growth = replace(growth, trend="unsure", per_step=rate)
            doubt = None if growth.is_flat else _doubt(ledger, meter, growth, holders)
            remainders[meter] = Remainder(growth, _BESIDE if is_beside else doubt, is_beside)
    return remainders


def _remainder(
    ledger: Ledger, meter: str, total: Growth, holders: Sequence[HolderFinding]
) -> tuple[Growth, bool]:
    """Return the remainder's growth, and whether it is the small part beside harmless holders.

    The meter's own trace has far more readings than the ledger. So it stands for the remainder,
    unless harmless holders account for most of its growth, or their swings could hide a leak.
    """
    limits = Limits(*ledger["limits"][meter])
    if _is_garbage(ledger, meter, total, limits) or _is_set_up(total, limits):
        return _level(total), False
    harmless = [each for each in holders if each.is_harmless or each.state == "tested"]
    accounts = [holder.account for holder in harmless]
    numbers = _since_found(ledger, in_the_loop(ledger, meter), accounts)
    if len(numbers) < ALIKE or not METERS[meter].can_be_held:
        return total, False
    held = accounted_for(ledger, meter, accounts, numbers)
    if max(held) - min(held) <= limits.noise:
        return total, False
    steps = [ledger["snapshots"][number]["step"] for number in numbers]
    readings = [ledger["snapshots"][number]["readings"][meter] for number in numbers]
    values = [reading - part for reading, part in zip(readings, held, strict=True)]
    rest = judge_growth(steps, values, limits)
    if len(numbers) <= RISES and values[-1] - values[0] > limits.over(steps[-1] - steps[0]):
        rest = Growth("unsure", (values[-1] - values[0]) / max(steps[-1] - steps[0], 1))
    slack = _slack(accounts, numbers)
    smallest = (rest.smallest or 0) + slack / max(steps[-1] - steps[0], 1)
    if total.is_flat:
        # As a holder shrinks, the remainder rises by what its size was overstated.
        is_hidden = rest.trend == "growing" and (held[-1] >= held[0] or rest.gained > slack)
        if is_hidden and METERS[meter].is_in_use:
            return rest, True
        is_finer = rest.is_flat and rest.smallest is not None and smallest < (total.smallest or 0)
        return (replace(total, smallest=smallest) if is_finer else total), False
    is_swing = total.trend != "growing" and max(held) - min(held) >= total.gained / ALIKE
    if not (is_swing or _lasting_rate(ledger, meter, total, harmless, numbers) >= _half(total)):
        return total, False
    if rest.is_flat or _is_set_up(rest, limits):
        smallest = max(smallest, limits.per_step)
        return replace(_level(rest), smallest=smallest, lasted=total.lasted), False
    return rest, True


def _half(total: Growth) -> float:
    return (total.per_step or 0) / ALIKE


def _level(growth: Growth) -> Growth:
    return growth if growth.is_flat else replace(growth, trend="flat", has_stopped=False)


def _is_set_up(growth: Growth, limits: Limits) -> bool:
    """Return True for a few small rises at no steady rate, as libraries and allocators make."""
    return not growth.is_steady and growth.gained < UNEVEN_NOISES * limits.noise


def _is_garbage(ledger: Ledger, meter: str, total: Growth, limits: Limits) -> bool:
    """Return True if collections free much, and the last left no more than the one before it."""
    collections = [each for each in ledger["collections"] if each["meter"] == meter]
    if (
        len(collections) < ALIKE
        or max(each["freed"] for each in collections) < TENTH * total.gained
    ):
        return False
    *_, earlier, later = collections
    steps = later["step"] - earlier["step"]
    is_level = later["reading"] - earlier["reading"] <= limits.over(steps)
    is_recent = total.since < later["step"] and ledger["steps"] - later["step"] <= ALIKE * steps
    return is_level and is_recent


def _rate_beneath_garbage(ledger: Ledger, meter: str, holders: Sequence[HolderFinding]) -> float:
    """Return the gain a step from one collection to the next, if that is more than is allowed.

    Garbage comes and goes by megabytes, which hides a small leak from the meter's own trace.
    """
    limits = Limits(*ledger["limits"][meter])
    collections = [each for each in ledger["collections"] if each["meter"] == meter][-ALIKE:]
    if len(collections) < ALIKE or min(each["freed"] for each in collections) <= limits.noise:
        return 0
    earlier, later = collections
    numbers = [
        number
        for number in in_the_loop(ledger, meter)
        if earlier["step"] <= ledger["snapshots"][number]["step"] <= later["step"]
    ]
    harmless = [each.account for each in holders if each.is_harmless]
    held = accounted_for(ledger, meter, harmless, numbers)[-1]
    gain = later["reading"] - earlier["reading"] - max(held, 0)
    steps = later["step"] - earlier["step"]
    return gain / steps if gain > limits.over(steps) else 0


def _since_found(ledger: Ledger, numbers: list[int], accounts: Sequence[Account]) -> list[int]:
    """Leave out the snapshots from before the search was wide enough to find these holders."""
    snapshots = ledger["snapshots"]
    found = [each["first"] for each in accounts if snapshots[each["first"]]["whole_process"]]
    return [number for number in numbers if number >= max(found, default=0)]


def _lasting_rate(
    ledger: Ledger, meter: str, total: Growth, holders: Sequence[HolderFinding], numbers: list[int]
) -> float:
    """Return what the holders that did not fall meanwhile gained a step while the meter rose."""
    steps = {number: ledger["snapshots"][number]["step"] for number in numbers}
    during = [number for number in numbers if steps[number] >= total.since]
    during = during if len(during) >= ALIKE else numbers[-ALIKE:]
    # The meter's rate is that of its later half.
    halfway = (steps[during[0]] + steps[during[-1]]) / ALIKE
    later = during[sum(steps[number] <= halfway for number in during[1:]) :]
    lasting = [each.account for each in holders if not during[0] < each.fell_at <= during[-1]]
    return max(
        accounted_for(ledger, meter, lasting, part)[-1] / max(steps[part[-1]] - steps[part[0]], 1)
        for part in (during, later)
    )


def _slack(accounts: Sequence[Account], numbers: list[int]) -> float:
    """Return how far the holders' growth may be overstated. A leak can hide in that."""
    slacks = [
        sum(
            size_at(each, "most", number)
            - size_at(each, "least", number)
            + TENTH * size_at(each, "device", number)
            for each in accounts
        )
        for number in numbers
    ]
    return max(slacks) - min(slacks)


def _doubt(
    ledger: Ledger, meter: str, growth: Growth, holders: Sequence[HolderFinding]
) -> Doubt | None:
    row = METERS[meter]
    if row.is_machine_wide:
        return _ANYONES
    if growth.trend != "growing":
        return _PAUSED if growth.trend == "unsure" else _UNEVEN
    numbers = in_the_loop(ledger, meter)
    others = [holder.account for holder in holders if holder.state == "level"]
    if accounted_for(ledger, meter, others, numbers)[-1] > growth.gained / ALIKE:
        return None  # it is in holders that are each too small to count, and in no native cache
    if growth.is_slowing:
        return _SLOWING
    if row.in_workers or (row.is_count and not row.counts):  # no holder here can have it
        return None
    snapshots = [ledger["snapshots"][number] for number in numbers]
    during = [snapshot for snapshot in snapshots if snapshot["step"] >= growth.since]
    halfway = growth.since + growth.lasted / ALIKE
    if not row.is_count and any(_is_filling(ledger, holder, halfway) for holder in holders):
        return _BESIDE
    if not ledger["leak_steps"] or row.is_count:  # a scenario's author has chosen enough steps
        return None
    if growth.gained < max(ledger["set_up_bytes"], 0 if growth.is_straight else HELD_BYTES):
        return _SET_UP
    if not snapshots:
        return None
    if len(during) < ALIKE:
        return _RECENT
    code = {snapshot["code"] for snapshot in during}
    if len(code) >= RISES and any(s["code"] < max(code) for s in during if s["step"] > halfway):
        return _KERNELS
    if row.is_outside_heap:
        mapped = during[-1]["readings"]["mapped"] - snapshots[0]["readings"]["mapped"]
        return None if mapped > OWN_SHARE * growth.gained else _RESERVED
    return None


def _is_filling(ledger: Ledger, holder: HolderFinding, since: float) -> bool:
    """Return True if a harmless holder has kept gaining objects whose size Python cannot read."""
    account = holder.account
    if not (account["is_opaque"] and holder.state in ("bounded", "exempt", "tested", "fell")):
        return False
    sizes = [
        size_at(account, "least", number)
        for number, snapshot in enumerate(ledger["snapshots"])
        if snapshot["step"] >= since / ALIKE and not snapshot["is_late"]
    ]
    return (
        len(sizes) >= ALIKE
        and sizes == sorted(sizes)
        and sizes[-1] > sizes[len(sizes) // ALIKE - 1]
    )
