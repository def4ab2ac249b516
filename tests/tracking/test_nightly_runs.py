"""Real nights, under this interpreter. test_asv_runs.py has one in a built environment."""

import json
import resource
import signal
import sys
import time

import psutil
import pytest

pytestmark = pytest.mark.slow
pytest.importorskip("asv")

QUICK = ("--python", sys.executable, "--jobs", 1, "--no-resident", "--machine", "box")
NIGHTLY = ("leakbench", "nightly", *QUICK)
ON_CPU = (*NIGHTLY, "tiny", "--backend", "cpu")


def stored(clone):
    patterns = (".leakbench/nightly/**/*.json", "results/asv/**/*.json", ".asv/html/index.json")
    return {path: path.read_bytes() for pattern in patterns for path in clone.root.glob(pattern)}


def nights(clone):
    return sorted(clone.root.glob(".leakbench/nightly/box/2*"))


@pytest.fixture(scope="module")
def tracked(shared_clone):
    """A clone with one night behind it."""
    done = shared_clone.run(*ON_CPU)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "No earlier night" in done.stdout
    return shared_clone


def test_an_unchanged_night_is_quiet_and_a_tenth_more_peak_is_not(tracked):
    done = tracked.run(*ON_CPU)
    assert done.returncode == 0, done.stdout
    assert "No change beyond noise in 1 record." in done.stdout
    assert len(list(tracked.root.glob(".leakbench/nightly/**/tiny.cpu.*.json"))) >= 2
    assert (tracked.root / ".asv/html/index.html").exists()
    assert tracked.git("status", "--porcelain") == ""

    tracked.edit("scenarios/tiny.py", "300_000", "330_000")
    tracked.commit()
    done = tracked.run(*ON_CPU)
    assert done.returncode == 1
    row = next(line for line in done.stdout.splitlines() if "| fixed | peak" in line)
    assert row.endswith("regression |")
    assert (nights(tracked)[-1] / "summary.md").read_text() == done.stdout
    assert row in tracked.run("leakbench", "compare", "HEAD~1", "HEAD").stdout
    (reported,) = json.loads(tracked.run("leakbench", "report", "--format", "json").stdout)
    assert reported["environment"]["commit"] == tracked.git("rev-parse", "HEAD")
    accepted = tracked.run("leakbench", "accept")
    assert (accepted.returncode, "Still open" in accepted.stdout) == (0, False), accepted.stderr


def test_a_full_disk_loses_nothing_and_the_rerun_sets_damaged_files_aside(tracked):
    def fill_disk():  # a limit on file size stands in: writes fail part of the way through
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    before = stored(tracked)
    # Python would cache cut-off bytecode under this limit.
    done = tracked.run(*ON_CPU, preexec_fn=fill_disk, variables={"PYTHONDONTWRITEBYTECODE": "1"})
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].endswith("File too large")
    assert "Traceback" not in done.stderr
    assert stored(tracked) == before
    unfinished = nights(tracked)[-1]

    record = next(nights(tracked)[0].glob("*/tiny.*.json"))
    (results,) = tracked.root.glob(f"results/asv/box/{tracked.git('rev-parse', 'HEAD')[:8]}-*")
    for path in (record, results):
        path.write_bytes(before[path][:-200])
    done = tracked.run(*ON_CPU)
    assert done.returncode == 0, done.stdout + done.stderr
    assert nights(tracked)[-1] == unfinished
    assert (unfinished / "summary.md").exists()
    for path in (record, results):
        assert path.with_name(f"{path.name}.corrupt").read_bytes() == before[path][:-200]
        assert f"{path.name}.corrupt" in done.stdout.replace("\\", "")
    assert json.loads(results.read_text())["results"]["scenarios.tiny.track_peak"][0][0] > 2**20


def test_a_killed_night_leaves_no_process_and_its_rerun_finishes_it(clone, tmp_path):
    reached, gate = tmp_path / "reached", tmp_path / "gate"
    clone.add_scenario(
        "waiting",
        f"""\
        import os, time
        open({str(reached)!r}, "w").close()
        while not os.path.exists({str(gate)!r}):
            time.sleep(0.1)
        """,
    )
    own_file = (clone.root / "scenarios/waiting.py").rename(tmp_path / "waiting-v1.2.py")
    own_file.write_text(own_file.read_text().replace('{"steps": 48}', '{"steps": 48, "n": 1}'))
    arguments = (*ON_CPU, own_file, "--set", "n=2")
    with clone.start(*arguments) as first:
        try:
            while not reached.exists():
                assert first.poll() is None, first.communicate()
                time.sleep(0.1)
            family = psutil.Process(first.pid).children(recursive=True)
            second = clone.run(*arguments)
        finally:
            first.send_signal(signal.SIGKILL)
    assert second.returncode == 1
    assert "another nightly is running" in second.stderr
    _, alive = psutil.wait_procs(family, timeout=30)
    assert [it for it in alive if it.status() != psutil.STATUS_ZOMBIE] == []
    (night,) = nights(clone)
    (kept,) = night.glob("*/*.json")

    gate.touch()
    done = clone.run(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 reproduced" in done.stdout
    assert nights(clone) == [night]
    assert list(night.glob("*/tiny.*.json")) == [kept]
    (own,) = night.glob("*/waiting*.json")
    assert json.loads(own.read_text())["settings"]["given"] == {"n": 2}
    assert clone.asv_results(clone.git("rev-parse", "HEAD"))["scenarios.tiny.track_peak"][0] > 2**20


def test_a_benchmark_that_fails_on_a_sound_record_is_an_alarm(clone):
    broken = "    def _status(self, current: _Pass, backend: str) -> float:\n"
    clone.edit("tools/leakbench/_tracking/benchmarks.py", broken, f"{broken}        1 / 0\n")
    done = clone.run(*ON_CPU)
    assert done.returncode == 1
    assert "track_status failed" in done.stdout.replace("\\", "")


def test_a_required_backend_that_is_absent_fails_each_of_its_scenarios(clone):
    clone.add_scenario("second")
    done = clone.run(*NIGHTLY, "--all", "--backend", "cuda")
    assert done.returncode == 1
    assert "on cuda: failed: CUDA is not available" in done.stdout
    records = [json.loads(path.read_text()) for path in nights(clone)[0].glob("*/*.json")]
    assert sorted((it["scenario"], it["status"]) for it in records) == [
        ("second", "failed"),
        ("tiny", "failed"),
    ]
