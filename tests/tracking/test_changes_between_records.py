"""What counts as a change, and which night it is counted from."""

import pytest

from leakbench._records.changes import Pair, tracked_value
from leakbench._records.reader import RecordReader
from leakbench._records.record import GROWTH, set_figure
from leakbench._tracking.compare import pair_with_earlier
from leakbench._tracking.nightly import Summary
from leakbench._tracking.nights import SUMMARY, finished_nights, open_night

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


@pytest.fixture
def night_after(made_up, tmp_path):
    """The summary of the last of these nights, each given as the changes to one record."""

    def summarise(*nights):
        for day, changes in enumerate(nights[:-1]):
            finished = changes.pop("finished", True)
            made_up(tmp_path / f"{day:03}" / "python", day, **changes)
            if finished:
                (tmp_path / f"{day:03}" / SUMMARY).touch()
        records = [made_up(day=len(nights), **nights[-1])]
        pairs = pair_with_earlier(records, finished_nights(tmp_path), RecordReader())
        return Summary("night", records, pairs)

    return summarise


@pytest.mark.parametrize(
    ("nights", "alarms"),
    [
        ([{}], []),
        ([{}, {}], []),
        ([{}, {"peak": 3 * MIB, "torch": "2.14.0"}], ["regression"]),
        ([{}, {"peak": 3 * MIB}, {"peak": 3 * MIB}], []),
        ([{}, {"status": "failed"}, {"peak": 3 * MIB}], ["regression"]),
        ([{}, {"status": "failed"}, {}], []),
        ([{}, {"peak": 3 * MIB, "finished": False}, {"peak": 3 * MIB}], ["regression"]),
        ([{}, {"peak": 3 * MIB, "scenario_version": 99}], []),
        ([{}, {"peak": 3 * MIB, "cpu": "another"}], []),
        ([{}, {"peak": 3 * MIB, "cpu": "another"}, {"peak": 3 * MIB}], ["regression"]),
        ([{"backend": "xla"}, {"backend": "xla", "device": "TPU", "peak": 3 * MIB}], []),
        ([{"expected": None}, {"status": "clean", "expected": None}], ["changed verdict"]),
        ([{"status": "clean"}, {"status": "clean"}], ["unexpected status"]),
        ([{}, {"status": "failed"}], ["failure"]),
        ([{"gpu": "H100"}, {"status": "skipped"}], ["no longer runs"]),
        ([{"gpu": "H100"}, {"status": "skipped"}, {"status": "skipped"}], []),
    ],
)
def test_a_night_is_held_against_the_last_comparable_one(night_after, nights, alarms):
    summary = night_after(*map(dict, nights))
    assert list(summary.alarms) == alarms
    assert ("No alarm." in summary.markdown()) == (not alarms)


def test_the_summary_names_the_torch_that_changed(night_after):
    summary = night_after({}, {"peak": 3 * MIB, "torch": "2.14.0"}).markdown()
    assert "| torch | 2.13.0 | 2.14.0 | all |" in summary


def test_only_a_recent_unfinished_night_of_the_same_purpose_is_taken_up(tmp_path):
    night, resumed = open_night(tmp_path, "abc", "one")
    assert not resumed
    assert open_night(tmp_path, "abc", "one") == (night, True)
    assert not open_night(tmp_path, "abc", "another")[1]
    night.rename(tmp_path / "20200101T000000Z-abc-0000")
    night, resumed = open_night(tmp_path, "abc", "one")
    assert not resumed
    (night / SUMMARY).touch()
    assert not open_night(tmp_path, "abc", "one")[1]
