"""The ledger: all that a verdict rests on besides the traces and the ending.

It is plain JSON, so that a record can store it and be judged again.
"""

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Literal, TypedDict

from .._meters.table import DEVICE_METERS, METERS, Noise, Resource
from .limits import TENTH

# `running` in a stored record means that the job was killed, or is still going.
Ending = Literal["running", "finished", "error", "signal", "out_of_memory"]
# Why a holder's growth is no leak: the user asked, it is a small log, or it is pytest's capture.
Exemption = Literal["", "ignored", "log", "capture"]


class Snapshot(TypedDict):
    step: int
    readings: dict[str, int]
    touched: dict[str, int]  # by meter: the pages of existing buffers that have come into memory
    code: int  # the bytes mapped for code that libraries have generated
    whole_process: bool  # the search was widened here
    # It was taken after the last step. The loop's frames may have ended, so its readings are void.
    is_late: bool


class Account(TypedDict):
    """One holder. Its columns have a size for each snapshot from the one numbered `first`."""

    path: str
    first: int
    last_seen: int  # the last snapshot that found it. It keeps its size in the later ones
    # `least` and `most` are bytes. `device`, `nodes` and the counts are left out while they are 0.
    sizes: dict[str, list[int]]
    exemption: Exemption
    bounded_until: int  # the last snapshot that saw it gain within a capacity that it states, or 0
    full_at: int  # the step at which it reaches that capacity
    trimmed_at: int  # the step at which it reaches a length that the code tests, or 0
    adds_items: bool  # it gains more things, and not only larger ones
    is_opaque: bool  # it gains objects that may own memory which Python cannot see


class Collected(TypedDict):
    """One run of gc.collect()."""

    step: int
    meter: str
    reading: int  # afterwards
    freed: int


class Books(TypedDict):
    """What the search has seen."""

    snapshots: list[Snapshot]
    holders: list[Account]


class Terms(TypedDict):
    """What the loop is held to, and what else is known of it."""

    steps: int
    unit: tuple[str, str, float]
    limits: dict[str, tuple[float, float]]  # of each judged meter, the main one first
    holder_limits: tuple[float, float]
    leak_steps: int  # that a leak must last. A scenario's author has chosen enough, so it has 0
    clean_steps: int
    least_steps: int  # the user's `min_steps` or epochs
    set_up_bytes: float  # that libraries may take once
    room: dict[str, float]  # what is left of each resource that the loop has taken from
    collections: list[Collected]
    # The bytes that could wait for the collector, where that is more than there is room for.
    garbage_at_most: float
    garbage_is_young: bool  # then the collector comes after a known number of objects
    blind: list[str]  # a sentence on each kind of memory that no meter sees
    is_interlude: bool  # a timer's stretch, after which the job took steps
    # Outside the growth kind: the leaky variant's figure and the fixed one's, with their meters.
    compared: list[tuple[int, str]]


class Ledger(Books, Terms):
    pass


def plain_terms(steps: int, limits: dict[str, tuple[float, float]]) -> Terms:
    """Return the terms of a loop that is judged on its own steps, and of which no more is known."""
    return Terms(
        steps=steps,
        unit=("step", "steps", 1),
        limits=limits,
        holder_limits=limits.get("heap") or next(iter(limits.values())),
        leak_steps=0,
        clean_steps=0,
        least_steps=0,
        set_up_bytes=0,
        room={},
        collections=[],
        garbage_at_most=0,
        garbage_is_young=False,
        blind=[],
        is_interlude=False,
        compared=[],
    )


def ledger_of(terms: Terms, books: Books | None = None) -> Ledger:
    return {**terms, **(books or Books(snapshots=[], holders=[]))}


def in_the_loop(books: Books, meter: str) -> list[int]:
    """Return the numbers of the snapshots that read this meter between two steps."""
    return [
        number
        for number, snapshot in enumerate(books["snapshots"])
        if meter in snapshot["readings"] and not snapshot["is_late"]
    ]


def size_at(account: Account, column: str, number: int) -> int:
    """Return a holder's size in one snapshot. Before it was found, it had not grown."""
    sizes = account["sizes"].get(column)
    return sizes[max(number - account["first"], 0)] if sizes else 0


def accounted_for(
    books: Books, meter: str, accounts: Collection[Account], numbers: Sequence[int]
) -> list[int]:
    """Return how much of a meter's gain these holders can account for, at each of the snapshots.

    Their sizes err upwards, so while they grow, the rest of the meter's gain is not theirs.
    """
    gains = [
        _share(books, meter, accounts, numbers[index - 1], numbers[index])
        for index in range(1, len(numbers))
    ]
    return list(accumulate(gains, initial=0))


def _share(books: Books, meter: str, accounts: Collection[Account], before: int, after: int) -> int:
    row = METERS[meter]
    earlier = books["snapshots"][before]
    later = books["snapshots"][after]

    def gains(column: str) -> list[int]:
        return [size_at(each, column, after) - size_at(each, column, before) for each in accounts]

    if not row.can_be_held:
        return 0
    if row.is_count:
        return sum(gains(row.counts))
    # XLA's CPU runtime has no meter of its own, and keeps its tensors on the heap.
    on_device = sum(gains("device")) if later["readings"].keys() & DEVICE_METERS else 0
    if row.is_device or row.uses_up is not Resource.MEMORY:
        return round((1 + TENTH) * on_device)
    on_host = sum(gains("most")) - on_device
    if meter == "heap" or "heap" not in later["readings"] or "heap" not in earlier["readings"]:
        return on_host
    in_heap = later["readings"]["heap"] - earlier["readings"]["heap"]
    pages = "shared" if row.noise is Noise.HEAP else "unexplained"
    touched = later["touched"].get(pages, 0) - earlier["touched"].get(pages, 0)
    return touched + max(on_host - max(in_heap, 0), 0)
