"""Which lines' tensors changed between the peaks of two records."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from .record import PeakLine, VariantRecord

MOST_LINES = 5
LEAST_SHARE = 0.1  # of the change in the peak


class LineChange(NamedTuple):
    line: PeakLine | None  # None for all the memory that is in no tensor
    before: int
    after: int


def changed_lines(before: VariantRecord, after: VariantRecord) -> list[LineChange]:
    """Return the few lines that explain a change in the peak, those that moved with it first."""
    old_peak = before["peak_bytes"]
    new_peak = after["peak_bytes"]
    if "at_peak" not in before or "at_peak" not in after or old_peak is None or new_peak is None:
        return []
    changes = _paired(before["at_peak"]["lines"], after["at_peak"]["lines"])
    changes.append(
        LineChange(
            line=None,
            before=max(old_peak - before["at_peak"]["tensor_bytes"], 0),
            after=max(new_peak - after["at_peak"]["tensor_bytes"], 0),
        )
    )
    direction = 1 if new_peak > old_peak else -1
    changes.sort(key=lambda change: direction * (change.before - change.after))
    least = LEAST_SHARE * abs(new_peak - old_peak)
    large = [change for change in changes if abs(change.after - change.before) >= least]
    along = [change for change in large if direction * (change.after - change.before) > 0]
    against = [change for change in reversed(large) if change not in along]
    # A change that is spread over many lines is shown by the largest of them.
    along = along or [change for change in changes[:MOST_LINES] if change.after != change.before]
    return [*along[:MOST_LINES], *against[: MOST_LINES // 2]]


# From the surest sign that two lines are the same to the weakest. Numbers shift with any edit,
# and a line that was only reworded or moved must not be blamed for the bytes that it always had.
_LIKENESSES: Sequence[Callable[[PeakLine], Hashable]] = (
    lambda line: (line["file"], line["function"], line["text"], line["bytes"]),
    lambda line: (line["file"], line["function"], line["text"]),
    lambda line: (line["file"], line["function"], line["bytes"]),
    lambda line: line["bytes"],
    lambda line: (line["file"], line["function"]),
)


def _paired(before: Sequence[PeakLine], after: Sequence[PeakLine]) -> list[LineChange]:
    changes = []
    for likeness in _LIKENESSES:
        waiting: dict[Hashable, list[PeakLine]] = defaultdict(list)
        for line in before:
            waiting[line["operator"], line["phase"], likeness(line)].append(line)
        unpaired = []
        for line in after:
            if partners := waiting[line["operator"], line["phase"], likeness(line)]:
                changes.append(LineChange(line, partners.pop(0)["bytes"], line["bytes"]))
            else:
                unpaired.append(line)
        before = [line for lines in waiting.values() for line in lines]
        after = unpaired
    changes += [LineChange(line, line["bytes"], 0) for line in before]
    return changes + [LineChange(line, 0, line["bytes"]) for line in after]
