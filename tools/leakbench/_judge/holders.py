"""Judge each holder by its sizes: an epoch's list falls, a buffer stops, a leak does neither."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from .._meters.table import DEVICE_METERS
from .growth import Growth, judge_growth
from .ledger import Account, Ledger, size_at
from .limits import ALIKE, EXACT, RISES, SNAPSHOTS_APART, Limits
from .trends import Trends

State = Literal[
    "gaining",  # it has gained three times or more, and goes on
    "unsure",  # it has gained twice by about as much, or has only just paused
    "tested",  # one of those, and the code tests its length
    "exempt",
    "bounded",  # it gained within a capacity that it states
    "fell",  # it gave back much of what it had gained, and has not outgrown that since
    "stopped",
    "level",  # it gained once, or less than is allowed
]
_HARMLESS = ("exempt", "bounded", "fell", "stopped")


@dataclass(frozen=True)
class HolderFinding:
    number: int  # in the ledger
    account: Account
    state: State
    growth: Growth  # of its sizes since it last fell, or last stated a capacity
    meter: str  # that reads most of it
    peak: int  # the most that it has held, above the least
    fell_at: int  # the last snapshot that found it much smaller, or 0

    @property
    def is_harmless(self) -> bool:
        return self.state in _HARMLESS

    @property
    def has_graphs(self) -> bool:
        return _gains_graphs(self.account)

    @property
    def is_on_device(self) -> bool:
        return _is_on_device(self.account)


def _gains_graphs(account: Account) -> bool:
    """Return True if a holder had more autograd nodes in three snapshots than in the one before."""
    return sum(b > a for a, b in pairwise(account["sizes"].get("nodes", ()))) >= RISES


def judge_holders(ledger: Ledger, totals: Trends) -> list[HolderFinding]:
    return [_judge(number, ledger, totals) for number in range(len(ledger["holders"]))]


def _judge(number: int, ledger: Ledger, totals: Trends) -> HolderFinding:
    account = ledger["holders"][number]
    seen = range(account["first"], account["last_seen"] + 1)
    sizes = {index: size_at(account, "least", index) for index in seen}
    lowest = min(sizes.values())
    fell_at, fell_from = _last_fall(sizes)
    judged = [index for index in seen if index >= max(fell_at, account["bounded_until"])]
    snapshots = [ledger["snapshots"][index] for index in judged]
    # A late snapshot may have the step of the one before it. The warm-up is the loop's, from 0.
    steps = [0, *(snapshot["step"] + snapshot["is_late"] for snapshot in snapshots)]
    values = [sizes[judged[0]], *(sizes[index] for index in judged)]
    per_step, noise = ledger["holder_limits"]
    # No cache or library keeps graphs by the way, so even a few count.
    noise = min(noise, EXACT.noise) if "nodes" in account["sizes"] else noise
    growth = judge_growth(steps, values, Limits(per_step, noise))
    meter = _meter_of(account, totals)
    total = totals.growths[meter]
    if _is_the_meters(growth, total):  # which saw it from before the first snapshot
        growth = replace(total, gained=min(total.gained, values[-1]))

    state: State
    if account["exemption"]:
        state = "exempt"
    elif fell_at and values[-1] - lowest <= RISES * (fell_from - lowest):
        state = "fell"
    else:
        state = _by_growth(growth, total, account)
    if account["bounded_until"] and state in ("fell", "stopped", "level"):
        state = "bounded"
    if account["trimmed_at"] and state in ("gaining", "unsure"):
        state = "tested"
    peak = max(sizes.values()) - lowest
    return HolderFinding(number, account, state, growth, meter, peak, fell_at)


def _is_the_meters(growth: Growth, total: Growth) -> bool:
    """Return True if a holder has risen twice or more, at the rate at which its meter grows."""
    if growth.is_flat or total.trend != "growing" or total.since >= growth.since:
        return False
    rates = growth.per_step or 0, total.per_step or 0
    return max(rates) <= ALIKE * min(rates) and growth.last_rise * SNAPSHOTS_APART > total.last_rise


def _by_growth(growth: Growth, total: Growth, account: Account) -> State:
    """Return the state that a holder's sizes show, where its meter's readings bear that out."""
    is_alike = total.gained / ALIKE <= growth.gained <= total.gained * ALIKE
    # The meter has far more readings, so it knows better how long a pause can be.
    if (
        is_alike
        and growth.has_stopped
        and not total.is_flat
        and total.last_rise <= growth.last_rise
    ):
        return "unsure" if total.trend == "unsure" else "gaining"
    if growth.is_flat:
        is_level = growth.lasted > growth.last_rise  # for longer than it grew
        return "stopped" if growth.rises >= RISES and (growth.has_stopped or is_level) else "level"
    if is_alike and total.has_stopped:  # between two snapshots, only the meter can show that
        return "stopped"
    if is_alike and total.trend == "growing" and growth.rises < RISES:  # two rises may fall in one
        return "gaining"
    if total.is_flat and growth.rises < ALIKE * RISES and not _gains_graphs(account):
        # A batch of any size is larger three times running by chance.
        return "unsure" if account["adds_items"] else "level"
    return "unsure" if growth.trend == "unsure" else "gaining"


def _last_fall(sizes: dict[int, int]) -> tuple[int, int]:
    """Return the last snapshot after a fall by a third of all gains, and the top before it."""
    fell_at = fell_from = 0
    lowest = highest = next(iter(sizes.values()))
    for index, size in sizes.items():
        if highest - size > (highest - lowest) / RISES:
            fell_at = index
            fell_from = max(fell_from, highest)
            highest = size
        lowest = min(lowest, size)
        highest = max(highest, size)
    return fell_at, fell_from


def _is_on_device(account: Account) -> bool:
    """Return True if most of what a holder gains is on a device."""
    least = account["sizes"]["least"]
    on_device: Sequence[int] = account["sizes"].get("device", [0])
    return max(on_device) - min(on_device) > (max(least) - min(least)) / ALIKE


def _meter_of(account: Account, totals: Trends) -> str:
    """Return the meter that reads most of what a holder gains."""
    is_on_device = _is_on_device(account)
    choices = [name for name in totals.growths if (name in DEVICE_METERS) == is_on_device]
    if not choices:
        return totals.meter
    return totals.meter if totals.meter in choices and totals.can_be_held else choices[0]
