"""Scenarios that go wrong, and runs that are killed."""

import json
import os
import signal
import subprocess
import time

import psutil
import pytest

from support import COMMAND, environ, leakbench, run_records, write_scenario

FAULTS = {
    "raises": ("raise KeyError('[bold]no such layer')", "KeyError: '[bold]no such layer'"),
    "segfaults": ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
    "exits": ("import os; print('goodbye'); os._exit(3)", "exited with code 3"),
    "calls_sys_exit": ("raise SystemExit(0)", "SystemExit"),
    "runs_away": ("kept = [torch.ones(2**22) for _ in range(200)]", "memory cap"),
}
HEALTHY = "def healthy(run):\n    while True:\n        print('chatter')\n        yield"


def faulty(statement):
    return f"def healthy(run):\n    yield\n    {statement}\n    yield"


def test_a_fault_is_a_failed_record_with_its_cause_and_the_others_go_on(tmp_path):
    paths = [write_scenario(tmp_path, name, faulty(it[0])) for name, it in FAULTS.items()]
    paths.append(write_scenario(tmp_path, "no_generator", "def healthy(run):\n    return 1"))
    paths.append(write_scenario(tmp_path, "well", HEALTHY))
    flags = "--no-resident", "--memory-cap", "1GiB", "--steps", 50
    code, records = run_records(*paths, *flags, cwd=tmp_path)
    assert code == 3
    for name, (_, cause) in FAULTS.items():
        assert records[name]["status"] == "failed"
        assert cause in records[name]["reason"]
        assert records[name]["variants"]["healthy"]["peak_bytes"] is None
    assert "raises.py, line 5" in records["raises"]["reason"]
    assert "not a generator" in records["no_generator"]["reason"]
    assert records["well"]["status"] == "clean"


def test_a_hang_times_out(tmp_path):
    path = write_scenario(tmp_path, "hangs", faulty("import time; time.sleep(1000)"))
    code, records = run_records(path, "--timeout", 2, cwd=tmp_path)
    assert (code, records["hangs"]["status"]) == (3, "failed")
    assert "timed out" in records["hangs"]["reason"]


def test_a_rank_that_fails_is_named_while_the_others_wait_for_it(tmp_path):
    statement = "assert run.rank != 1, 'bad shard'; torch.distributed.barrier()"
    path = write_scenario(tmp_path, "ranks", faulty(statement), sizes={"small": {"ranks": 2}})
    assert (
        "rank 1: AssertionError: bad shard" in run_records(path, cwd=tmp_path)[1]["ranks"]["reason"]
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_leaves_no_worker_and_keeps_finished_records(tmp_path, number):
    statement = (
        "import subprocess, time; subprocess.Popen(['sleep', '1000'], start_new_session=True); "
        "open('started', 'w').close(); time.sleep(1000)"
    )
    paths = (
        write_scenario(tmp_path, "well", HEALTHY),
        write_scenario(tmp_path, "stuck", faulty(statement)),
    )
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    run = subprocess.Popen(
        [*COMMAND, "run", *paths, "--no-resident", "--jobs=1", "--steps=20", "-o", "out"],
        cwd=tmp_path,
        env=environ(TMPDIR=str(scratch)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: (tmp_path / "started").exists() and list(tmp_path.glob("out/*.json")))
        workers = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, number)
        output = run.communicate(timeout=300)[0]
    finally:
        run.kill()
    assert len(workers) == 3
    wait_until(lambda: not any(map(is_running, workers)))
    assert run.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in output
    assert not list(scratch.glob("leakbench-*"))
    (saved,) = (tmp_path / "out").iterdir()
    assert json.loads(saved.read_text())["status"] == "clean"


def test_a_backend_that_is_asked_for_and_missing_is_a_failure(tmp_path):
    code, records = run_records(
        "global_grad", "--backend=cuda", cwd=tmp_path, CUDA_VISIBLE_DEVICES=""
    )
    assert (code, records["global_grad"]["status"]) == (3, "failed")
    assert "CUDA is not available" in records["global_grad"]["reason"]


def test_an_interpreter_that_cannot_run_a_worker_is_a_failure(tmp_path):
    done = leakbench("run", "global_grad", "--python", "false", cwd=tmp_path)
    assert done.returncode == 3
    assert "interpreter exited with code 1" in done.stdout
