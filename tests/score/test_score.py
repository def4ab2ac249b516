import json

import pytest

from leakbench._score.run import BUILT_IN, Detector, Score, score_table
from support import leakbench, write_scenario

KEEPS_TENSORS = """
def leaky(run):
    outputs = []
    while True:
        outputs.append(torch.ones(2**15))
        yield
"""
OWN = """
def alarmist(step):
    step()
    return True, ["outputs[*]"]

def broken(step):
    return "maybe"
"""


@pytest.fixture
def folder(tmp_path):
    write_scenario(tmp_path, "keeps", KEEPS_TENSORS, holder="outputs")
    (tmp_path / "own.py").write_text(OWN)
    return tmp_path


@pytest.mark.slow
def test_the_built_in_detectors_on_a_plain_leak_of_tensors(folder):
    for peer in ("psleak", "memray"):
        pytest.importorskip(peer)
    answers = json.loads(leakbench("score", "keeps.py", "--json", cwd=folder).stdout)
    assert [it["error"] for it in answers] == [None] * 2 * len(BUILT_IN)
    missed = [it["detector"] for it in answers if it["truth"] and not it["leaks"]]
    assert missed == ["tracemalloc"]  # torch does not allocate through Python
    ours = [it for it in answers if it["detector"] == "leakbench"]
    assert [(it["leaks"], it["names_holder"]) for it in ours] == [(True, True), (False, False)]


def test_a_detector_of_ones_own_is_one_function(folder):
    detectors = "--detector=own.py:alarmist", "--detector=own.py:broken"
    done = leakbench("score", "keeps.py", *detectors, cwd=folder)
    rows = [[cell.strip() for cell in line.split("|")[2:6]] for line in done.stdout.splitlines()]
    assert rows[2] == ["1 of 1", "1 of 1", "0 of 2", "1 of 1"]
    assert rows[3] == ["0 of 1", "0 of 1", "2 of 2", "0 of 1"]
    assert "not True, False or None" in done.stdout
    assert done.returncode == 1


def test_a_fix_that_keeps_something_on_purpose_is_not_scored_as_healthy(folder):
    write_scenario(folder, "logs", KEEPS_TENSORS, intended_growth=1024)
    done = leakbench("score", "logs.py", "--detector=own.py:alarmist", "--json", cwd=folder)
    assert [answer["variant"] for answer in json.loads(done.stdout)] == ["leaky"]


def test_a_missing_peer_is_skipped_and_not_scored_as_zero():
    table = score_table([Detector("peer", "", missing="it is not installed")], [])
    assert "skipped" in table
    assert "0 of" not in table


def test_a_holder_is_named_only_by_its_whole_name():
    def names(blamed):
        return Score("d", "s", "leaky", True, "state", True, [blamed]).names_holder

    assert names("state[*] -> grad_fn")
    assert not names("model.state_dict()")
