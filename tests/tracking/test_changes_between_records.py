"""What counts as a change."""

import pytest

from leakbench._records.changes import Pair, tracked_value
from leakbench._records.record import GROWTH, set_figure

KIB, MIB = 2**10, 2**20


def findings(before, after):
    return [change.finding for change in Pair(before, after).changes]


@pytest.mark.parametrize(
    ("meter", "before", "after", "found"),
    [
        ("heap", MIB + 1, 1.1 * MIB, ["regression"]),
        ("heap", 900 * MIB, 990 * MIB, ["regression"]),
        ("cuda_allocated", MIB + 1, 1.1 * MIB, ["regression"]),
        ("heap", 1.1 * MIB, MIB, ["improvement"]),
        ("heap", 100 * MIB, 102 * MIB, []),
        ("heap", 0, 60 * KIB, []),
        ("resident", 100 * MIB, 112 * MIB, []),
        ("resident", 100 * MIB, 200 * MIB, ["regression"]),
    ],
)
def test_a_peak_counts_beyond_its_meters_noise(made_up, meter, before, after, found):
    assert findings(made_up(peak=before, meter=meter), made_up(peak=after, meter=meter)) == found


def test_threads_widen_the_noise(made_up):
    records = made_up(peak=100 * MIB), made_up(peak=107 * MIB)
    for threads, found in (([1, 1, 1], ["regression"]), ([1, 4, 1], [])):
        for fixed in (record["variants"]["fixed"] for record in records):
            fixed["counts"]["threads"] = {"baseline": 1, "end": 1}
            fixed["traces"]["threads"] = {"steps": [1, 2, 3], "values": threads}
        assert findings(*records) == found


def test_figures_of_two_meters_are_not_compared(made_up):
    assert set(findings(made_up(), made_up(peak=90 * MIB, meter="resident"))) == {"note"}


def test_a_rate_counts_only_where_the_judge_found_growth(made_up):
    before, after = made_up(), made_up()
    set_figure(after["variants"]["fixed"], GROWTH, 3000, "heap")
    assert findings(before, after) == []
    assert tracked_value(after, "fixed", GROWTH) == tracked_value(before, "fixed", GROWTH) > 0
    set_figure(after["variants"]["leaky"], GROWTH, 8192, "heap")
    assert findings(before, after) == ["regression"]
    assert tracked_value(after, "leaky", GROWTH) == 8192


def test_what_was_not_measured_gets_no_floor(made_up):
    assert tracked_value(made_up(status="failed"), "fixed", "peak_bytes") is None
