"""What SCENARIO's keys allow, and which status follows from them."""

from collections import Counter

import pytest

from leakbench._base.errors import UsageError
from leakbench._base.versions import parse_pin
from leakbench._scenario.catalogue import catalogue, read_scenario
from leakbench._scenario.expected import expected_status, pins_of
from support import write_scenario

LEAKY = "def leaky(run):\n    yield\n"
HEALTHY = "def healthy(run):\n    yield\n"
WORKLOAD = "def workload(run):\n    yield\n"
HERE = {"torch": "2.13.0+cpu", "libc": "glibc 2.36", "allocator": None}
CPU_AND_CUDA = {"backends": ["cpu", "cuda"], "untried": ["cuda"]}


def seen(**conditions):
    return {"seen": [{**conditions, "status": "reproduced"}]}


@pytest.mark.parametrize(
    ("body", "facts", "backend", "status"),
    [
        (LEAKY, CPU_AND_CUDA, "cpu", "reproduced"),
        (LEAKY, CPU_AND_CUDA, "cuda", None),
        (LEAKY, CPU_AND_CUDA | seen(torch="2.13.0"), "cuda", None),
        (HEALTHY, CPU_AND_CUDA, "cuda", None),
        (HEALTHY, {"kind": "peak"}, "cpu", "clean"),
        (LEAKY, seen(torch="2.13.0", build="cpu", libc_name="glibc"), "cpu", "reproduced"),
        (LEAKY, seen(torch="2.9.0"), "cpu", None),
        (LEAKY, seen(torch="2.9..2.13"), "cpu", "reproduced"),
        (LEAKY, seen(torch="2.9..2.12"), "cpu", None),
        (LEAKY, seen(torch="2.10.."), "cpu", "reproduced"),
        (LEAKY, seen(torch="2.13.1.."), "cpu", None),
        (LEAKY, seen(allocator="other"), "cpu", None),
    ],
)
def test_the_expected_status(tmp_path, body, facts, backend, status):
    scenario = read_scenario(write_scenario(tmp_path, "new", body, **facts))
    assert expected_status(scenario, backend, HERE) == status


@pytest.mark.parametrize(
    ("body", "facts", "words"),
    [
        (LEAKY, {"untried": ["cuda"]}, "cuda, which is not among its backends"),
        (LEAKY, {"memory": "reserve"}, "did you mean reserved"),
        (LEAKY, {"needs": ["tensordict>=0.6"]}, "no exact pin"),
        (LEAKY, {"needs": ["../a==1"]}, "no exact pin"),
        (LEAKY, {"needs": ["a_b==1"], "releases": {"leaky": ["A.b==2"]}}, "pins a-b twice"),
        (LEAKY, {"releases": {"fixed": ["a==1"]}}, "releases needs pins"),
        (LEAKY, {"releases": {"leaky": ["a==1"], "fixed": ["b==1"]}}, "the same package"),
        (LEAKY, {"leaks_again": "soon"}, "leaks_again needs a release"),
        (LEAKY, seen(torch="2.12..2.9"), "a range such as"),
        (LEAKY, seen(torch="latest.."), "a range such as"),
        (WORKLOAD, {}, "needs a leaky and a fixed entry"),
        (HEALTHY, {"kind": "retention"}, "a lone variant is growth or peak"),
    ],
)
def test_facts_that_do_not_fit_are_refused(tmp_path, body, facts, words):
    with pytest.raises(UsageError, match=words):
        read_scenario(write_scenario(tmp_path, "new", body, **facts))


@pytest.mark.parametrize(
    ("chosen", "leaky", "status"),
    [
        (None, "a==1.0 b==1 c==1", "reproduced"),
        ("a==1", "a==1.0 b==1 c==1", "reproduced"),
        ("a==1.5", "a==1.5 c==1", None),
        ("a==2.0", "a==2.0 b==2 c==1", "clean"),
        ("a==10.0", "a==10.0 c==1", "clean"),
        ("a==12.0", "a==12.0 c==1", "reproduced"),
    ],
)
def test_a_chosen_release_takes_the_leaking_ones_place(tmp_path, chosen, leaky, status):
    releases = {"leaky": ["a==1.0", "b==1"], "fixed": ["a==2.0", "b==2"]}
    facts = {"releases": releases, "needs": ["c==1", "os.path"], "leaks_again": "11.1"}
    path = write_scenario(tmp_path, "new", WORKLOAD, **facts)
    scenario, chosen = read_scenario(path), chosen and parse_pin(chosen)
    pins = {name: " ".join(map(str, it)) for name, it in pins_of(scenario, chosen).items()}
    assert pins == {"leaky": leaky, "fixed": "a==2.0 b==2 c==1"}
    assert expected_status(scenario, "cpu", HERE, chosen) == status


def test_no_two_scenarios_claim_one_kind_of_evidence_on_a_backend():
    """check and watch give one fix, so the second would never be shown."""
    claims = Counter(
        (it.facts.evidence, backend)
        for it in catalogue()
        for backend in it.facts.backends
        if it.facts.evidence
    )
    assert set(claims.values()) == {1}, claims
