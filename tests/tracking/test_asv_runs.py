"""asv itself, in an environment that it builds."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

pytestmark = pytest.mark.slow
pytest.importorskip("asv")

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
CPU = ("-E", f"virtualenv-py{PYTHON}-numpy-psutil-torch2.13.0")
MIB = 2**20
FIRST_RELEASE = "e6a9c7e"


@pytest.fixture(scope="module")
def built(shared_clone):
    """A clone after its first `asv run`."""
    clone = shared_clone
    assert clone.asv("machine", "--yes").returncode == 0
    clone.first = clone.git("rev-parse", "HEAD")
    clone.add_scenario("uncommitted")
    done = clone.asv("run", "--show-stderr", *CPU, PIP_COMPILE="0")  # a shorter build
    (clone.root / "scenarios" / "uncommitted.py").unlink()
    assert done.returncode == 0, done.stdout
    return clone


def test_every_figure_is_tracked_and_other_backends_are_not_available(built):
    results = built.asv_results(built.first)
    peak, growth, kept = (
        results[f"scenarios.tiny.track_{it}"] for it in ("peak", "growth", "kept")
    )
    assert peak[0] > peak[1] > MIB
    assert growth[0] == pytest.approx(4096 * 4, rel=0.1)
    assert growth[1] == pytest.approx(50, rel=0.2)  # the floor
    assert kept[0] - kept[1] == pytest.approx(47 * growth[0], rel=0.1)
    assert all(math.isnan(value) for figure in (peak, growth, kept) for value in figure[2:])
    assert results["scenarios.tiny.track_status"][0] == 1
    assert all(map(math.isnan, results["scenarios.uncommitted.track_peak"]))
    assert built.git("status", "--porcelain") == ""


def test_report_and_history_read_the_records_that_asv_was_given(built):
    done = built.run("leakbench", "report", "--format", "json")
    assert done.returncode == 0, done.stderr
    records = {record["backend"]: record for record in json.loads(done.stdout)}
    assert [(it["backend"], it["status"]) for it in json.loads(done.stdout)] == [
        ("cpu", "reproduced"),
        ("cuda", "skipped"),
    ]
    leaky = records["cpu"]["variants"]["leaky"]
    assert leaky["peak_bytes"] == built.asv_results(built.first)["scenarios.tiny.track_peak"][0]
    assert leaky["holders"][0]["path"].startswith("kept")
    assert records["cpu"]["environment"]["commit"] == built.first
    assert built.first[:8] in built.run("leakbench", "history", "tiny").stdout


def test_continuous_passes_a_commit_that_changes_nothing_and_flags_a_broken_fix(built):
    built.commit()
    done = built.asv("continuous", *CPU, "--bench", "cpu", "HEAD~1", "HEAD")
    assert done.returncode == 0, done.stdout
    assert "NOT SIGNIFICANTLY CHANGED" in done.stdout

    built.edit("scenarios/tiny.py", "kept[:] = ", "kept += ")
    broken = built.commit()
    done = built.asv("continuous", *CPU, "--bench", "cpu", "--show-stderr", "HEAD~1", "HEAD")
    good = built.git("rev-parse", "HEAD~1")
    built.git("revert", "--no-edit", "HEAD")
    assert done.returncode != 0
    assert "tiny on cpu: unexpected_leak" in done.stdout
    (reported,) = json.loads(built.run("leakbench", "report", "--format", "json").stdout)
    assert (reported["status"], reported["environment"]["commit"]) == ("unexpected_leak", broken)
    assert built.run("leakbench", "compare", good, broken, "--fail-on-regression").returncode == 1
    results = built.asv_results(broken)
    assert results["scenarios.tiny.track_status"][0] is None
    assert results["scenarios.tiny.track_growth"][1] > 16_000
    # The parent was measured with its own scenario, not the work tree's.
    assert built.asv_results(good)["scenarios.tiny.track_growth"][1] < 100


def test_publish_draws_the_graphs(built):
    done = built.asv("publish")
    assert done.returncode == 0, done.stdout
    graph = next((built.root / ".asv/html/graphs").glob("*/**/torch-*/**/*.tiny.track_peak.json"))
    assert json.loads(graph.read_text())[0][1][1] > MIB


def test_a_broken_build_costs_a_night_only_its_own_environment(built):
    config = json.loads((built.root / "asv.conf.json").read_text())
    config["matrix"]["req"] = {"torch": ["2.13.0"], "numpy": [], "psutil": [], "torch_xla": ["0.0"]}
    config["exclude"] = []
    sound = {"torch": "2.13.0", "numpy": "", "psutil": ""}
    config["include"] = [{"python": PYTHON, "req": sound}]  # which puts it after the broken one
    (built.root / "asv.conf.json").write_text(json.dumps(config))
    nowhere = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "PIP_CONFIG_FILE": os.devnull}
    done = built.run(
        "leakbench", "nightly", "tiny", "--jobs", 1, "--no-resident", variables=nowhere
    )
    built.git("checkout", "asv.conf.json")
    assert done.returncode == 1, done.stderr
    assert (
        "tiny on xla: failed: asv could not install: ERROR: No matching distribution" in done.stdout
    )
    files = built.root.glob(".leakbench/nightly/**/tiny.*.json")
    records = {it["backend"]: it for it in (json.loads(file.read_text()) for file in files)}
    statuses = {backend: record["status"] for backend, record in records.items()}
    assert statuses == {"cpu": "reproduced", "cuda": "skipped", "xla": "failed"}
    assert records["cpu"]["environment"]["torch"].startswith("2.13.0")
    assert records["cpu"]["environment"]["commit"] == built.git("rev-parse", "HEAD")
    assert records["cpu"]["variants"]["leaky"]["holders"][0]["path"].startswith("kept")
    (stored,) = built.root.glob(f"results/asv/*/{built.git('rev-parse', 'HEAD')[:8]}-*.json")
    assert stored.stem.endswith(CPU[1])
    peak = json.loads(stored.read_text())["results"]["scenarios.tiny.track_peak"][0]
    assert peak[0] == records["cpu"]["variants"]["leaky"]["peak_bytes"]


def run_in_existing(clone, python, tools, folder, *arguments):
    """What asv stores when this interpreter has the leakbench that is in `tools`."""
    import asv_runner

    (folder / "asv_runner").symlink_to(Path(asv_runner.__file__).parent)
    commit = clone.git("rev-parse", "HEAD")
    assert clone.asv("machine", "--yes").returncode == 0
    done = clone.asv(
        *("run", "--show-stderr", "--set-commit-hash", commit, "-E", f"existing:{python}"),
        *arguments,
        PYTHONPATH=os.pathsep.join(map(str, (tools, folder))),
    )
    assert done.returncode == 0, done.stdout
    return clone.asv_results(commit)


def test_one_call_measures_what_was_selected_and_nothing_else(clone, tmp_path):
    calls = tmp_path / "calls"
    note = f"""\
    import psutil
    with open({str(calls)!r}, "a") as file:
        print(psutil.Process().parent().ppid(), file=file)  # the caller of the supervisor
    """
    for name in ("chosen_one", "chosen_two", "other"):
        clone.add_scenario(name, note)
    run_in_existing(clone, sys.executable, clone.root / "tools", tmp_path, "-b", "chosen.*'cpu'")
    files = clone.root.glob(".leakbench/runs/**/*.json")
    assert sorted(it.name.split(".")[:2] for it in files) == [
        ["chosen_one", "cpu"],
        ["chosen_two", "cpu"],
    ]
    assert len(set(calls.read_text().split())) == 1


def test_python_same_measures_once_though_the_matrix_has_two_entries(clone):
    assert clone.asv("machine", "--yes").returncode == 0
    tools = str(clone.root / "tools")
    done = clone.asv("run", "--python=same", "-b", "tiny.track_peak.*'cpu'", ASV_PYTHONPATH=tools)
    assert done.returncode == 0, done.stdout
    assert "1 environments" in done.stdout
    assert len(list(clone.root.glob(".leakbench/runs/**/tiny.cpu.*.json"))) == 1


def test_todays_benchmarks_measure_the_first_release(clone, tmp_path):
    command = ["git", "archive", FIRST_RELEASE, "tools"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this clone lacks that commit")
    subprocess.run(["tar", "-x"], cwd=tmp_path, input=archive.stdout, check=True)
    (tmp_path / "scenarios").mkdir()
    (tmp_path / "scenarios/tiny.py").write_bytes((clone.root / "scenarios/tiny.py").read_bytes())
    clone.edit("scenarios/tiny.py", ":4096", ":8192")  # so the figure tells whose code ran
    results = run_in_existing(clone, sys.executable, tmp_path / "tools", tmp_path)
    assert results["scenarios.tiny.track_growth"][0] == pytest.approx(4096 * 4, rel=0.1)


@pytest.mark.xla
def test_the_xla_environment_tracks_xla_alone(clone, tmp_path):
    python = ROOT / ".venv-xla" / "bin" / "python"
    python = python if python.exists() else sys.executable
    results = run_in_existing(clone, python, clone.root / "tools", tmp_path)
    assert results["scenarios.tiny.track_status"][2] == 1
    for figure in ("peak", "growth", "kept"):
        values = results[f"scenarios.tiny.track_{figure}"]
        assert [math.isnan(value) for value in values] == [True] * 4 + [False] * 2
