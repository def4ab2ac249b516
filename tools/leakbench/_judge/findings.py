"""What the rules read: the trend of each meter, of each holder, and of each remainder."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from .._base.units import Unit
from .._meters.table import METERS, Resource, by_resource
from .growth import Growth
from .holders import HolderFinding, judge_holders
from .ledger import Ending, Ledger, size_at
from .limits import ALIKE, LEAK_STEPS, QUARTER
from .remainder import Remainder, judge_remainders
from .trends import Traces, Trends, judge_traces


@dataclass(frozen=True)
class Findings:
    ledger: Ledger
    ending: Ending
    totals: Trends
    holders: Sequence[HolderFinding]
    remainders: Mapping[str, Remainder]
    in_use: Mapping[str, int]  # each meter's last reading

    @property
    def unit(self) -> Unit:
        return Unit(*self.ledger["unit"])

    @property
    def has_growth(self) -> bool:
        """Whether a holder or a remainder rises that is not known to be harmless."""
        in_holders = any(not (each.is_harmless or each.state == "level") for each in self.holders)
        return in_holders or not all(each.growth.is_flat for each in self.remainders.values())

    @cached_property
    def shown(self) -> Trends:
        """The trends that a report gives: the meters' own, or what was found beneath them."""
        growths = {}
        for meter, remainder in self.remainders.items():
            total = self.totals.growths[meter]
            is_harmless = not total.is_flat and remainder.growth.is_flat
            if total.is_flat or (is_harmless and not self._is_filling(meter)):
                growths[meter] = remainder.growth
        for meter, total in self.totals.growths.items():
            if meter not in self.remainders and METERS[meter].is_outside_heap:
                growths[meter] = replace(total, trend="flat")  # it only follows the one within it
        rising = [each for each in self.holders if each.state in ("gaining", "unsure", "tested")]
        for holder in sorted(rising, key=lambda each: each.growth.gained):
            meter = self._meter_that_sees(holder)
            total = growths.get(meter) or self.totals.growths.get(meter) or holder.growth
            growth = holder.growth if total.is_flat else total
            is_sure = holder.state != "unsure"
            growths[meter] = replace(growth, trend="growing") if is_sure else growth
        return self.totals.with_growths(growths)

    def _meter_that_sees(self, holder: HolderFinding) -> str:
        """Return a holder's meter or, for tensors that torch does not count, the GPU's own."""
        if not holder.is_on_device or not self.totals.growths[holder.meter].is_flat:
            return holder.meter
        rising = [name for name in self.totals.own_rates if METERS[name].uses_up is Resource.GPU]
        return next(iter(rising), "cuda_other" if self.totals.unattributed else holder.meter)

    def _is_filling(self, meter: str) -> bool:
        """Return True if the meter may be rising with a holder that is expected to grow."""
        is_late = not METERS[meter].is_outside_heap
        return is_late and any(each.is_harmless or each.state == "tested" for each in self.holders)

    @property
    def smallest_leak(self) -> tuple[float, str] | None:
        """The least growth a step that the least sensitive meter in this process would show."""
        limits = [
            (remainder.growth.smallest, meter)
            for meter, remainder in self.remainders.items()
            if remainder.growth.smallest is not None and METERS[meter].finds_leaks
        ]
        return max(limits, default=None)

    @property
    def steps_left(self) -> float:
        """The steps until memory runs out, at the present rate."""
        return self._steps_left(self.shown.growing)

    def steps_left_for(self, holder: HolderFinding) -> float:
        """Return the steps until a holder alone would use up the memory, as it last grew."""
        account = holder.account
        last = max(account["bounded_until"], account["last_seen"] * (holder.state == "tested"))
        steps = [self.ledger["snapshots"][number]["step"] for number in (account["first"], last)]
        gained = size_at(account, "least", last) - size_at(account, "least", 0)
        return self._steps_left({holder.meter: gained / max(steps[1] - steps[0], 1)})

    def _steps_left(self, rates: Mapping[str, float]) -> float:
        room = self.ledger["room"]
        taken = by_resource(rates).items()
        return min((room.get(name.name, math.inf) / rate for name, rate in taken), default=math.inf)

    def is_urgent(self, lasted: int) -> bool:
        """Return True if growth over these steps has taken a quarter of the free memory."""
        return lasted > QUARTER * (lasted + self.steps_left)

    def leak_steps(self, lasted: int) -> int:
        """Return the steps that a leak must last. Urgent growth cannot wait for an epoch to end."""
        is_urgent = self.is_urgent(lasted)
        needed = self.ledger["leak_steps"]
        return max(min(needed, LEAK_STEPS) if is_urgent else needed, self.ledger["least_steps"])

    def has_lasted(self, growth: Growth) -> bool:
        needed = self.leak_steps(growth.lasted)
        return self.ledger["steps"] >= needed and growth.lasted >= (1 - QUARTER) * needed

    @property
    def is_quiet(self) -> bool:
        """Whether nothing has happened only once, or only of late, that more steps could repeat."""
        half = self.ledger["steps"] / ALIKE
        return all(
            self.totals.growths[meter].cycle_length < half < remainder.growth.lasted
            for meter, remainder in self.remainders.items()
        )


def find(ledger: Ledger, traces: Traces, ending: Ending) -> Findings:
    totals = judge_traces(traces, ledger["limits"])
    holders = judge_holders(ledger, totals)
    remainders = judge_remainders(ledger, totals, holders)
    in_use = {
        meter: traces[meter]["values"][-1] for meter in totals.growths if traces[meter]["values"]
    }
    return Findings(ledger, ending, totals, holders, remainders, in_use)
