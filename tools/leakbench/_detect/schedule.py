"""When the search takes its snapshots, and when a collection is tried."""

from .._judge.growth import Growth
from .._judge.limits import SURGE_PER_STEP
from .._judge.verdict import Finding
from .._meters.table import METERS
from .sampler import Sampler
from .search import Search

_SEARCH_FROM = 128  # steps; growth before that is mostly warm-up, unless it is steep
_WIDEN_FROM = 500  # so that the whole process has been searched by LEAK_STEPS
# A collection takes a tenth of a second, so each waits for this many times the steps.
_COLLECTIONS_APART = 1.5


class Schedule:
    def __init__(self, search: Search, sampler: Sampler) -> None:
        self._search, self._sampler = search, sampler
        # A meter, the fall that marks its trough, and the step until which a snapshot awaits one.
        self._awaited: tuple[str, float, int] | None = None
        self._is_at_trough = False

    def has_reached_trough(self) -> bool:
        """Call after each reading."""
        self._is_at_trough = False
        if self._awaited:
            meter, fall, _ = self._awaited
            before, now = self._sampler.recent(meter)["values"][-2:]
            self._is_at_trough = before - now >= fall
        return self._is_at_trough

    def go_on(self, step: int, finding: Finding, *, hurry: bool) -> None:
        """With `hurry` there are few steps to come, so the search waits for nothing."""
        collections = self._search.collections
        levels = dict(self._sampler.latest)
        if (garbage := collections.garbage) and not garbage.may_not_fit:
            is_open = (
                finding.rising or garbage.beneath(finding).growths[garbage.meter].trend != "flat"
            )
            if not is_open or step < (1.1 if hurry else _COLLECTIONS_APART) * collections.step:
                return
            self._search.collect(step, garbage.meter, finding.growths[garbage.meter])
        if (garbage := collections.garbage) and not garbage.may_not_fit:
            finding = garbage.beneath(finding)
            levels[garbage.meter] = garbage.after_collections[-1][1]
        if finding.rising:
            self._follow(step, finding, levels, hurry)
        else:
            self._rest(step, finding, levels)

    def _follow(self, step: int, finding: Finding, levels: dict[str, int], hurry: bool) -> None:
        # The search cannot reach into other processes.
        here = [name for name in (finding.meter, *finding.rising) if not METERS[name].in_workers]
        if not (meter := next((name for name in here if name in finding.rising), None)):
            return
        growth = finding.growths[meter]
        # Uneven growth that is barely above the limit is not worth a search of the whole process.
        is_clear = growth.trend == "growing" or finding.rising[meter] > 16 * (growth.smallest or 0)
        is_steep = finding.bytes_per_step >= SURGE_PER_STEP
        is_sure = is_clear and (hurry or is_steep or step >= _WIDEN_FROM)
        if not (is_sure or step >= _SEARCH_FROM):
            return
        if not self._search.is_due(step, finding, meter, is_sure=is_sure):
            return
        if not self._is_at_trough and self._awaits_trough(step, meter, growth):
            # Garbage has no trough for as long as the collector stays away, so ask it now.
            if is_sure and step >= _COLLECTIONS_APART * self._search.collections.step:
                self._search.collect(step, meter, growth)
            return
        self._awaited = None
        self._search.advance(step, finding, meter, levels[meter], is_sure=is_sure)
        if not self._search.is_done:
            self._awaits_trough(step, meter, growth)

    def _awaits_trough(self, step: int, meter: str, growth: Growth) -> bool:
        """Between any other two moments, a tooth would be taken for the holder."""
        cycle = growth.cycle
        if cycle.height <= (growth.per_step or 0) * step / 64:  # small beside what will be gained
            return False
        self._awaited = self._awaited or (meter, cycle.height / 4, step + 2 * cycle.length)
        return step < self._awaited[2]

    def _rest(self, step: int, finding: Finding, levels: dict[str, int]) -> None:
        """After one jump a snapshot is taken, so that a second one has its holder."""
        self._awaited = None
        jumps = {
            name: rise
            for name, growth in finding.growths.items()
            if (rise := growth.last_rise)
            and rise.size > max(finding.limits[name].per_step * rise.end, growth.cycle.height / 2)
            and not METERS[name].in_workers
        }
        meter = next(iter(jumps), finding.meter)
        rise = jumps.get(meter)
        self._search.rest(rise.end if rise else 0, levels[meter] + finding.limits[meter].noise)
        is_jump = rise and rise.start >= _SEARCH_FROM and rise.end - rise.start < rise.start / 2
        if is_jump and not self._search.is_marked:
            self._search.mark(step, levels[meter])
