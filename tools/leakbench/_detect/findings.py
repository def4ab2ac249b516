"""All that one loop's searches have found: what grows now, and what grew and is no leak."""

import weakref
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from .._base.interrupts import suppress
from .._base.units import STEP, Unit
from .._holders import Holder, Observer, Searcher, paths, tracing
from .._holders.cause import holder_evidence, scaled_to, shortlist
from .._holders.holder import Exemption
from .._holders.moments import is_safe
from .._holders.returns import find_object, follow_variable
from .._judge import limits
from .._judge.evidence import HolderEvidence
from .found import Comparison
from .sampler import Roots, Sampler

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
        before = {it.owner: round(it.size[0] - it.size[1] * it.steps) for it in found.holders}
        found.add_sizes(since, before)
        found.add_sizes(found.step, {it.owner: it.size[0] for it in found.holders})
        self.replace(found)

    def await_return(self, roots: Mapping[str, object]) -> None:
        """If the first holder is a function's variable, read the meter as that function returns."""
        found = self.comparison
        if found and found.holders and (name := paths.steps(found.holders[0].owner)[0]) in roots:
            names = {paths.steps(holder.owner)[0] for holder in found.holders[:3]} & roots.keys()
            ids = {each: (id(roots[each]), id(type(roots[each]))) for each in names}
            found.scope = follow_variable(roots[name], partial(_on_return, weakref.ref(self), ids))

    def note_return(self, ids: Mapping[str, tuple[int, int]]) -> None:
        """The function's frame is out of reach by now, so its variables are found by their ids."""
        found, sampler = self.comparison, self._sampler
        if not found or (level := sampler.meters.read_afresh().get(found.meter)) is None:
            return
        found.returned = sampler.step, level
        if level < sampler.latest[found.meter] - limits.DEFAULT_HEAP.noise:
            with sampler.meters.exclude_own_memory():
                roots = {name: each for name, key in ids.items() for each in find_object(*key)}
                holders = [it for it in found.holders if paths.steps(it.owner)[0] in roots]
                found.add_sizes(sampler.step, self._searcher.sizes(roots, holders))

    def cause(self, step: int) -> HolderEvidence | None:
        if not (found := self.comparison):
            return None
        holders = self.shortlisted()
        cause, since = holder_evidence(holders, found.rate), step - found.step
        growing = [it for it in holders if found.may_grow(it)]
        steady = [it for it in growing if found.still_grows(it, times=2)]
        graphs = [it for it in growing if it.has_graphs and found.has_piled_up(it, times=0)]
        rate = sum(map(found.overall_rate, steady or growing))
        return replace(
            cause,
            steps_to_fill=max(cause.steps_to_fill - since, 0),
            steps_to_limit=cause.steps_to_limit - since,
            gave_a_result=found.scope == "result" and self._unit != STEP,
            graphs=sum(it.bytes_per_step or 0 for it in graphs),
            graphs_are_sure=any(found.has_piled_up(it, limits.RISES) for it in graphs),
            graphs_at_most=sum(it.most_bytes_per_step for it in graphs),
            is_all_back=found.is_all_back and not cause.unexpected,
            has_slowed=any(map(found.has_slowed, holders[:1])),
            measured=(found.meter, rate, bool(steady)) if rate else None,
        )

    def holders(self, bytes_per_step: float) -> list[Holder]:
        return scaled_to(bytes_per_step, self.shortlisted()[:_MOST_HOLDERS])

    def shortlisted(self) -> list[Holder]:
        if not self.comparison:
            return []
        lost = [replace(it, unit=self._unit) for it in self._observer.lost]
        holders = shortlist([*lost, *self.comparison.holders], self.comparison.rate)
        return list(map(self._observer.completed, holders))

    def harmless(self, *, has_ended: bool) -> list[Holder]:
        """All that grew and is no leak, largest first. What was last found may have `ended` too."""
        past = self._past | (self._outcomes(has_ended=has_ended) if self.comparison else {})
        if not has_ended:
            leaking = {it.owner for it in self.shortlisted() if not it.is_expected}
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
        trace = self._sampler.trace(found.meter)
        if all(holder.is_expected and holder.exemption != "emptied" for holder in found.holders):
            return
        if not (found.returned and found.returned[0] == step):  # or a name may be another's by now
            self.measure_again(step)
        level = self._sampler.meters.read_afresh().get(found.meter, trace["values"][-1])
        self.set_emptied(found.emptied(step, trace, level, lasts_the_job=lasts_the_job))

    def note_end_of_task(self, step: int) -> None:
        """This touches no object of the job's, so any thread may call it."""
        found = self.comparison
        if found and found.task_has_ended(step, self._sampler.trace(found.meter)):
            self.set_emptied({holder.owner for holder in found.holders})

    def set_emptied(self, owners: Collection[str]) -> None:
        if not (found := self.comparison):
            return
        found.is_all_back &= bool(owners)
        for index, holder in enumerate(found.holders):
            if holder.exemption in ("", "emptied"):
                exemption: Exemption = "emptied" if holder.owner in owners else ""
                found.holders[index] = replace(holder, exemption=exemption)

    def measure_again(self, step: int) -> None:
        assert self.comparison
        with self._sampler.meters.exclude_own_memory():
            self.comparison.add_sizes(
                step, self._searcher.sizes(self._roots(), self.comparison.holders)
            )


def _on_return(history: "weakref.ref[HolderHistory]", ids: Mapping[str, tuple[int, int]]) -> None:
    if (alive := history()) and not tracing.is_paused() and is_safe():
        with tracing.paused(), suppress(Exception):  # the holder then counts as held
            alive.note_return(ids)
