"""What a loop's searches have found, and what measuring those holders again shows."""

import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from .._base.harmless import suppress
from .._base.units import STEP, Unit, format_bytes
from .._holders import Holder, Observer, Searcher, paths, tracing
from .._holders.holder import Exemption, holder_evidence, most_gain, scaled_to, shortlist
from .._holders.moments import is_safe
from .._holders.returns import Scope, find_object, follow_variable, is_global
from .._judge import limits
from .._judge.evidence import HolderEvidence
from .._judge.growth import Growth
from .._judge.trends import Traces
from .._meters.table import Readings
from .._meters.trace import Trace
from .sampler import Roots, Sampler


@dataclass
class Comparison:
    holders: list[Holder]
    covers_process: bool  # and not only the user's names
    step: int
    meter: str
    since: int  # the step at which the growth began
    rate: float  # the growth that the holders were to explain
    cycle: int
    python_blocks: float  # gained a step, if Python's small objects are most of the growth
    # The bytes that the meter gained a step between the snapshots, and those that no holder had.
    meter_gain: float = 0
    unmeasured: float = 0
    excess: float = 0  # as in `HolderEvidence`
    latest_excess: float = 0  # by this comparison alone
    # By owner: each step at which a holder has been measured, and its size then. One loop's
    # searches share this.
    sizes: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    # Too small to matter beside `holders`, unless those are emptied.
    smaller: list[Holder] = field(default_factory=list)
    measured_at: int = 0
    left_over: Readings = field(default_factory=dict)  # as in `HolderEvidence`
    scope: Scope = ""  # of the first holder's root
    local_owners: set[str] = field(default_factory=set)  # whose roots are functions' variables
    returned: tuple[int, Readings] | None = None  # the step and readings as its function returned

    @property
    def followed(self) -> list[Holder]:
        return [*self.holders, *self.smaller]

    @property
    def outlasting(self) -> list[Holder]:
        """Those that have gone on growing and are still held, once another has been emptied."""
        if not any(holder.exemption == "emptied" for holder in self.holders):
            return []
        return [each for each in self.holders if not each.is_expected and self.still_grows(each)]

    def measure_excess(self, holders: Sequence[Holder], earlier: "Comparison | None") -> None:
        """It must show in two comparisons running, since one may have met a one-off allocation."""
        if self.meter != "heap":  # a GPU's allocator can round a block up by nearly a tenth
            return
        most = (1 + limits.ROUNDING_SHARE) * sum(map(most_gain, holders))
        measured = min(self.rate, self.meter_gain) - most
        if any(holder.is_estimate for holder in self.holders):
            # A sample is too rough to show an excess, but it can rule out an earlier one.
            error = (limits.RATE_ERROR - 1) * self.rate
            measured = min(measured + error, earlier.excess if earlier else 0)
        self.latest_excess = measured
        self.excess = min(measured, earlier.latest_excess if earlier else 0)

    def keep_smaller(self, holders: Sequence[Holder], allow: float) -> None:
        if not all(holder.is_expected for holder in self.holders):
            others = [each for each in holders if not (each.is_expected or each in self.holders)]
            self.smaller = [holder for holder in others if holder.size[1] > allow]

    def list_smaller(self) -> None:
        """Judge those too that were not seen to stop and cannot have left with a frame."""
        lasting = [holder for holder in self.smaller if holder.owner not in self.local_owners]
        self.holders += [holder for holder in lasting if self.still_grows(holder, times=0)]
        self.smaller = []

    def rate_of(self, holder: Holder) -> float:
        """Its part of what the meters saw."""
        most = sum(holder.most_bytes_per_step for holder in self.holders)
        return holder.most_bytes_per_step * min(self.rate / max(most, 1), 1)

    def add_sizes(self, step: int, by_owner: Mapping[str, int]) -> None:
        self.measured_at = step
        for owner, size in by_owner.items():
            sizes = self.sizes.setdefault(owner, [])
            sizes[:] = [*(entry for entry in sizes if entry[0] < step), (step, size)]

    def _gains(self, holder: Holder, since: int = 0) -> list[tuple[int, int, int]]:
        """From each measurement to the next: the later step, the steps between, and the gain."""
        sizes = [entry for entry in self.sizes.get(holder.owner, []) if entry[0] >= since]
        return [(b[0], b[0] - a[0], b[1] - a[1]) for a, b in pairwise(sizes)]

    def still_grows(self, holder: Holder, times: int = 1) -> bool:
        """Whether it has gone on as it was found to, each time since, and so many times."""
        least = limits.STILL_GROWING * holder.size[1]
        gains = self._gains(holder, self.step)
        if gains[1:] and gains[-1][0] < limits.MEASURED_APART * gains[-2][0]:
            (_, *before), (step, *last) = gains[-2:]  # the last steps alone are too few to tell
            gains[-2:] = [(step, before[0] + last[0], before[1] + last[1])]
        return least > 0 and len(gains) >= times and all(gain >= least * n for _, n, gain in gains)

    def may_grow(self, holder: Holder) -> bool:
        """Whether it has never shrunk, and has gained in the last half, as a rare leak would."""
        gains = self._gains(holder)
        is_late = any(gain > 0 and 2 * step > self.measured_at for step, _, gain in gains)
        return is_late and not holder.is_expected and all(gain >= 0 for *_, gain in gains)

    def overall_rate(self, holder: Holder) -> float:
        """In the meters' bytes. Nothing after a single gain, unless that outlasted any cycle."""
        gains = self._gains(holder)
        is_long = holder.is_steady and holder.steps > self.cycle
        if holder.size[1] <= 0 or sum(gain > 0 for *_, gain in gains) < 2 - is_long:
            return 0
        _, steps, gained = map(sum, zip(*gains, strict=True))
        return float(self.rate_of(holder) * gained / steps / holder.size[1])

    def has_piled_up(self, holder: Holder, times: int) -> bool:
        """Whether it has gained steadily whenever it was measured, and so many times."""
        gains = self._gains(holder)
        steps, gained = sum(n for _, n, _ in gains), sum(gain for *_, gain in gains)
        # A short stretch may lie in another phase of the job.
        long = [(n, gain) for step, n, gain in gains if limits.JUDGED_APART * (step - n) <= step]
        is_even = all(gain * steps >= limits.STILL_GROWING * gained * n for n, gain in long)
        is_long = (
            self.measured_at - min(gains[0][0] - gains[0][1], self.since) >= limits.FEWEST_STEPS
        )
        return holder.is_steady and is_long and is_even and len(long) >= times

    def has_slowed(self, holder: Holder) -> bool:
        """Whether one that gained at each step has since left many out."""
        gains = self._gains(holder, self.step)
        least = limits.SHARE_AFTER_WARM_UP * holder.size[1] * (sum(n for _, n, _ in gains) - 1)
        return (
            holder.is_steady and not holder.has_graphs and sum(gain for *_, gain in gains) < least
        )

    def is_erratic(self, holder: Holder, rate: float) -> bool:
        """Whether it has shrunk, or has far outrun a floor that rises at `rate`, as no leak can."""
        most = limits.ONE_JUMP * rate
        return any(not 0 <= gain <= most * steps for _, steps, gain in self._gains(holder))

    def above_start(self, traces: Traces, readings: Readings) -> Readings:
        """How far each of these readings is above its meter's first since the growth began."""
        return {
            meter: readings[meter] - (_since(trace, self.since) or trace["values"][-1:])[0]
            for meter, trace in traces.items()
            if meter in readings
        }

    def emptied(self, step: int, traces: Traces, now: Readings, *, lasts_the_job: bool) -> set[str]:
        """The owners that the job has let go of since its last step.

        A variable that a function kept until it returned counts as held, if it `lasts_the_job`.
        """
        last, gained = traces[self.meter]["values"][-1], self.rate * (step - self.since)
        is_seen = self.scope in ("global", "task") or not lasts_the_job
        if lasts_the_job and self.returned and self.returned[0] == step:
            now = self.returned[1]
            is_seen = last - now[self.meter] <= limits.FALL_OVER_GAIN * gained + limits.CLIMB_BYTES
            if not is_seen:
                return set()
        self.left_over = self.above_start(traces, now)
        self.left_over[self.meter] += round(self.rate)  # the first reading had one step's gain
        fall, owners = float(last - now[self.meter]), set()
        has_fallen = fall >= limits.EMPTIED_SHARE * max(gained, self.holders[0].bytes)
        is_all_back = has_fallen and self.left_over[self.meter] <= limits.allowed_to_stay(step)
        for holder in self.holders:
            measured_at, size = self.sizes.get(holder.owner, [(0, 0)])[-1]
            # The meter alone is not enough, since the last step's gradients may have gone too.
            is_missing = is_seen and (
                holder.length[1] > 0 or not self.returned or not lasts_the_job
            )
            is_gone = size < holder.size[0] / 2 if measured_at == step else is_missing
            gain = max(self.rate_of(holder) * (step - self.since), holder.bytes)
            if is_gone and fall > 0 and (is_all_back or fall >= limits.EMPTIED_SHARE * gain):
                owners.add(holder.owner)
                fall -= 0 if is_all_back else gain
        return owners

    def outcome(self, holder: Holder, trace: Trace) -> tuple[float, str]:
        """How much a holder gained that grows no more, and a sentence on that."""
        values, steps = _since(trace, self.since), trace["steps"]
        if not values:
            return 0, ""
        top = _first_peak(values, self.rate * (self.step - self.since) / 2)
        rose_for = steps[len(steps) - len(values) + top] - self.since
        gained = min(values[top] - values[0], limits.ALIKE * self.rate_of(holder) * rose_for)
        if values[top] - min(values[top:]) > gained / 2:
            return gained, _given_back(holder, gained)
        return gained, f"{holder.path} gained {format_bytes(gained)}, and then no more."


def _given_back(holder: Holder, gained: float) -> str:
    return f"{holder.path} piled up {format_bytes(gained)}, which was given back."


def _since(trace: Trace, first: int) -> Sequence[int]:
    return [
        value for step, value in zip(trace["steps"], trace["values"], strict=True) if step >= first
    ]


def _first_peak(values: Sequence[int], fall: float) -> int:
    """The index of the highest reading before the first such fall."""
    top = 0
    for index, value in enumerate(values):
        if value < values[top] - fall:
            break
        top = index if value > values[top] else top
    return top


_MOST_HOLDERS = 10


class HolderHistory:
    def __init__(
        self, sampler: Sampler, roots: Roots, searcher: Searcher, observer: Observer, unit: Unit
    ) -> None:
        self.comparison: Comparison | None = None
        self._sampler, self._roots, self._unit = sampler, roots, unit
        self._searcher, self._observer = searcher, observer
        self._sizes: dict[str, list[tuple[int, int]]] = {}
        # By owner: those that grew and are no leak, each with what it gained.
        self._past: dict[str, tuple[Holder, float]] = {}

    def add(self, found: Comparison, since: int) -> None:
        """What grew between the step `since` and now."""
        found.sizes = self._sizes
        before = {
            holder.owner: round(holder.size[0] - holder.size[1] * holder.steps)
            for holder in found.followed
        }
        found.add_sizes(since, before)
        found.add_sizes(found.step, {holder.owner: holder.size[0] for holder in found.followed})
        self.replace(found)

    def await_return(self, roots: Mapping[str, object]) -> None:
        """If the first holder is a function's variable, read the meter as that function returns."""
        found = self.comparison
        if found and found.holders and (name := paths.steps(found.holders[0].owner)[0]) in roots:
            names = {paths.steps(holder.owner)[0] for holder in found.holders[:3]} & roots.keys()
            ids = {each: (id(roots[each]), id(type(roots[each]))) for each in names}
            found.scope = follow_variable(roots[name], partial(_on_return, weakref.ref(self), ids))
            found.local_owners = {
                holder.owner
                for holder in found.followed
                if (root := paths.steps(holder.owner)[0]) in roots and not is_global(roots[root])
            }

    def note_return(self, ids: Mapping[str, tuple[int, int]]) -> None:
        """The function's frame is out of reach by now, so its variables are found by their ids."""
        found, sampler = self.comparison, self._sampler
        if not found or found.meter not in (readings := sampler.meters.read_afresh()):
            return
        found.returned = sampler.step, readings
        if readings[found.meter] < sampler.latest[found.meter] - limits.DEFAULT_HEAP.noise:
            with sampler.meters.exclude_own_memory():
                roots = {name: each for name, key in ids.items() for each in find_object(*key)}
                holders = [
                    holder for holder in found.holders if paths.steps(holder.owner)[0] in roots
                ]
                found.add_sizes(sampler.step, self._searcher.sizes(roots, holders))

    def cause(self, step: int) -> HolderEvidence | None:
        if not (found := self.comparison):
            return None
        holders = self.shortlisted()
        cause, since = holder_evidence(holders, found.rate), step - found.step
        growing = [holder for holder in holders if found.may_grow(holder)]
        steady = [holder for holder in growing if found.still_grows(holder, times=2)]
        graphs = [
            holder
            for holder in growing
            if holder.has_graphs and found.has_piled_up(holder, times=0)
        ]
        rate = sum(map(found.overall_rate, steady or growing))
        outlasting = sum(holder.most_bytes_per_step for holder in found.outlasting)
        cause = replace(cause, unexpected=max(cause.unexpected, outlasting))
        return replace(
            cause,
            steps_to_fill=max(cause.steps_to_fill - since, 0),
            steps_to_limit=cause.steps_to_limit - since,
            gave_a_result=found.scope == "result" and self._unit != STEP,
            graphs=sum(holder.bytes_per_step or 0 for holder in graphs),
            graphs_are_sure=any(found.has_piled_up(holder, limits.RISES) for holder in graphs),
            graphs_at_most=sum(holder.most_bytes_per_step for holder in graphs),
            left_over=found.left_over,
            unmeasured=found.unmeasured,
            excess=found.excess,
            has_slowed=any(map(found.has_slowed, holders[:1])),
            measured=(found.meter, rate, bool(steady)) if rate else None,
        )

    def holders(self, bytes_per_step: float) -> list[Holder]:
        """Those that were measured whole may have gained more than the floor does beneath them."""
        holders = self.shortlisted()[:_MOST_HOLDERS]
        if self.comparison and not any(holder.is_estimate for holder in holders):
            bytes_per_step = max(bytes_per_step, self.comparison.meter_gain)
        return scaled_to(bytes_per_step, holders)

    def shortlisted(self) -> list[Holder]:
        if not self.comparison:
            return []
        lost = [replace(holder, unit=self._unit) for holder in self._observer.lost]
        holders = shortlist([*lost, *self.comparison.holders], self.comparison.rate)
        holders[:0] = [holder for holder in self.comparison.outlasting if holder not in holders]
        return list(map(self._observer.completed, holders))

    def harmless(self, *, has_ended: bool) -> list[Holder]:
        """All that grew and is no leak, largest first. What was last found may have `ended` too."""
        past = self._past | (self._outcomes(has_ended=has_ended) if self.comparison else {})
        if not has_ended:
            leaking = {holder.owner for holder in self.shortlisted() if not holder.is_expected}
            past = {owner: entry for owner, entry in past.items() if owner not in leaking}
        entries = sorted(past.values(), key=lambda entry: -entry[1])[:_MOST_HOLDERS]
        return [self._observer.completed(holder) for holder, _ in entries]

    def _outcomes(self, *, has_ended: bool) -> dict[str, tuple[Holder, float]]:
        assert self.comparison
        found, holders, outcomes = self.comparison, self.shortlisted(), {}
        cause, trace = holder_evidence(holders, found.rate), self._sampler.trace(found.meter)
        notes = iter(cause.notes)
        for holder in holders:
            gained, note = found.outcome(holder, trace)
            if holder.is_expected:
                outcomes[holder.owner] = replace(holder, outcome=next(notes)), gained
            elif has_ended and cause.is_named and gained >= limits.CLIMB_BYTES / 2:
                outcomes[holder.owner] = replace(holder, outcome=note), gained
        return outcomes

    def replace(self, found: Comparison | None) -> None:
        for owner, entry in (self._outcomes(has_ended=True) if self.comparison else {}).items():
            if entry[0].is_expected or entry[1] > self._past.get(owner, (None, 0))[1]:
                self._past[owner] = entry
        self.comparison = found

    def check_if_emptied(self, step: int, *, lasts_the_job: bool) -> None:
        """After the last step: see whether the holders still hold what they gained."""
        if not (found := self.comparison):
            return
        if all(holder.is_expected and holder.exemption != "emptied" for holder in found.holders):
            return
        if not (found.returned and found.returned[0] == step):  # or a name may be another's by now
            self.measure_again(step)
        found.list_smaller()
        now = self._sampler.latest | self._sampler.meters.read_afresh()
        traces = self._sampler.traces()
        self.set_emptied(found.emptied(step, traces, now, lasts_the_job=lasts_the_job))

    def note_end_of_task(self, step: int) -> None:
        """A pool's task has ended if the trace shows all of its growth given back.

        This touches no object of the job's, so any thread may call it.
        """
        if not (found := self.comparison) or found.scope != "task":
            return
        traces = self._sampler.traces()
        values = _since(traces[found.meter], found.since)
        gained = found.rate * (found.step - found.since)
        has_fallen = values and max(values) - values[-1] >= limits.EMPTIED_SHARE * gained
        left_over = found.above_start(traces, self._sampler.latest)
        if has_fallen and left_over[found.meter] <= limits.allowed_to_stay(step):
            found.left_over = left_over
            found.list_smaller()
            self.set_emptied(found.local_owners)

    def set_emptied(self, owners: Collection[str]) -> None:
        """Exempt these, and drop any other that has stopped growing."""
        if not (found := self.comparison):
            return
        found.left_over = found.left_over if owners else {}
        for index, holder in enumerate(found.holders):
            if holder.exemption in ("", "emptied"):
                exemption: Exemption = "emptied" if holder.owner in owners else ""
                found.holders[index] = replace(holder, exemption=exemption)
        if owners:  # the trace's steady rise was theirs, so the others must show their own
            found.holders = [
                holder
                for holder in found.holders
                if holder.is_expected or found.still_grows(holder, times=0)
            ]

    def may_be_in_cycle(self, growth: Growth) -> list[Holder]:
        """Snapshots within the only cycle name its holder, and so do any beside an expected one."""
        holders = self.comparison.holders if self.comparison else []
        tallest = limits.ALIKE * growth.cycle.height
        fitting = [each for each in holders if not each.is_expected and each.size[0] < tallest]
        is_beside = growth.trend == "growing" and any(holder.is_expected for holder in holders)
        return fitting if is_beside or growth.rule == "ends_above_its_start" else []

    def leave_out_cycle(self, growth: Growth) -> None:
        for holder in self.may_be_in_cycle(growth):
            if (found := self.comparison) and found.is_erratic(holder, growth.per_step or 0):
                gained = min(growth.cycle.height, growth.cycle.length * holder.bytes / holder.steps)
                note = _given_back(holder, gained)
                self._past[holder.owner] = replace(holder, outcome=note), gained
                found.holders.remove(holder)
                found.rate = min(found.rate, growth.per_step or 0)
                if not found.holders:
                    found.list_smaller()

    def measure_again(self, step: int) -> None:
        assert self.comparison
        with self._sampler.meters.exclude_own_memory():
            self.comparison.add_sizes(
                step, self._searcher.sizes(self._roots(), self.comparison.followed)
            )


def _on_return(history: "weakref.ref[HolderHistory]", ids: Mapping[str, tuple[int, int]]) -> None:
    if (alive := history()) and not tracing.is_paused() and is_safe():
        with tracing.paused(), suppress(Exception):  # the holder then counts as held
            alive.note_return(ids)
