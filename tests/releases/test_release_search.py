import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from leakbench._base.errors import UsageError
from leakbench._base.versions import Pin
from leakbench._releases.bisection import DECISIVE, agreed_status, describe_search, find_change
from leakbench._releases.versions import (
    Release,
    newest,
    parse_release,
    releases_between,
    split_range,
)

UNDECIDED = ("failed", "inconclusive", "skipped")


def search(statuses):
    asked = []

    def status_of(position):
        asked.append(position)
        return statuses[position]

    found = find_change(len(statuses), status_of)
    releases = [Release("torch", Version(f"3.{minor}.0")) for minor in range(len(statuses))]
    return found, asked, describe_search(found, releases)


def versions(text):
    return [Version(it) for it in text.split()]


@given(st.permutations(DECISIVE), st.integers(1, 40), st.integers(1, 40))
def test_a_change_is_found_in_any_direction_with_few_runs(statuses, old, new):
    found, asked, answer = search([statuses[0]] * old + [statuses[1]] * new)
    assert (found.outcome, found.after) == ("found", old)
    assert len(asked) <= 2 + math.ceil(math.log2(old + new - 1))
    assert f"from {statuses[0]} to {statuses[1]} in torch 3.{old}.0;" in answer


@given(st.lists(st.sampled_from(DECISIVE + UNDECIDED), min_size=2, max_size=12))
def test_a_release_is_named_only_between_two_verdicts(statuses):
    found, asked, answer = search(statuses)
    assert len(asked) == len(set(asked))
    assert ("changes" in answer and " in torch " in answer) == (found.outcome == "found")
    if found.outcome in ("found", "narrowed"):
        assert statuses[found.before] == statuses[0] != statuses[found.after]
        assert {statuses[found.before], statuses[found.after]} <= set(DECISIVE)
        between = statuses[found.before + 1 : found.after]
        assert set(between) <= set(UNDECIDED)
        assert bool(between) == (found.outcome == "narrowed")


def test_a_failed_release_away_from_the_change_is_stepped_over():
    found, asked, _ = search(["clean", "reproduced", "failed", "reproduced", "reproduced"])
    assert 2 in asked
    assert (found.outcome, found.after) == ("found", 1)


def test_undecided_releases_at_the_change_leave_a_range():
    _, _, answer = search(["reproduced", "reproduced", "failed", "inconclusive", "clean"])
    assert "after torch 3.1.0 and no later than 3.4.0" in answer
    assert "3.2.0 (failed), 3.3.0 (inconclusive)" in answer


def test_equal_ends_are_no_change_and_install_nothing_more():
    found, asked, answer = search(["clean", "reproduced", "clean"])
    assert (found.outcome, asked) == ("unchanged", [0, 2])
    assert answer.startswith("No change")
    assert "between them were not run" in answer


@pytest.mark.parametrize("statuses", [["failed"] * 5, ["clean"] * 4 + ["inconclusive"]])
def test_an_end_without_a_verdict_stops_the_search(statuses):
    found, asked, answer = search(statuses)
    assert found.outcome == "undecided_end"
    assert set(asked) <= {0, 4}
    assert answer.startswith(f"No answer: the status on torch 3.{asked[-1]}.0 is {statuses[-1]}")


def test_repeated_runs_must_agree():
    assert agreed_status(["clean", "clean"]) == "clean"
    assert agreed_status(["clean", "reproduced", "clean"]) == "inconclusive"
    assert agreed_status(["clean", "failed"]) == "failed"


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
