"""What SCENARIO's keys allow, and which status follows from them."""

from collections import Counter

import pytest

from leakbench._base.errors import UsageError
from leakbench._scenario.catalogue import catalogue, read_scenario
from leakbench._scenario.expected import expected_status
from support import write_scenario

LEAKY = "def leaky(run):\n    yield\n"
HEALTHY = "def healthy(run):\n    yield\n"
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
        (HEALTHY, {"kind": "retention"}, "a lone variant is growth or peak"),
    ],
)
def test_facts_that_do_not_fit_are_refused(tmp_path, body, facts, words):
    with pytest.raises(UsageError, match=words):
        read_scenario(write_scenario(tmp_path, "new", body, **facts))


def test_no_two_scenarios_claim_one_kind_of_evidence_on_a_backend():
    """check and watch give one fix, so the second would never be shown."""
    claims = Counter(
        (it.facts.evidence, backend)
        for it in catalogue()
        for backend in it.facts.backends
        if it.facts.evidence
    )
    assert set(claims.values()) == {1}, claims
