import math
from collections import Counter
from itertools import cycle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from leakbench._base.errors import UsageError
from leakbench._base.versions import Pin
from leakbench._records.record import set_figure, unmeasured_variant
from leakbench._releases.search import DECISIVE, PEAK, STATUS, agreed_status, search
from leakbench._releases.versions import newest, parse_release, releases_between, split_range

UNDECIDED = ("failed", "inconclusive", "skipped")


def record(state, kind):
    """`state` is a status, or the peak of a clean run in MiB."""
    variant = unmeasured_variant("made up")
    set_figure(variant, "peak_bytes", 2**20 * (1 if isinstance(state, str) else state), "heap")
    status = state if isinstance(state, str) else "clean"
    return {"status": status, "kind": kind, "backend": "cpu", "variants": {"healthy": variant}}


def searched(states, kind="growth", spare=0):
    """The search, and how often it ran each version. A list of states takes turns."""
    asked = Counter()
    turns = [cycle(state if isinstance(state, list) else [state]) for state in states]

    def measure(position):
        asked[position] += 1
        return [record(next(turns[position]), kind)]

    return search(len(states), measure, spare), asked


def places(found):
    return [(change.before, change.after) for change in found.changes]


def versions(text):
    return [Version(it) for it in text.split()]


@given(st.permutations(DECISIVE), st.integers(1, 40), st.integers(1, 40))
def test_a_change_is_found_in_any_direction_with_few_runs(statuses, old, new):
    found, asked = searched([statuses[0]] * old + [statuses[1]] * new)
    assert places(found) == [(old - 1, old)]
    assert asked.total() <= 2 + math.ceil(math.log2(old + new - 1))


@given(st.permutations([1, 20]), st.integers(1, 40), st.integers(1, 40))
def test_a_peak_is_followed_and_both_sides_are_run_again(peaks, old, new):
    found, asked = searched([peaks[0]] * old + [peaks[1]] * new, "peak")
    assert [(it.aspect, it.after, it.is_exact) for it in found.changes] == [(PEAK, old, True)]
    assert asked[old - 1] == asked[old] == 2
    assert len(asked) <= 2 + math.ceil(math.log2(old + new - 1))


@given(
    st.lists(st.sampled_from([*DECISIVE, *UNDECIDED, 2, 9]), min_size=2, max_size=12),
    st.sampled_from(["growth", "peak"]),
    st.sampled_from([0, 15]),
)
def test_a_change_lies_between_two_answers_that_differ_with_none_between(states, kind, spare):
    found, asked = searched(states, kind, spare)
    assert max(asked.values()) <= 2
    for change in found.changes:
        before, *between, after = (
            [record(state, kind)] for state in states[change.before : change.after + 1]
        )
        assert change.aspect.is_known(before) and change.aspect.is_known(after)
        assert change.aspect.differs(before, after)
        assert not any(map(change.aspect.is_known, between))


def test_a_failed_version_away_from_the_change_is_stepped_over():
    found, asked = searched(["clean", "reproduced", "failed", "reproduced", "reproduced"])
    assert 2 in asked
    assert places(found) == [(0, 1)]


def test_undecided_versions_at_the_change_leave_a_range():
    found, _ = searched(["reproduced", "reproduced", "failed", "inconclusive", "clean"])
    assert [(it.aspect, it.before, it.after) for it in found.changes] == [(STATUS, 1, 4)]


def test_between_equal_ends_only_cheap_versions_are_tried():
    states = [1, 1, 9, 9, 1, 1, 1, 1, 1, 1, 1, 1]
    found, asked = searched(states, "peak")
    assert (found.changes, list(asked)) == ([], [0, 11])
    assert places(searched(states, "peak", spare=15)[0]) == [(1, 2), (3, 4)]


def test_a_peak_that_moves_to_another_meter_is_a_change():
    def measure(position):
        made = record(1, "peak")
        made["variants"]["healthy"]["meters"]["peak_bytes"] = "tree" if position > 2 else "heap"
        return [made]

    assert places(search(6, measure)) == [(2, 3)]


def test_a_peak_that_creeps_blames_no_version():
    found, _ = searched([10 * 1.04**number for number in range(8)], "peak")
    assert [(it.before, it.after, it.is_gradual) for it in found.changes] == [(0, 7, True)]


@pytest.mark.parametrize("states", [[1, 1, [9, 1], 1, 1], [1, 1, 1, [9, 1]]])
def test_a_peak_that_does_not_repeat_is_no_change(states):
    assert not searched(states, "peak", spare=15)[0].changes


@pytest.mark.parametrize("statuses", [["failed"] * 9, ["clean"] * 8 + ["inconclusive"]])
def test_an_end_without_a_verdict_stops_a_search_of_releases(statuses):
    found, asked = searched(statuses)
    assert found.ends is None
    assert set(asked) <= {0, 8}


def test_a_broken_commit_at_an_end_is_passed_over_but_not_all_of_them():
    assert places(searched(["failed", 1, 9, "failed"], "peak", spare=15)[0]) == [(1, 2)]
    assert len(searched(["failed"] * 99, spare=15)[1]) < 9


def test_repeated_runs_must_agree():
    def agreed(*statuses):
        return agreed_status([record(status, "growth") for status in statuses])

    assert agreed("clean", "clean") == "clean"
    assert agreed("clean", "reproduced", "clean") == "inconclusive"
    assert agreed("clean", "failed") == "failed"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("2.9", "2.9.0"), ("v2.10.0", "2.10.0"), ("2.9+cpu", "2.9.0+cpu"), ("3.dev7", "3.0.0.dev7")],
)
def test_a_release_has_one_spelling(typed, meant):
    assert str(parse_release(typed)) == meant


@pytest.mark.parametrize("typed", ["", ">=2.9", "2.*", "../2.9", "2.9.0 numpy", "9" * 5000])
def test_anything_but_a_release_is_refused(typed):
    with pytest.raises(UsageError, match="needs a release"):
        parse_release(typed)


@pytest.mark.parametrize("typed", ["2.9.0", "2.9.0..", "..2.9.0", "1..2..3"])
def test_anything_but_a_range_is_refused(typed):
    with pytest.raises(UsageError, match="needs a range"):
        split_range(typed)


def test_a_build_counts_as_its_release_and_a_nightly_does_not():
    assert Pin("torch", "2.13.0").is_met_by("2.13.0+cpu")
    assert not Pin("torch", "2.13.0+cpu").is_met_by("2.13.0+cu128")
    assert not Pin("torch", "2.13.0").is_met_by("2.13.0.dev20260101")
    assert not Pin("torch", "2.13.0").is_met_by("")


def test_a_range_is_in_order_and_takes_nightlies_only_when_an_end_is_one():
    offered = versions("2.10.0 2.11.0.dev1 2.11.0.dev2 2.8.0 2.9.0 2.9.1 2.11.0")
    stable = versions("2.9.0 2.9.1 2.10.0 2.11.0+cpu")
    assert releases_between(stable[0], stable[-1], offered) == stable
    nightly = versions("2.10.0 2.11.0.dev1 2.11.0.dev2")
    assert releases_between(nightly[0], nightly[-1], offered) == nightly


def test_latest_is_a_nightly_only_where_there_is_nothing_else():
    assert newest(versions("2.9.0 2.10.0 2.11.0.dev1")) == Version("2.10.0")
    assert newest(versions("2.11.0.dev9 2.11.0.dev10")) == Version("2.11.0.dev10")
