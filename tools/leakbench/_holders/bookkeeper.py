"""Take a loop's snapshots and enter them in its ledger, for scenarios and for users' jobs alike.

A snapshot covers what the user's names reach. If the meters keep gaining more than those holders,
the garbage is collected. If that does not free it, two snapshots cover the whole process, and the
holders that they find are measured from then on too.
"""

import copy
import sys
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import accumulate

from .._base.units import STEP, Unit
from .._judge.ledger import Account, Books, Snapshot, accounted_for, in_the_loop
from .._judge.limits import (
    ALIKE,
    CAPTURE_COPIES,
    HELD_BYTES,
    LEAK_STEPS,
    QUARTER,
    RISES,
    TENTH,
    Limits,
    limits_of,
)
from .._meters.process import anonymous_mappings
from .._meters.table import METERS, Readings
from .._meters.trace import Trace
from . import paths
from .diff import most_bytes
from .holder import Holder, with_exemption
from .pages import PAGE_METERS, TouchedPages
from .searcher import Searcher, large_buffers
from .snapshot import Usage

Roots = Callable[[], Mapping[str, object]]  # gives the names from which a search starts
_WIDEN_FROM = (1 - QUARTER) * LEAK_STEPS  # the step for small growth, to be done by the verdict
Traces = Mapping[str, Trace]
MeterLimits = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Job:
    """What the search needs of the loop that it looks at."""

    roots: Roots
    # Given a step, a meter and its gain, it collects the garbage, and returns the readings then.
    collect: Callable[[int, str, float], Readings]
    # What is allocated in this context is left out of the meters.
    exclude: Callable[[], AbstractContextManager[object]] = nullcontext
    unit: Unit = STEP
    ignore: Sequence[str] = ()
    log_bytes: float = 0  # what a log of plain numbers may gain a step


class Bookkeeper:
    def __init__(self, job: Job) -> None:
        self.books = Books(snapshots=[], holders=[])
        self.searcher = Searcher()
        self.holders: list[Holder] = []  # for each account, as it was last seen to gain
        self.gained_at: list[int] = []  # the number of that snapshot
        self.has_searched_process = False
        self._job = job
        self._pages = TouchedPages()
        self._walked_at = 0
        self._measured: dict[str, dict[str, int]] = {}  # by owner, when it was last found
        self._root_ids: dict[str, int] = {}  # at the last walk; 0 for a global of the script's
        self._widened_at = 0
        self._may_widen_again = False
        self._was_garbage = False  # the last collection freed a good part of the remainder's gain
        self._collected_at: int | None = None  # the snapshot after the last collection

    def take(self, step: int, traces: Traces, limits: MeterLimits, *, hurry: bool) -> None:
        """Enter a snapshot, once memory has grown. The traces end with this step's readings.

        With `hurry` there are few steps to come, so the search is widened at the first sign.
        """
        snapshots = self.books["snapshots"]
        if snapshots and snapshots[-1]["step"] >= step:
            return
        readings = {meter: trace["values"][-1] for meter, trace in traces.items()}
        first = {meter: trace["values"][0] for meter, trace in traces.items()}
        own = {meter: limit for meter, limit in limits.items() if not METERS[meter].in_workers}
        if not any(self._has_moved(step, traces[meter], Limits(*own[meter])) for meter in own):
            if snapshots:
                with self._job.exclude():
                    self._repeat(step, readings)
            return
        if self.searcher.whole_process:  # or garbage would be taken for the holder
            readings = self._job.collect(step, next(iter(limits)), 0)
        with self._job.exclude():
            self._walk(step, readings, first)
        self._follow_remainder(step, limits, hurry=hurry)

    def _has_moved(self, step: int, trace: Trace, limits: Limits) -> bool:
        """Return True if a meter has moved since the last walk or, before the first, has grown."""
        if not self._walked_at:
            return trace["values"][-1] - trace["values"][0] > limits.over(step)
        since = trace["values"][max(bisect_right(trace["steps"], self._walked_at) - 1, 0) :]
        return max(since) - min(since) > limits.over(step - self._walked_at)

    def after_the_loop(self, step: int) -> "Bookkeeper":
        """Return a copy with one more snapshot. This one goes on as it was, since the loop may."""
        late = copy.copy(self)
        late.books = self.copy_of_books()
        late.searcher = self.searcher.copy()
        late.holders = self.holders.copy()
        late.gained_at = self.gained_at.copy()
        late._measured = self._measured.copy()
        if self._walked_at:
            late.books["snapshots"].append(self.books["snapshots"][-1] | {"step": step})
            late.books["snapshots"][-1] |= {"is_late": True, "whole_process": False}
            late._compare(self._job.roots(), step)
        return late

    def copy_of_books(self) -> Books:
        """Return books that later snapshots leave as they are."""
        accounts = [
            account
            | {"sizes": {column: sizes.copy() for column, sizes in account["sizes"].items()}}
            for account in self.books["holders"]
        ]
        return Books(snapshots=[each.copy() for each in self.books["snapshots"]], holders=accounts)

    def _repeat(self, step: int, readings: Readings) -> None:
        """Enter the last sizes again. No meter has moved, so no holder can have."""
        snapshots = self.books["snapshots"]
        snapshots.append(snapshots[-1] | {"step": step, "readings": dict(readings)})
        snapshots[-1]["whole_process"] = False
        for account in self.books["holders"]:
            _enter(account, {}, is_seen=account["last_seen"] == len(snapshots) - ALIKE)

    def _walk(self, step: int, readings: Readings, first: Readings) -> None:
        roots = self._job.roots()
        self.books["snapshots"].append(
            Snapshot(
                step=step,
                readings=dict(readings),
                touched=self._pages.read(),
                code=sum(map(len, anonymous_mappings("code"))),
                whole_process=False,
                is_late=False,
            )
        )
        was_wide = self.searcher.whole_process
        if self._walked_at:
            self._compare(roots, step)
        else:
            self.searcher.mark(roots)
        if was_wide:
            self.searcher.narrow(roots, self._worth_following())
        if self._has_new_pages(readings, first):
            self._pages.follow(large_buffers(roots, whole_process=False))
        script = vars(sys.modules["__main__"])
        self._root_ids = {
            paths.root(name): 0 if script.get(name, script) is value else id(value)
            for name, value in roots.items()
        }
        self._walked_at = step

    def _has_new_pages(self, readings: Readings, first: Readings) -> bool:
        """Return True if the process has gained pages that are not those of a known buffer."""
        *_, before, now = [self.books["snapshots"][0], *self.books["snapshots"]]
        earlier = first if before is now else before["readings"]
        return any(
            readings[meter]
            - earlier.get(meter, readings[meter])
            - (now["touched"].get(meter, 0) - before["touched"].get(meter, 0))
            > QUARTER * limits_of(meter).noise
            for meter in PAGE_METERS.keys() & readings.keys()
        )

    def _compare(self, roots: Mapping[str, object], step: int) -> None:
        """Open an account for each holder that is new, and enter every holder's size."""
        assert self.searcher.snapshot
        job = self._job
        number = len(self.books["snapshots"]) - 1
        is_late = self.books["snapshots"][number]["is_late"]
        before = self.searcher.snapshot
        self.has_searched_process |= self.searcher.whole_process
        found: dict[str, Holder] = {}
        for holder in self.searcher.compare(
            roots, max(step - self.books["snapshots"][-2]["step"], 1)
        ):
            holder = with_exemption(replace(holder, unit=job.unit), job.ignore, job.log_bytes)
            found.setdefault(holder.owner, holder)
        known = {holder.owner for holder in self.holders}
        for holder in found.values():
            if holder.owner not in known:
                self._open_account(holder, number)
        owners = [holder.owner for holder in self.holders]
        earlier = before.by_owner(owners)
        later = self.searcher.snapshot.by_owner(owners)
        for index, owner in enumerate(owners):
            account = self.books["holders"][index]
            then = _columns(earlier.get(owner, Usage()), self.holders[index])
            now = _columns(later.get(owner, Usage()), self.holders[index])
            if not account["sizes"]:
                account["sizes"] = {column: [size] for column, size in then.items() if size}
                account["sizes"].setdefault("least", [0])
            elif owner not in earlier:
                then = self._measured.get(owner, then)
            is_seen = self._is_seen(owner, roots, is_late, owner in earlier, owner in later)
            _enter(account, {key: now[key] - then[key] for key in now if is_seen}, is_seen=is_seen)
            if is_seen:
                self._measured[owner] = now
            if is_seen and owner in found and not (is_late and owner in known):
                self._note_gain(index, found[owner], number)

    def _is_seen(
        self,
        owner: str,
        roots: Mapping[str, object],
        is_late: bool,
        was_there: bool,
        is_there: bool,
    ) -> bool:
        """Return True if this snapshot shows what a holder has now, be it nothing.

        A frame that has ended is no sign that its memory was given back. So a holder whose name is
        gone counts as empty only if real steps have gone on without it.
        """
        root = paths.root_of(owner)
        if is_late and root in self._root_ids:  # the name may be another variable's by now
            was = self._root_ids[root]
            return not was or was == id(roots.get(paths.display(root)))
        return is_there or (was_there and not is_late and self._job.unit.per_step == 1)

    def _open_account(self, holder: Holder, number: int) -> None:
        self.holders.append(holder)
        self.gained_at.append(number)
        self.books["holders"].append(
            Account(
                path=holder.path,
                first=number - 1,
                last_seen=number - 1,
                sizes={},
                exemption=holder.exemption,
                bounded_until=0,
                full_at=0,
                trimmed_at=0,
                adds_items=False,
                is_opaque=False,
            )
        )

    def _note_gain(self, index: int, holder: Holder, number: int) -> None:
        account = self.books["holders"][index]
        snapshots = self.books["snapshots"]
        step = snapshots[number]["step"]
        account["exemption"] = holder.exemption
        account["adds_items"] = bool(holder.counts)
        account["is_opaque"] = "opaque" in holder.traits
        if holder.bound:
            account["bounded_until"] = number
            account["full_at"] = step + round(holder.bound.steps_to_fill)
        least = account["sizes"]["least"]
        if least[-1] >= max(least) or holder.bytes > self.holders[index].bytes:
            # What gains rarely is given over the steps since it last did.
            steps = step - snapshots[self.gained_at[index]]["step"] if least == sorted(least) else 0
            self.holders[index] = holder if holder.is_steady else holder.spread_over(steps)
            account["path"] = holder.path
        self.gained_at[index] = number

    def _worth_following(self) -> list[Holder]:
        """Return what the search of the whole process found, less the tables that always change."""
        *_, before, now = self.books["snapshots"]
        number = len(self.books["snapshots"]) - 1
        gains = (
            now["readings"][meter] - before["readings"].get(meter, 0)
            for meter in now["readings"]
            if METERS[meter].is_in_use
        )
        least = TENTH / ALIKE * max(gains, default=0)
        return [
            holder
            for holder, gained_at in zip(self.holders, self.gained_at, strict=True)
            if gained_at == number and holder.most_bytes_per_step * holder.steps > least
        ]

    def _follow_remainder(self, step: int, limits: MeterLimits, *, hurry: bool) -> None:
        """Collect the garbage if the meters keep gaining more than the holders, and then widen."""
        if self.searcher.whole_process or len(self.books["snapshots"]) < ALIKE:
            return
        gains = {meter: self._new_highs(meter, Limits(*limit)) for meter, limit in limits.items()}
        self._may_widen_again |= not any(gains.values()) and 0 < self._widened_at < step
        for meter, highs in gains.items():
            is_large = sum(sorted(highs)[: 1 - RISES]) >= HELD_BYTES / RISES
            is_long = len(highs) >= RISES and step >= _WIDEN_FROM
            if is_large or is_long or (highs and hurry):
                self._collect_and_widen(step, meter, Limits(*limits[meter]), sum(highs))
                return

    def _remainder(self, meter: str) -> dict[int, int]:
        """Return, by snapshot, what a meter read beyond all holders."""
        numbers = in_the_loop(self.books, meter)
        held = accounted_for(self.books, meter, self.books["holders"], numbers)
        return {
            number: self.books["snapshots"][number]["readings"][meter] - part
            for number, part in zip(numbers, held, strict=False)
        }

    def _new_highs(self, meter: str, limits: Limits) -> list[int]:
        """Return the remainder's recent gains to a new high. Empty unless it has just made one."""
        if METERS[meter].in_workers:
            return []
        snapshots = self.books["snapshots"]
        remainder = self._remainder(meter)
        numbers = [n for n in remainder if snapshots[n]["step"] >= QUARTER * snapshots[-1]["step"]]
        highest = list(accumulate((remainder[number] for number in numbers), max))
        gains = []
        for index in range(1, len(numbers)):
            steps = snapshots[numbers[index]]["step"] - snapshots[numbers[index - 1]]["step"]
            gain = highest[index] - highest[index - 1]
            gains.append(gain if gain > limits.per_step * steps else 0)
        return (
            list(filter(None, gains))
            if gains and gains[-1] and sum(gains) > RISES * limits.noise
            else []
        )

    def _collect_and_widen(self, step: int, meter: str, limits: Limits, gained: float) -> None:
        snapshots = self.books["snapshots"]
        is_again = self._may_widen_again and self._widened_at < _WIDEN_FROM <= step
        may_widen = not self._widened_at or is_again
        is_stale = QUARTER * step > snapshots[self._collected_at or 0]["step"]
        if not (may_widen or self._was_garbage or is_stale):
            return
        before = snapshots[-1]["readings"][meter]
        readings = self._job.collect(step, meter, gained)
        earlier, self._collected_at = self._collected_at, len(snapshots) - 1
        with self._job.exclude():
            snapshots[-1]["readings"] = dict(readings)
            remainder = self._remainder(meter)
            if earlier in remainder:
                kept = remainder[len(snapshots) - 1] - remainder[earlier]
                is_garbage = kept <= limits.over(step - snapshots[earlier]["step"])
            else:
                is_garbage = before - readings[meter] > gained / ALIKE
            self._was_garbage = before - readings[meter] > TENTH * gained
            if may_widen and not is_garbage:
                self._widened_at = step
                snapshots[-1]["whole_process"] = True
                roots = self._job.roots()
                self.searcher.mark(roots, whole_process=True)
                if not METERS[meter].is_in_use or meter in PAGE_METERS:
                    self._pages.follow(large_buffers(roots, whole_process=True))


def _columns(usage: Usage, holder: Holder) -> dict[str, int]:
    copies = CAPTURE_COPIES if holder.exemption == "capture" else 1
    return {
        "least": usage.size,
        "most": copies * most_bytes(usage, is_lazy=holder.evidence == "pending-sync"),
        "device": usage.device_bytes,
        "nodes": usage.nodes,
        "tensors": usage.tensors,
        "threads": usage.threads,
        "descriptors": usage.descriptors,
    }


def _enter(account: Account, gains: Mapping[str, int], *, is_seen: bool) -> None:
    """Add a holder's next sizes, as its last ones plus these gains.

    Only gains compare, since a part of a holder may come to have an account of its own.
    """
    sizes = account["sizes"]
    length = len(sizes["least"])
    for column in (column for column, gain in gains.items() if gain):
        sizes.setdefault(column, [0] * length)
    for column, values in sizes.items():
        values.append(values[-1] + gains.get(column, 0))
    if is_seen:
        account["last_seen"] = account["first"] + length
