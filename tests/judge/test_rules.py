"""Each rule is needed, has a row in the manual, and leaves what it reads as it was."""

import copy
import re
from collections import deque

import pytest

from leakbench._base.units import Unit
from leakbench._judge import decision
from leakbench._judge.decision import RULES, judge
from support import ROOT

KIB, MIB = 2**10, 2**20
NAMES = [rule.__name__ for rule in RULES]


def every_step(step):
    return step


@pytest.fixture
def example(drive, made):
    """Give a loop that only the named rule judges rightly, and the verdict that is right."""

    def loop(steps, *parts, change=lambda ledger: None, **options):
        result, _ = drive(steps, *parts, **options)
        ledger = copy.deepcopy(result.measured.decision.findings.ledger)
        change(ledger)
        return ledger, result.measured.traces, result.ending

    def compared(ledger):
        ledger["compared"] = [(20 * MIB, "heap"), (MIB, "heap")]

    def tested(ledger):
        ledger["holders"][0]["trimmed_at"] = 5000

    def blind(ledger):
        ledger["blind"] = ["This device has no meter."]

    huge_buffer = made.Part("replay", 128 * KIB, every_step, "", deque(maxlen=10**6))
    loaded = ("data", MIB, lambda step: min(step, 100))
    examples = {
        "against_fixed": lambda: (loop(300, change=compared), "leak"),
        "growth_took_the_memory": lambda: (
            loop(30, ("", 200 * MIB, every_step), ending="out_of_memory"),
            "leak",
        ),
        "it_will_not_fit": lambda: (loop(700, huge_buffer), "leak"),
        "loop_was_not_seen": lambda: (
            loop(700, loaded, unit=Unit("second", "seconds", 0.02)),
            "inconclusive",
        ),
        "holder_keeps_gaining": lambda: (loop(80, ("kept", MIB, every_step)), "leak"),
        "remainder_keeps_rising": lambda: (loop(700, ("", 8 * KIB, every_step)), "leak"),
        "buffer_may_be_trimmed": lambda: (
            loop(700, ("recent", 8 * KIB, every_step), change=tested),
            "inconclusive",
        ),
        "holder_gained_too_little": lambda: (
            loop(250, ("kept", 2 * KIB, every_step), ("epoch", MIB, lambda step: step % 100)),
            "inconclusive",
        ),
        "remainder_is_unclear": lambda: (loop(100, ("", MIB, every_step)), "inconclusive"),
        "memory_is_unseen": lambda: (loop(300, change=blind), "inconclusive"),
        "too_few_steps": lambda: (loop(100, is_check=True), "inconclusive"),
        "no_leak_shows": lambda: (loop(300), "clean"),
    }
    return lambda name: examples[name]()


@pytest.mark.parametrize("name", NAMES)
def test_a_rule_decides_its_example_and_changes_nothing_that_it_reads(example, name):
    seen, verdict = example(name)
    before = copy.deepcopy(seen)
    found = judge(*seen)
    assert (found.rule, found.verdict) == (name, verdict)
    assert seen == before


@pytest.mark.parametrize("name", NAMES[:-1])
def test_without_a_rule_its_example_gets_another_answer(example, monkeypatch, name):
    seen, _ = example(name)
    right = judge(*seen)
    monkeypatch.setattr(decision, "RULES", [rule for rule in RULES if rule.__name__ != name])
    without = judge(*seen)
    assert (without.verdict, without.reason) != (right.verdict, right.reason)


def test_the_manual_has_a_row_for_each_rule_in_their_order():
    page = (ROOT / "docs" / "verdicts.md").read_text(encoding="utf-8")
    section = page.partition("## The rules")[2].partition("\n## ")[0]
    assert re.findall(r"(?m)^\| `(\w+)` \|", section) == NAMES
