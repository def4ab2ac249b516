"""From what the judge found to what a report names: the holders to blame, and the harmless ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .._base.units import format_bytes
from .._judge.findings import Findings
from .._judge.holders import HolderFinding
from .._judge.limits import ALIKE, HELD_BYTES, QUARTER, RISES, TENTH
from .bookkeeper import Bookkeeper
from .holder import Holder, SourceLine, most_gain, scaled_to
from .observe import Observer

_MOST_HOLDERS = 10


@dataclass(frozen=True)
class Explanation:
    holders: list[Holder] = field(default_factory=list)  # of the growth, largest first
    harmless: list[Holder] = field(default_factory=list)  # each has its outcome
    is_named: bool = False  # the holders account for the growth
    kept_at: tuple[SourceLine, ...] = ()  # of the memory that no holder explains
    rest: str = ""  # where the growth is that the holders' own bytes leave out


def explain(seen: Findings, keeper: Bookkeeper, observer: Observer) -> Explanation:
    rate = seen.shown.bytes_per_step
    holders = {
        each.number: observer.completed(keeper.holders[each.number]) for each in seen.holders
    }
    harmless = [
        replace(holders[each.number], outcome=outcome)
        for each in sorted(seen.holders, key=lambda each: -each.peak)
        if (outcome := _outcome(seen, each, holders[each.number]))
    ]
    if not seen.has_growth:
        return Explanation(harmless=harmless[:_MOST_HOLDERS])

    # What gained when it was last measured may be a small part of growth that has no other holder.
    gained = [each for each in seen.holders if keeper.has_just_gained(each.number)]
    expected = [holders[each.number] for each in gained if each.state in ("bounded", "exempt")]
    rising = [each for each in seen.holders if each.state in ("gaining", "tested", "unsure")]
    sure = [holders[each.number] for each in rising if each.state != "unsure"]
    others = [each for each in rising if each.state == "unsure"]
    # What the job made after its last step is not the loop's, if the loop's own holder is known.
    others += [
        each for each in gained if each.state == "level" and not (sure and _is_late(seen, each))
    ]
    beyond = max(rate - sum(map(most_gain, expected)), 0)
    lost = [observer.completed(replace(holder, unit=seen.unit)) for holder in observer.lost]
    suspects = _shortlist(sure, lost + [holders[each.number] for each in others], beyond)
    if not suspects:  # a list that is cleared each epoch may keep a part of it
        falling = [
            each for each in seen.holders if each.state == "fell" and _floor_rises(seen, each)
        ]
        suspects = [holders[each.number] for each in falling]
    is_named = explains(suspects, beyond)
    named = {holder.owner for holder in suspects}
    return Explanation(
        holders=scaled_to(rate, suspects[:_MOST_HOLDERS]),
        harmless=[holder for holder in harmless if holder.owner not in named][:_MOST_HOLDERS],
        is_named=is_named,
        kept_at=() if is_named else observer.unheld_lines,
        rest=_rest(seen, suspects, harmless) if is_named else "",
    )


def _rest(seen: Findings, holders: Sequence[Holder], harmless: Sequence[Holder]) -> str:
    """Say where the growth is that the holders' own bytes leave out, if that is most of it."""
    total = seen.shown.bytes_per_step
    filling = [each for each in harmless if each.exemption or each.is_filling]
    known = sum(holder.bytes_per_step or 0 for holder in (*holders, *filling))
    if ALIKE * known >= total:
        return ""
    nouns = {noun for holder in holders for _, noun in holder.counts}
    could_be_all = ALIKE * sum(map(most_gain, holders)) >= total
    unreadable = {
        "the threads' stacks": could_be_all and "thread" in nouns,
        "the graph's nodes and what they have saved": could_be_all and "node" in nouns,
        "objects that are written in C": any("opaque" in holder.traits for holder in holders),
        "the C++ part of each tensor": could_be_all and "tensor" in nouns,
    }
    place = next((place for place, is_there in unreadable.items() if is_there), "")
    where = f"{place}, whose size Python cannot read" if place else "no object that was reached"
    return f"{seen.unit.rate(total - known)} more is in {where}"


def explains(holders: Sequence[Holder], rate: float) -> bool:
    """Return True if these could be a fifth of the growth: an object in C may own any amount."""
    return bool(holders) and sum(map(most_gain, holders)) >= ALIKE * TENTH * rate


def _shortlist(sure: Sequence[Holder], others: Sequence[Holder], rate: float) -> list[Holder]:
    """Return the holders that matter beside growth of `rate` bytes a step, largest first."""
    least = TENTH * TENTH * max(map(most_gain, (*sure, *others)), default=0)
    # Some table or other gains a few entries between any two snapshots.
    rare = max(least, TENTH / ALIKE * rate)
    others = [each for each in others if most_gain(each) >= (least if _is_many(each) else rare)]

    def weight(holder: Holder) -> float:
        """A name is of more use than a type, so what has none leads only if it dwarfs the other."""
        return most_gain(holder) * (TENTH if holder.is_unrooted else 1)

    ranked = [*sorted(sure, key=weight, reverse=True), *sorted(others, key=weight, reverse=True)]
    return ranked[:1] + [each for each in ranked[1:] if most_gain(each) >= TENTH * TENTH * rate]


def _is_late(seen: Findings, finding: HolderFinding) -> bool:
    """Return True if a holder was first seen to gain after the last step."""
    return seen.ledger["snapshots"][finding.account["first"] + 1]["is_late"]


def _is_many(holder: Holder) -> bool:
    return holder.is_steady and max(count for count, _ in holder.counts) >= ALIKE * RISES


def _floor_rises(seen: Findings, finding: HolderFinding) -> bool:
    """Return True if a holder's later sizes all lie far above its first ones, as the meter's do."""
    sizes = finding.account["sizes"]["least"]
    risen = min(sizes[-RISES:]) - min(sizes)
    total = seen.totals.growths[finding.meter]
    return total.trend == "growing" and risen > QUARTER * total.gained and not _is_beside(seen)


def _is_beside(seen: Findings) -> bool:
    return any(remainder.is_beyond_holders for remainder in seen.remainders.values())


def _outcome(seen: Findings, finding: HolderFinding, holder: Holder) -> str:
    """Return a sentence on why a holder's growth is no leak. Empty if it is not worth a word."""
    account = finding.account
    if account["exemption"] == "ignored":
        return f"{holder.path} is ignored, as asked: {holder.gain}."
    if not finding.is_harmless or finding.peak <= seen.ledger["holder_limits"][1]:
        return ""
    if account["exemption"] == "log":
        return f"{holder.path} is a log of plain numbers, too small to count: {holder.gain}."
    if account["exemption"] == "capture":
        return f"{holder.path} is pytest's own capture, and ends with the test."
    total = seen.totals.growths[finding.meter]
    if finding.state == "bounded" and holder.bound:
        # The meters see all of an item and the search only a part, but they may see more besides.
        measured = seen.totals.bytes_per_step
        seen_gain = holder.bytes_per_step or 0
        gain = measured if seen_gain < measured <= holder.most_bytes_per_step else seen_gain
        size = format_bytes(holder.bound.capacity * gain / holder.bound.items_per_step)
        return f"{holder.path} stops at {holder.bound.capacity:,} items, about {size}."
    if finding.state == "fell":
        # A snapshot seldom meets the top of a cycle, and the meter has.
        top = min(total.cycle_height, total.cycle_length * most_gain(holder))
        piled = max(finding.peak, top if top < RISES * finding.peak or holder.has_graphs else 0)
        text = f"{holder.path} piled up {format_bytes(piled)}, which was given back."
        is_cause = not total.is_flat and piled > total.gained / ALIKE
        is_pile = piled >= (HELD_BYTES / RISES if account["adds_items"] else HELD_BYTES)
        return text if is_pile or is_cause else ""
    was_found_late = seen.ledger["snapshots"][account["first"]]["whole_process"]
    gained = "at least " * was_found_late + format_bytes(finding.peak)
    text = f"{holder.path} gained {gained}, and then no more."
    return text if finding.peak >= HELD_BYTES / RISES else ""
