"""The judge on made-up traces. Every test is seeded."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakbench._judge import decision
from leakbench._judge.decision import Verdict
from leakbench._judge.growth import judge_growth
from leakbench._judge.ledger import ledger_of, plain_terms
from leakbench._judge.limits import DEFAULT_HEAP, EXACT, EXACT_MARGIN, XLA_HEAP, Limits
from leakbench._judge.scenario import Method, judge_status, variant_terms
from leakbench._judge.trends import limits_for
from leakbench._meters.trace import Recorder

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
rates = st.integers(64, 10**8)
sizes = st.integers(1, 10**8)


def judge(shape, length=800, limits=EXACT):
    steps = list(range(1, length + 1))
    return judge_growth(steps, [round(shape(step)) for step in steps], limits)


def decide(terms, traces):
    return decision.judge(ledger_of(terms), traces, "finished")


def judge_against_fixed(leaky, fixed):
    traces = {"heap": {"steps": list(range(1, 21)), "values": [0] * 20}}
    return decide(plain_terms(20, {"heap": EXACT}) | {"compared": [leaky, fixed]}, traces).verdict


@seeded
@given(rate=rates, start=sizes, length=st.integers(100, 2000))
def test_a_steady_leak_is_found_with_its_rate(rate, start, length):
    growth = judge(lambda step: start + rate * step, length)
    assert growth.trend == "growing"
    assert growth.per_step == pytest.approx(rate)


@seeded
@given(rate=st.integers(128, 10**8), period=st.integers(2, 100), phase=st.integers(0, 99))
def test_a_leak_every_so_many_steps_is_found(rate, period, phase):
    growth = judge(lambda step: (step + phase) // period * period * rate)
    assert growth.trend == "growing"
    assert growth.per_step == pytest.approx(rate, rel=0.01)


@seeded
@given(period=st.integers(2, 15), seed=st.integers(0, 1000))
def test_jitter_on_the_stairs_of_a_leak_changes_nothing(period, seed):
    jitter = random.Random(seed)
    growth = judge(lambda step: step // period * 10**6 + jitter.randrange(500), length=120)
    assert growth.trend == "growing"


@seeded
@given(item=st.integers(10**5, 10**8), share=st.floats(0.02, 0.2), epoch=st.integers(420, 798))
def test_a_leak_beneath_a_single_cycle_is_never_ruled_out(item, share, epoch):
    assert judge(lambda step: item * (step % epoch)).trend == "flat"
    growth = judge(lambda step: item * (step % epoch + share * step))
    assert growth.trend != "flat" or growth.smallest > item * share


@seeded
@given(item=st.integers(10**5, 10**8), share=st.floats(0, 0.1), unread=st.integers(0, 80))
def test_a_single_cycle_that_began_before_the_readings_states_what_it_may_hide(item, share, unread):
    growth = judge(lambda step: item * ((step + unread) * (step < 800) + share * step))
    assert growth.trend != "flat" or growth.smallest > item * share


@seeded
@given(rate=st.integers(10**3, 10**7), ends=st.lists(st.integers(550, 799), min_size=1, max_size=3))
def test_a_leak_is_found_though_threads_free_a_little_as_they_end(rate, ends):
    growth = judge(lambda step: rate * (step - 35 * sum(step >= end for end in ends)))
    assert growth.trend == "growing"


@seeded
@given(item=sizes, capacity=st.integers(1, 400))
def test_a_queue_that_fills_in_the_first_half_is_flat(item, capacity):
    assert judge(lambda step: item * min(step, capacity)).trend == "flat"


@seeded
@given(item=sizes, capacity=st.integers(1, 620))
def test_a_queue_that_has_levelled_off_is_never_a_leak(item, capacity):
    assert judge(lambda step: item * min(step, capacity)).trend != "growing"


@seeded
@given(tooth=sizes, period=st.integers(2, 100), phase=st.integers(0, 99))
def test_a_sawtooth_is_flat(tooth, period, phase):
    assert judge(lambda step: tooth * ((step + phase) % period)).trend == "flat"


@seeded
@given(rate=st.integers(64, 10**4), tooth=sizes, period=st.integers(2, 100))
def test_a_leak_under_a_sawtooth_is_found(rate, tooth, period):
    assert judge(lambda step: rate * step + tooth * (step % period)).trend == "growing"


@seeded
@given(size=sizes, time=st.integers(10, 500))
def test_a_cache_that_fills_ever_more_slowly_is_seen_to_slow(size, time):
    growth = judge(lambda step: size * (1 - math.exp(-step / time)))
    assert growth.trend != "growing" or growth.is_slowing


@seeded
@given(size=sizes, at=st.integers(1, 800))
def test_one_jump_is_never_a_leak(size, at):
    assert judge(lambda step: size * (step >= at)).trend != "growing"


@seeded
@given(creep=st.integers(300, 20_000), size=st.integers(2**21, 10**8), at=st.integers(1, 24))
def test_one_jump_on_a_creep_within_the_noise_is_never_a_leak(creep, size, at):
    growth = judge(lambda step: creep * step + size * (step >= at), 24, XLA_HEAP)
    assert growth.trend == "flat" or (growth.trend == "unsure" and at > 18)


@seeded
@given(rate=st.integers(600, 10**6), undone=st.integers(10, 10_000), at=st.integers(505, 795))
def test_one_fall_hides_a_leak_only_if_it_gives_most_of_it_back(rate, undone, at):
    growth = judge(lambda step: rate * (step - undone * (step >= at)), limits=Limits(256, 1024))
    assert growth.trend != "flat" or (undone / at > 0.65 and growth.smallest > rate)


@seeded
@given(size=st.integers(10**6, 10**8), period=st.integers(101, 290))
def test_a_leak_slower_than_the_windows_is_never_flat(size, period):
    assert judge(lambda step: step // period * size).trend != "flat"


@pytest.mark.parametrize("length", [24, 120, 800])
def test_noise_alone_is_no_leak(length):
    trends = []
    for seed in range(200):
        noise = random.Random(seed)
        trends.append(judge(lambda _, noise=noise: noise.gauss(0, 2**20), length).trend)
    assert "growing" not in trends
    assert trends.count("flat") > 160


def test_flat_under_noise_admits_how_large_a_leak_could_hide():
    noise = random.Random(0)
    assert judge(lambda _: noise.gauss(0, 2**20)).smallest > 2**20 / 300


def test_a_list_of_floats_is_reported_but_flat():
    growth = judge(lambda step: 40 * step)
    assert (growth.trend, growth.per_step) == ("flat", 40)


@pytest.mark.parametrize("length", [0, 1, 11])
def test_too_few_level_steps_give_no_figure(length):
    assert judge(lambda step: 0, length).per_step is None


def test_a_count_that_rises_is_a_leak_over_a_flat_heap():
    steps = list(range(1, 201))
    traces = {
        "heap": {"steps": steps, "values": [0] * 200},
        "descriptors": {"steps": steps, "values": [step // 10 for step in steps]},
    }
    found = decide(plain_terms(200, limits_for(traces, DEFAULT_HEAP)), traces)
    trends = found.findings.shown
    assert (found.verdict, trends.meter) == (Verdict.LEAK, "heap")
    assert list(trends.growing) == ["descriptors"]
    assert judge(lambda step: 5, limits=Limits(0, 0)).trend == "flat"


def test_a_full_recorder_keeps_the_floors_and_its_size():
    step = 0
    recorder = Recorder({"heap": lambda: 100 * step + 10**6 * (step % 7)}, capacity=64)
    for step in range(1, 10_001):
        recorder.read(step)
    trace = recorder.traces()["heap"]
    assert len(trace["steps"]) <= 64
    assert judge_growth(**trace, limits=EXACT).per_step == pytest.approx(100, rel=0.01)


@pytest.mark.parametrize(
    ("verdicts", "status"),
    [
        ({"leaky": "leak", "fixed": "clean"}, "reproduced"),
        ({"leaky": "clean", "fixed": "clean"}, "clean"),
        ({"leaky": "inconclusive", "fixed": "leak"}, "unexpected_leak"),
        ({"leaky": "leak", "fixed": "inconclusive"}, "inconclusive"),
        ({"healthy": "leak"}, "unexpected_leak"),
        ({"healthy": "clean"}, "clean"),
    ],
)
def test_status(verdicts, status):
    assert judge_status({name: Verdict(it) for name, it in verdicts.items()}) == status


def test_figures_of_two_meters_are_not_compared():
    assert judge_against_fixed((2**30, "tree"), (1, "heap")) is Verdict.INCONCLUSIVE
    assert judge_against_fixed((2**30, "tree"), (1, "resident")) is Verdict.LEAK


def test_ranks_leak_when_their_tree_grows_over_a_flat_heap():
    steps = list(range(1, 101))
    traces = {
        "heap": {"steps": steps, "values": [0] * 100},
        "tree": {"steps": steps, "values": [step * 2**20 for step in steps]},
    }
    found = decide(variant_terms(Method("growth", "cpu", False, False, 0), 100, traces), traces)
    assert (found.verdict, found.findings.shown.meter) == (Verdict.LEAK, "tree")


def test_other_kinds_need_both_the_ratio_and_the_noise():
    def leaks(leaky, fixed):
        figures = [(size * EXACT_MARGIN // 10, "heap") for size in (leaky, fixed)]
        return judge_against_fixed(*figures) is Verdict.LEAK

    assert leaks(150, 100)
    assert not leaks(149, 100)
    assert not leaks(9, 1)
    assert not leaks(1, -100)


def test_a_creep_that_dies_away_is_not_two_jumps():
    assert judge(lambda step: 30_000 * math.log(step), 48, DEFAULT_HEAP).trend == "flat"


@seeded
@given(rate=st.integers(300, 400))
def test_steady_growth_just_above_the_limit_is_no_rhythm(rate):
    growth = judge(lambda step: rate * step, length=2000, limits=DEFAULT_HEAP)
    assert (growth.trend, growth.period) == ("growing", 0)


def test_one_jump_within_slow_steady_growth_neither_pauses_nor_slows_it():
    for length in range(6500, 12_000, 100):
        steps = list(range(1, length, 60))
        values = [2048 * step + 4 * 2**20 * (step > 5300) for step in steps]
        growth = judge_growth(steps, values, Limits(256, 2 * 2**20))
        assert (growth.trend, growth.is_slowing) == ("growing", False), length
