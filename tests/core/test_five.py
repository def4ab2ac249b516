"""The core scenarios. tests/test_catalogue.py holds the status of every scenario."""

import getpass
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from leakbench._records.record import FIGURES
from leakbench._runner.plan import Options
from leakbench._runner.run import make_plans, run_plans
from leakbench._scenario.catalogue import select_scenarios
from support import ROOT, environ, run_records

SINGLE_THREADED = ["hidden_state", "global_grad", "variable_accumulation"]


def run(names, **options):
    options = Options(resident=False, holders=False, **options)
    return list(run_plans(make_plans(select_scenarios(names), options), options))


@pytest.fixture(scope="module")
def five_runs():
    return run(SINGLE_THREADED, repeat=5, steps=40)


def assert_same_peaks(records, name):
    for variant in ("leaky", "fixed"):
        peaks = [it["variants"][variant]["peak_bytes"] for it in records if it["scenario"] == name]
        assert len(peaks) >= 5
        assert max(peaks) - min(peaks) <= max(0.02 * min(peaks), 64 * 1024)


@pytest.mark.parametrize("name", SINGLE_THREADED)
def test_the_tracked_peak_repeats(five_runs, name):
    assert_same_peaks(five_runs, name)


@pytest.mark.slow
def test_a_forked_worker_gives_the_peak_of_a_fresh_one(five_runs):
    assert_same_peaks(five_runs + run(["hidden_state"], steps=40, fork=False), "hidden_state")


def test_the_seed_decides_the_data(five_runs):
    results = {tuple(it["variants"]["leaky"]["results"]) for it in five_runs}
    assert len(results) == len(SINGLE_THREADED)
    (other,) = run(["global_grad"], steps=40, seed=1)
    assert tuple(other["variants"]["leaky"]["results"]) not in results


@pytest.mark.slow
def test_trimming_leaves_the_autoencoders_losses_unchanged(tmp_path):
    # Dropout draws from one generator, so losses repeat only with one thread.
    _, records = run_records("autoencoder_threads", "--set=threads=1", "--steps=3", cwd=tmp_path)
    leaky, fixed = (it["results"] for it in records["autoencoder_threads"]["variants"].values())
    assert leaky == fixed
    assert len(set(leaky)) == 3


def test_a_scenario_runs_as_a_script(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "scenarios" / "hidden_state.py", "--steps", "24", "--lines"],
        cwd=tmp_path,
        env=environ(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for text in (
        "reproduced",
        "leaky",
        "fixed",
        "█",
        "Detach what you carry",
        "state[*]",
        "model(chars",
    ):
        assert text in done.stdout
    (saved,) = tmp_path.glob(".leakbench/runs/*/*.json")
    assert (tmp_path / ".leakbench" / ".gitignore").read_text() == "*\n"
    record = json.loads(saved.read_text())
    assert record["environment"]["torch"].startswith("2.")
    for variant in record["variants"].values():
        for figure in FIGURES:
            assert figure in variant["skipped" if variant[figure] is None else "meters"]
        assert variant["resident_peak_bytes"] > 0
    for private in (f"{Path.home()}/", str(tmp_path), str(ROOT)):
        assert private not in saved.read_text()
    assert not {getpass.getuser(), socket.gethostname()} & set(
        map(str, record["environment"].values())
    )


@pytest.mark.slow
def test_tensorboard_gets_the_live_instances_of_each_variant(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    flags = "--steps=40", "--no-resident", "--tensorboard=board", "--count=LanguageModel"
    run_records("variable_accumulation", *flags, cwd=tmp_path)
    last = {}
    for name in ("leaky", "fixed"):
        folder = tmp_path / "board" / "variable_accumulation.cpu" / name
        log = events.EventAccumulator(str(folder)).Reload()
        assert len(log.Scalars("meters/heap")) == 40
        assert log.Scalars("instances/LanguageModel")[-1].value == 1
        last[name] = log.Scalars("instances/torch.Tensor")[-1].value
    assert last["leaky"] - last["fixed"] >= 8  # a loss for every fifth step
