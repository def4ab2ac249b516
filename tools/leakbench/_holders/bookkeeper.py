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
from typing import NamedTuple

from .._base.units import STEP, Unit
from .._judge.ledger import Account, Books, Snapshot
from .._judge.limits import (
    ALIKE,
    CAPTURE_COPIES,
    DEFAULT_HEAP,
    QUARTER,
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
from .searcher import Searcher
from .snapshot import FEW_ITEMS, MOST_ITEMS, Usage
from .widening import Widening

Roots = Callable[[], Mapping[str, object]]  # gives the names from which a search starts
Traces = Mapping[str, Trace]
MeterLimits = Mapping[str, tuple[float, float]]


class Sharing(NamedTuple):
    """How a process shares its Python objects with its forks, or its parent.

    To touch such an object copies its page, so a search could double the job's memory.
    """

    is_shared: bool = False  # then only the first items of a large container are listed
    search_from: int = 0  # the gain from which a collection, or a wider search, is worth its copies


ALONE = Sharing()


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
    sharing: Sharing = ALONE


class Bookkeeper:
    def __init__(self, job: Job) -> None:
        self.books = Books(snapshots=[], holders=[])
        self.searcher = Searcher(FEW_ITEMS if job.sharing.is_shared else MOST_ITEMS)
        self.holders: list[Holder] = []  # for each account, as it was last seen to gain
        self.gained_at: list[int] = []  # the number of that snapshot
        self.has_searched_process = False
        self._job = job
        self._pages = TouchedPages()
        self._walked_at = 0
        self._freed = 0  # after the loop
        self._measured: dict[str, dict[str, int]] = {}  # by owner, when it was last found
        self._root_ids: dict[str, int] = {}  # at the last walk; 0 for a global of the script's
        self._widening = Widening(self.books)

    def take(self, step: int, traces: Traces, limits: MeterLimits, *, hurry: bool) -> None:
        """Enter a snapshot, once memory has grown. The traces end with this step's readings.

        With `hurry` there are few steps to come, so the search is widened at the first sign.
        """
        snapshots = self.books["snapshots"]
        if snapshots and snapshots[-1]["step"] >= step:
            return
        readings = {meter: trace["values"][-1] for meter, trace in traces.items()}
        first = {meter: trace["values"][0] for meter, trace in traces.items()}
        own = {name: Limits(*each) for name, each in limits.items() if METERS[name].can_be_held}
        has_moved = any(self._has_moved(step, traces[meter], own[meter]) for meter in own)
        if not (has_moved or snapshots):
            return
        if has_moved and self.searcher.counts_unrooted:  # or garbage would be taken for the holder
            readings = self._job.collect(step, next(iter(own)), 0)
        since = snapshots[-1]["step"] if snapshots else step
        with self._job.exclude():
            lows = {meter: min(_since(trace, since)) for meter, trace in traces.items()}
            self._widening.lows.append(lows)
            if has_moved:
                self._walk(step, readings, first)
            else:
                self._repeat(step, readings)
        if has_moved:
            self._collect_and_widen(step, own, hurry=hurry)

    def _has_moved(self, step: int, trace: Trace, limits: Limits) -> bool:
        """Return True if a meter has moved since the last walk or, before the first, has grown."""
        if not self._walked_at:
            steps = trace["steps"]
            values = trace["values"]
            # Set-up's garbage may have been freed since the first reading, so floors count too.
            middle = len(values) // ALIKE
            lowest = values.index(min(values))
            floor_gain = min(values[middle:]) - values[lowest]
            has_grown = values[-1] - values[0] > limits.over(step)
            return has_grown or floor_gain > limits.over(steps[middle] - steps[lowest])
        since = _since(trace, self._walked_at)
        return max(since) - min(since) > limits.over(step - self._walked_at)

    def after_the_loop(self, step: int, freed: int) -> "Bookkeeper":
        """Return a copy with one more snapshot. This one goes on as it was, since the loop may.

        `freed` is how far the meters have fallen since the last step, or the last snapshot.
        """
        late = copy.copy(self)
        late.books = self.copy_of_books()
        late.searcher = self.searcher.copy()
        late.holders = self.holders.copy()
        late.gained_at = self.gained_at.copy()
        late._freed = freed
        late._measured = self._measured.copy()
        if self._walked_at:
            late.books["snapshots"].append(self.books["snapshots"][-1] | {"step": step})
            late.books["snapshots"][-1] |= {"is_late": True, "whole_process": False}
            late._compare(self._job.roots(), step)
        return late

    def has_just_gained(self, index: int) -> bool:
        """Return True if a holder had gained when it was last measured."""
        last_seen = self.books["snapshots"][self.books["holders"][index]["last_seen"]]
        gained = self.books["snapshots"][self.gained_at[index]]
        return gained["step"] >= min(last_seen["step"], self._walked_at)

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
            self._pages.follow(self.searcher.large_buffers(roots, whole_process=False))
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
        *_, previous, snapshot = self.books["snapshots"]
        number = len(self.books["snapshots"]) - 1
        before = self.searcher.snapshot
        self.has_searched_process |= self.searcher.whole_process
        found = self._gainers(roots, max(step - previous["step"], 1))
        known = {holder.owner for holder in self.holders}
        for owner in [owner for owner in found if owner not in known]:
            self._open_account(found[owner], number)
        owners = [holder.owner for holder in self.holders]
        earlier = before.by_owner(owners)
        later = self.searcher.snapshot.by_owner(owners)
        moved = sum(holder.bytes for holder in found.values())
        for index, owner in enumerate(owners):
            account = self.books["holders"][index]
            then = _columns(earlier.get(owner, Usage()), self.holders[index])
            now = _columns(later.get(owner, Usage()), self.holders[index])
            if not account["sizes"]:
                account["sizes"] = {"least": [0]} | {key: [n] for key, n in then.items() if n}
            elif owner not in earlier:
                then = self._measured.get(owner, then)
            is_seen = self._is_seen(owner, roots, owner in earlier, owner in later)
            drop = then["least"] - now["least"]
            if snapshot["is_late"] and drop > DEFAULT_HEAP.noise:
                # Memory that has only moved to another name, or out of sight, was not given back.
                is_seen &= moved < drop / ALIKE <= self._freed
            _enter(account, {key: now[key] - then[key] for key in now if is_seen}, is_seen=is_seen)
            if is_seen:
                self._measured[owner] = now
            if is_seen and owner in found and not (snapshot["is_late"] and owner in known):
                self._note_gain(index, found[owner], number)

    def _gainers(self, roots: Mapping[str, object], steps: int) -> dict[str, Holder]:
        """Take a snapshot, and return the holders that have gained since the last, by owner."""
        job = self._job
        found: dict[str, Holder] = {}
        for holder in self.searcher.compare(roots, steps):
            holder = with_exemption(replace(holder, unit=job.unit), job.ignore, job.log_bytes)
            found.setdefault(holder.owner, holder)
        return found

    def _is_seen(
        self,
        owner: str,
        roots: Mapping[str, object],
        was_there: bool,
        is_there: bool,
    ) -> bool:
        """Return True if this snapshot shows what a holder has now, be it nothing.

        A frame that has ended is no sign that its memory was given back. So a holder whose name is
        gone counts as empty only if real steps have gone on without it.
        """
        is_late = self.books["snapshots"][-1]["is_late"]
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
        # A full cache's table may still get a little larger, which says nothing of its items.
        is_telling = least[-1] >= max(least) and (holder.counts or not self.holders[index].counts)
        if is_telling or holder.bytes > self.holders[index].bytes:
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

    def _collect_and_widen(self, step: int, limits: Mapping[str, Limits], *, hurry: bool) -> None:
        """Collect the garbage if the meters keep gaining more than the holders, and then widen."""
        reason = self._widening.reason_to_collect(limits, hurry=hurry)
        if not reason or reason[1] < self._job.sharing.search_from:
            return
        meter, gained = reason
        snapshot = self.books["snapshots"][-1]
        readings = self._job.collect(step, meter, gained)
        with self._job.exclude():
            freed = snapshot["readings"][meter] - readings[meter]
            snapshot["readings"] = dict(readings)
            if self._widening.should_widen(meter, limits[meter], gained, freed):
                snapshot["whole_process"] = True
                roots = self._job.roots()
                self.searcher.mark(roots, whole_process=True)
                if meter in PAGE_METERS or METERS[meter].is_outside_heap:
                    self._pages.follow(self.searcher.large_buffers(roots, whole_process=True))


def _since(trace: Trace, step: int) -> list[int]:
    """Return a trace's readings from the one that stood at this step."""
    return trace["values"][max(bisect_right(trace["steps"], step) - 1, 0) :]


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
