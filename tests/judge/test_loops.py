"""Made-up loops through the real monitor and search: those that perf/judge_rates.py draws."""

import importlib
import random
import re
from collections import deque

import pytest

from leakbench._detect.sampler import Sampler
from leakbench._judge.decision import judge
from leakbench._meters.trace import Pace, Pacer

KIB, MIB = 2**10, 2**20


def buffer(made, size, capacity):
    return made.Part("replay", size, lambda n: min(n, capacity), "", deque(maxlen=capacity))


@pytest.mark.parametrize("period", [2, 16, 99, 500, 1300, 5000])
def test_a_cycle_of_any_length_is_never_a_leak(drive, period):
    result, verdicts = drive(max(700, period * 5 // 2), ("epoch", 8 * KIB, lambda n: n % period))
    assert result.verdict == "clean"
    assert not {"leak", "provisional"} & set(verdicts.values())


@pytest.mark.parametrize("period", [16, 300, 1500])
def test_a_small_leak_beneath_a_large_cycle_is_found_and_named(drive, period):
    saw, leak = ("epoch", 64 * KIB, lambda n: n % period), ("kept", KIB, lambda n: n)
    result, _ = drive(max(1500, period * 7), saw, leak)
    assert (result.verdict, list(map(str, result.holders))) == ("leak", ["kept[*]"])
    assert result.bytes_per_step == pytest.approx(KIB, rel=0.05)


def test_a_leak_in_uneven_bursts_is_one_if_it_has_a_holder(drive):
    bursts = [300, 340, 420, 1100, 1150]
    result, _ = drive(1500, ("kept", MIB, lambda n: sum(n > start for start in bursts)))
    assert result.verdict == "leak"


def test_a_few_bursts_that_a_holder_keeps_to_the_end_of_a_short_loop_are_not_clean(drive):
    bursts = {6: 3, 11: 4, 64: 5, 69: 18, 107: 5}
    kept = ("kept", 43 * KIB, lambda n: sum(size for at, size in bursts.items() if n >= at))
    result, _ = drive(120, kept)
    assert (result.verdict, str(result.holders[0])) == ("inconclusive", "kept[*]")


def test_a_small_leak_beneath_a_few_large_swings_is_found_by_measuring_its_holder(drive):
    swings = ("", 2 * MIB, lambda n: n % 144 < 120)
    result, _ = drive(
        744, swings, ("kept", 2 * KIB, lambda n: n - n // 144 * 24 - max(n % 144 - 120, 0))
    )
    assert (result.verdict, str(result.holders[0])) == ("leak", "kept[*]")


@pytest.mark.parametrize(
    ("items", "verdict"),
    [(lambda n: n, "leak"), (lambda n: min(n, 40), "clean"), (lambda n: n % 25, "clean")],
)
def test_a_short_loop_is_judged_by_what_its_holder_does(drive, items, verdict):
    assert drive(80, ("kept", MIB, items))[0].verdict == verdict
    assert drive(80, ("", MIB, lambda n: n))[0].verdict == "inconclusive"


def test_a_rare_leak_is_given_in_its_own_rhythm_and_named_after_two_jumps(drive):
    jumps = ("checkpoints", 20 * MIB, lambda n: n // 1000)
    result, _ = drive(2500, jumps)
    assert (result.verdict, str(result.holders[0])) == ("inconclusive", "checkpoints[*]")
    result, _ = drive(3500, jumps)
    assert "leak after 3,500 steps: heap in use +20.0 MiB about every 1,000 steps" in str(result)
    assert result.holders[0].bytes_per_step <= result.bytes_per_step * 1.001


def test_a_small_fall_between_two_large_jumps_does_not_make_them_one(drive):
    garbage, traced = ("", 100 * KIB, lambda n: n < 1930), ("", 80 * KIB, lambda n: n > 2140)
    result, _ = drive(3000, ("checkpoints", 20 * MIB, lambda n: (n - 1) // 1000), garbage, traced)
    assert result.verdict == "inconclusive"


def test_one_jump_is_clean_and_says_what_it_has_not_ruled_out(drive):
    result, _ = drive(1500, ("", 20 * MIB, lambda n: n >= 1000))
    assert result.verdict == "clean"
    assert re.search(r"comes less than once in 4\d\d steps", str(result))


def test_a_buffer_is_clean_with_its_end_unless_that_does_not_fit(drive, made):
    result, _ = drive(3000, buffer(made, 2 * KIB, 10_000))
    assert result.verdict == "clean"
    assert "stops at 10,000 items, about 20" in str(result)
    assert drive(700, buffer(made, 128 * KIB, 10**6))[0].verdict == "leak"


@pytest.mark.parametrize("capacity", [900, 10_000])
def test_a_buffer_hides_no_leak_beside_it(drive, made, capacity):
    result, _ = drive(1000, buffer(made, 64 * KIB, capacity), ("kept", KIB, lambda n: n))
    assert result.verdict != "clean"
    assert str(result.holders[0]) == "kept[*]"


def test_a_cycle_whose_troughs_are_seen_late_is_no_holder(drive, made, monkeypatch):
    """As with steps so quick that even the cheapest meter is seldom read."""
    monkeypatch.setattr(Sampler, "_has_moved_far", lambda *_: False)
    parts = buffer(made, 4 * KIB, 50_000), ("epoch", 8 * KIB, lambda n: n % 800)
    result, _ = drive(3240, *parts, ending="running")
    assert (result.verdict, result.holders) == ("clean", [])


@pytest.mark.parametrize(
    ("size", "period", "steps"),
    [(40, 1329, 6593), (101, 255, 1088), (30, 143, 700), (11, 160, 700)],
)
def test_a_buffer_beneath_a_few_cycles_is_clean_and_hides_no_leak(drive, made, size, period, steps):
    epoch = ("epoch", size * KIB, lambda n: n % period)
    assert drive(steps, buffer(made, 4 * KIB, 50_000), epoch)[0].verdict == "clean"
    result, _ = drive(steps, buffer(made, 4 * KIB, 50_000), epoch, ("kept", KIB, lambda n: n))
    assert result.verdict == "leak"
    assert "kept[*]" in map(str, result.holders)


@pytest.mark.parametrize(
    "later", [lambda n: n // 1000 * 256, lambda n: 3 * max(n - 1000, 0)], ids=["rare", "late"]
)
def test_a_buffer_hides_no_leak_that_shows_after_the_first_search(drive, made, later):
    result, _ = drive(6500, buffer(made, 16 * KIB, 50_000), ("kept", 4 * KIB, later))
    assert (result.verdict, str(result.holders[0])) == ("leak", "kept[*]")


@pytest.mark.parametrize("steps", [800, 900, 1000, 1200])
def test_a_buffer_that_has_just_filled_beneath_noise_is_not_taken_for_native(drive, made, steps):
    noise = ("", 20 * KIB, lambda n: n * 7 % 31 + n % 60)
    assert drive(steps, buffer(made, 8 * KIB, 730), noise)[0].verdict == "clean"


def test_a_buffer_of_arrays_explains_no_count_but_that_of_tensors(drive, made):
    meters = {"xla_graphs": lambda n: n}
    assert drive(700, buffer(made, 4 * KIB, 10_000), meters=meters)[0].verdict == "leak"


def test_a_holder_here_explains_no_growth_in_workers(drive):
    log, meters = ("log", MIB, lambda n: n), {"workers": lambda n: n * 37_000}
    assert drive(1000, log, meters=meters, ignore=["log"])[0].verdict == "leak"


def test_a_child_that_is_read_as_it_exits_has_still_grown(drive):
    meters = {"workers": lambda n: n * 400 * KIB if n < 232 else 8 * MIB}
    assert drive(232, meters=meters)[0].verdict != "clean"


def test_a_holder_that_has_been_emptied_gives_way_to_the_one_that_took_its_place(drive):
    history, epoch = lambda n: n // 1000, lambda n: n % 1000
    result, _ = drive(8000, ("history", 64_000 * KIB, history), ("outputs", 64 * KIB, epoch))
    assert str(result.holders[0]) == "history[*]"


@pytest.mark.parametrize("held", [lambda n: n > 1200, lambda n: n < 790], ids=["kept", "freed"])
def test_one_small_change_within_three_epochs_is_clean(drive, held):
    epoch, once = ("epoch", 3 * KIB, lambda n: n % 800), ("", 500 * KIB, held)
    assert drive(2390, epoch, once)[0].verdict == "clean"


def test_too_few_cycles_never_claim_to_rule_out_the_leak_beneath_them(drive):
    result, _ = drive(2100, ("kept", 8 * KIB, lambda n: n), ("epoch", 64 * KIB, lambda n: n % 1000))
    assert result.verdict != "clean" or result.smallest_leak > 7 * KIB


@pytest.mark.parametrize(
    ("steps", "held"),
    [
        *((it, lambda n: 2000 < n < 9000) for it in (9500, 10_000)),
        (5000, lambda n: (n < 1500) + (n < 4000)),
        (1000, lambda n: n < 500),
    ],
)
def test_memory_that_is_freed_once_or_twice_hides_no_steady_leak(drive, steps, held):
    result, _ = drive(steps, ("kept", 8 * KIB, lambda n: n), ("", 500 * MIB, held))
    assert result.verdict != "clean"


def test_steep_growth_in_workers_is_warned_of_and_is_what_took_the_memory(drive):
    meters = {"workers": lambda n: n * 200 * MIB}
    result, verdicts = drive(100, meters=meters, ending="out_of_memory")
    assert "provisional" in verdicts.values()
    assert "caused by steady growth" in str(result)


def test_an_ignored_holder_explains_only_itself(drive):
    log, logits = ("log", 8 * KIB, lambda n: n), ("logits", 2 * KIB, lambda n: n)
    assert drive(700, log, ignore=["log"])[0].verdict == "clean"
    result, _ = drive(700, log, logits, ignore=["log"])
    assert (result.verdict, str(result.holders[0])) == ("leak", "logits[*]")


def test_a_cache_that_slows_is_a_leak_with_a_holder_and_in_doubt_without(drive):
    assert drive(2000, ("cache", MIB, lambda n: int(n**0.5)))[0].verdict == "leak"
    result, _ = drive(2000, ("", MIB, lambda n: int(n**0.5)))
    assert result.verdict == "inconclusive"
    assert "each input shape" in str(result)


def test_growth_that_stops_is_soon_clean_and_the_verdict_does_not_flip(drive):
    _, by_step = drive(12_000, ("recent", 16 * KIB, lambda n: min(n, 8000)))
    verdicts = list(by_step.values())
    leak, clean = verdicts.index("leak"), verdicts.index("clean")
    assert verdicts[leak:] == ["leak"] * (clean - leak) + ["clean"] * (len(verdicts) - clean)
    assert list(by_step)[clean] < 8000 * 1.35


@pytest.mark.parametrize("start", [0, 3000])
def test_steep_growth_is_warned_of_within_about_ten_steps(drive, start):
    result, verdicts = drive(
        start + 14, ("kept", 20 * MIB, lambda n: max(n - start, 0)), ending="running"
    )
    assert min(step for step, it in verdicts.items() if it == "provisional") <= start + 12
    assert str(result).startswith("provisional warning")
    assert str(result.holders[0]) == "kept[*]"


def test_start_up_and_large_cycles_draw_no_warning(drive):
    start_up = ("state", 200 * MIB, lambda n: min(n, 3))
    _, verdicts = drive(400, start_up, ("", 32 * MIB, lambda n: min(n, 32)))
    assert "provisional" not in verdicts.values()
    _, verdicts = drive(400, ("window", 20 * MIB, lambda n: n % 16))
    assert "provisional" not in [it for step, it in verdicts.items() if step > 40]


@pytest.mark.parametrize(
    ("steps", "size", "verdict", "words"),
    [
        (3, 200 * MIB, "leak", "caused by steady growth"),
        (300, KIB, "inconclusive", "peak of one step"),
        (700, KIB, "leak", "peak of one step"),
        (500, MIB, "leak", "caused by steady growth"),
    ],
)
def test_running_out_of_memory_tells_growth_from_a_peak(drive, steps, size, verdict, words):
    result, _ = drive(steps, ("kept", size, lambda n: n), ending="out_of_memory")
    assert result.verdict == verdict
    assert words in str(result)


def test_resident_memory_is_a_leak_only_while_more_is_mapped(drive):
    def rising(n):
        return n * 512 * KIB

    touched = {"resident": rising, "beyond_heap": rising}
    assert drive(700, meters={"resident": rising})[0].verdict == "clean"  # a file's pages
    assert drive(700, meters=touched)[0].verdict == "inconclusive"
    assert drive(700, meters=touched | {"mapped": rising})[0].verdict == "leak"


def test_free_space_that_malloc_hands_back_hides_no_leak_outside_the_heap(drive):
    def resident(n):
        return n * 2 * KIB - (n > 6800) * 11 * 2**20

    meters = {"unexplained": lambda n: n * 2 * KIB, "resident": resident, "mapped": resident}
    result, _ = drive(12_000, meters=meters)
    assert result.verdict != "clean" and result.meter == "unexplained"


@pytest.mark.parametrize(("kept", "verdict"), [(0, "clean"), (600, "inconclusive")])
def test_what_two_collections_leave_shows_a_leak_that_garbage_hides(drive, kept, verdict):
    measured = drive(800)[0].measured
    collections = [
        {"step": step, "meter": "heap", "reading": step * kept, "freed": 2**20}
        for step in (450, 700)
    ]
    ledger = measured.decision.findings.ledger | {"collections": collections}
    assert judge(ledger, measured.traces, "finished").verdict == verdict


@pytest.mark.parametrize(("stairs", "verdict"), [(1, "inconclusive"), (1100, "clean")])
def test_two_rises_outside_the_heap_count_only_if_they_are_no_jumps(drive, stairs, verdict):
    meters = dict.fromkeys(["unexplained", "resident", "mapped"], lambda n: (n - n % stairs) * 2048)
    assert drive(2700, meters=meters)[0].verdict == verdict


def test_the_flight_recorder_is_allowed_for_but_hides_no_larger_leak(drive):
    ring, meters = ("", 1600, lambda n: min(n, 2000)), {"collectives": lambda n: min(n, 2000)}
    assert drive(1000, ring, meters=meters)[0].verdict == "clean"
    assert drive(1000, ring, ("kept", 4 * KIB, lambda n: n), meters=meters)[0].verdict == "leak"


@pytest.mark.parametrize("meter", ["cuda_allocated", "xla_tensors", "workers"])
def test_growth_off_the_heap_counts(drive, meter):
    assert drive(1000, meters={meter: lambda n: n * 4 * KIB})[0].verdict == "leak"


def test_drawn_loops_with_recorded_noise_are_judged_rightly_and_seldom_left_open(made):
    rates = importlib.import_module("judge_rates")
    noises, verdicts = rates.recorded_noises(), []
    for number, draw in enumerate(2 * list(made.KINDS.values())):
        rng = random.Random(number)
        if (loop := draw(rng, made.draw(rng, *made.LONG))).is_decidable:
            verdicts.append(rates.judge(loop, rng.choice(noises)))
            assert verdicts[-1] != ("clean" if loop.leaks else "leak"), loop
    assert len(verdicts) > 15
    assert len(verdicts) - verdicts.count("leak") - verdicts.count("clean") <= 2


@pytest.mark.parametrize("cost", [0.0003, 0.003, 0.15])
def test_readings_keep_to_their_share_of_a_simulated_clock(cost):
    pacer = Pacer(Pace(share=0.01, overdraft=0.5), gap=12)
    start, read_at = pacer._updated, []
    for step in range(1, 50_001):
        if pacer.is_due(step, start + step * 0.01):
            pacer.spend(step, cost)
            read_at.append(step)
    assert 0.005 < len(read_at) * cost / 500 < 0.012
    assert len({step % 10 for step in read_at}) > 5  # they keep time with no cycle
