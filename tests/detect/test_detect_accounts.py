"""`leakbench watch` accounts for a whole job: any command, any ending, or one that is running."""

import os
import re
import shutil
import signal
import subprocess
import sys
from importlib.metadata import distributions

import psutil
import pytest

from support import COMMAND, assert_replays, environ, leakbench, load_records, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

# The timer counts here, so that the job need not import torch.
LEAKS = """
import os, signal, time
kept = []
for _ in range(400):
    kept.append(bytearray(b"x") * 2**18)
    time.sleep(0.008)
"""
TRAINS = """
import torch
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def train():
    model(torch.ones(8)).backward()
    optimizer.step()
"""


def only_record(folder):
    (record,) = load_records(folder / ".leakbench" / "runs")
    assert_replays(record)
    return record


def holder_and_line(record):
    holder = record["variants"]["observed"]["holders"][0]
    return holder["path"], holder["kept_at"][0]["number"]


@pytest.mark.parametrize(
    ("end", "code", "ending"),
    [
        ("os._exit(0)", 1, "finished"),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, "signal"),
        ("os.execvp('sleep', ['sleep', '1'])", 1, "signal"),
    ],
)
def test_a_leak_is_reported_however_the_job_ends(tmp_path, end, code, ending):
    (tmp_path / "job.py").write_text(LEAKS + end)
    done = leakbench("watch", "--fail-on-leak", "job.py", cwd=tmp_path)
    record = only_record(tmp_path)
    assert (done.returncode, record["status"]) == (code, "unexpected_leak"), done.stderr
    assert holder_and_line(record) == ("kept[*]", 5)
    assert record["ending"] == ending
    assert "leakbench: leak after" in done.stderr


@pytest.mark.parametrize("variables", ["", "PYTHONPATH=."])
def test_a_shell_scripts_python_explains_itself(tmp_path, variables):
    installed = [file.name for each in distributions(name="leakbench") for file in each.files or ()]
    if variables and "leakbench.pth" not in installed:
        pytest.skip("needs leakbench to be installed")
    (tmp_path / "train.py").write_text(LEAKS)
    (tmp_path / "run me.sh").write_text(f'{variables} "{sys.executable}" train.py\nexit 3\n')
    done = leakbench("watch", "run me.sh", cwd=tmp_path)
    record = only_record(tmp_path)
    assert (done.returncode, record["scenario"], record["file"]) == (3, "train", "train.py")
    assert holder_and_line(record) == ("kept[*]", 5), done.stderr


def test_children_that_pile_up_are_not_clean_though_none_of_them_grows(tmp_path):
    (tmp_path / "job.py").write_text("""
import os, subprocess, sys, time
reads, writes = os.pipe()
for _ in range(30):
    helper = [sys.executable, "-S", "-c", "import os; os.read(0, 1)"]
    os.posix_spawn(helper[0], helper, {}, file_actions=[(os.POSIX_SPAWN_DUP2, reads, 0)])
    time.sleep(0.2)
""")
    done = leakbench("watch", "job.py", cwd=tmp_path)
    assert only_record(tmp_path)["status"] == "inconclusive", done.stderr
    assert "The job keeps starting processes" in done.stderr


def test_what_other_programs_gather_before_or_after_the_loop_does_not_decide(tmp_path):
    (tmp_path / "extract.py").write_text(LEAKS)
    (tmp_path / "train.py").write_text(f"{TRAINS}for _ in range(300):\n    train()")
    grows = "for i in $(seq 40); do kept=$kept$(printf %0500000d 0); sleep 0.03; done"
    python = f'"{sys.executable}"'
    script = f"{python} extract.py; {python} train.py; bash -c '{grows}'; true"
    done = leakbench("watch", "bash", "-c", script, cwd=tmp_path)
    assert only_record(tmp_path)["status"] == "clean", done.stderr
    assert re.search("bash, from outside +not counted", done.stderr), done.stderr
    assert re.search(r"extract.py +not counted .* kept\[\*\]", done.stderr), done.stderr


def test_a_running_jobs_record_does_not_call_a_first_epoch_a_leak(tmp_path):
    (tmp_path / "job.py").write_text(f"""{TRAINS}
import contextlib, json, pathlib, time
rows = []
def saved():
    with contextlib.suppress(StopIteration, FileNotFoundError):
        return json.loads(next(pathlib.Path("records").glob("*.json")).read_bytes())
def names_a_holder(record):
    return bool(record and record["variants"]["observed"]["holders"])
for step in range(3000):
    if step > 50 and names_a_holder(saved()):
        break
    train()
    rows.append(bytearray(2**19))
    time.sleep(0.02)
record = saved()
print(record["ending"], record["variants"]["observed"]["verdict"])
""")
    done = leakbench("watch", "-o", "records", "job.py", cwd=tmp_path)
    assert done.stdout == "running inconclusive\n", done.stderr
    assert load_records(tmp_path / "records")[0]["status"] == "unexpected_leak"  # once it has ended


def test_a_job_that_the_kernel_kills_for_memory_is_told_so(tmp_path):
    """A file stands in for the kernel's count of its kills."""
    counts = (
        "import os, sys; from leakbench._detect.outside import accounts; "
        "from leakbench._cli.app import main; "
        "accounts.oom_kills = lambda: int(os.path.exists('killed')); main(sys.argv[1:])"
    )
    (tmp_path / "job.py").write_text(f"{LEAKS}open('killed', 'w'), os.kill(os.getpid(), 9)")
    done = run_python("-c", counts, "watch", "job.py", cwd=tmp_path)
    record = only_record(tmp_path)
    assert (done.returncode, record["ending"]) == (-signal.SIGKILL, "out_of_memory")
    assert "killed by the kernel: out of memory, caused by steady growth" in done.stderr
    assert holder_and_line(record) == ("kept[*]", 5)


def with_small_shm(folder, *command):
    """Run a command with a /dev/shm of its own, so that no other test sees it fill."""
    mount = 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"'
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    return subprocess.run(
        [*unshare, *command], cwd=folder, env=environ(), capture_output=True, text=True
    )


WRITES_TO_SHM = """
import itertools, pathlib, time
names = itertools.count()
def step():
    pathlib.Path(f"/dev/shm/{next(names)}").write_bytes(bytes(40_000))
    time.sleep(0.004)
"""


def test_files_that_pile_up_in_dev_shm_are_not_clean(tmp_path):
    (tmp_path / "job.py").write_text(f"{WRITES_TO_SHM}for _ in range(600):\n    step()")
    done = with_small_shm(tmp_path, *COMMAND, "watch", "job.py")
    assert only_record(tmp_path)["status"] == "inconclusive"
    assert "files in /dev/shm +" in done.stderr and "/dev/shm will run out" in done.stderr
    checks = "import leakbench; print(leakbench.check(step, max_steps=300))"
    done = with_small_shm(tmp_path, sys.executable, "-c", WRITES_TO_SHM + checks)
    assert done.stdout.startswith("inconclusive after 300 steps: files in /dev/shm +"), done


SHARES = f"""{TRAINS}
kept = []
def step():
    train()
    kept.append(torch.ones(2**16).share_memory_())
"""


def test_the_size_of_dev_shm_is_a_limit(tmp_path):
    (tmp_path / "job.py").write_text(f"{SHARES}while True:\n    step()")
    done = with_small_shm(tmp_path, *COMMAND, "watch", "job.py")
    assert only_record(tmp_path)["ending"] == "out_of_memory"
    assert "out of memory, caused by steady growth" in done.stderr, done.stderr
    checks = "import leakbench; result = leakbench.check(step); print(len(kept), result)"
    done = with_small_shm(tmp_path, sys.executable, "-c", SHARES + checks)
    assert int(done.stdout.split()[0]) < 200 and "/dev/shm will run out" in done.stdout, done


GROWS_IN_A_CHILD = """
import os, sys, time
kept = []
if os.fork():
    os.wait()
    sys.exit()
print(os.getpid(), flush=True)
while not os.path.exists("stop"):
    kept.append(bytearray(b"x") * 2**16)
    time.sleep(0.01)
"""


def test_a_running_job_is_told_which_process_grows_and_runs_on(tmp_path):
    (tmp_path / "job.py").write_text(GROWS_IN_A_CHILD)
    with subprocess.Popen([sys.executable, "job.py"], cwd=tmp_path, stdout=subprocess.PIPE) as job:
        try:
            child = int(job.stdout.readline())
            done = leakbench("watch", "--pid", job.pid, "--seconds", "8", cwd=tmp_path)
            while psutil.Process(child).num_threads() > 1:
                assert job.poll() is None
        finally:
            (tmp_path / "stop").touch()
    assert (job.returncode, done.returncode) == (0, 0)
    report = done.stderr.rpartition("leakbench: ")[2]
    assert re.match(rf"inconclusive after .* \(pid {child}\): .* MiB a second", report), report
    assert "will run out in about" in report
    if sys.version_info >= (3, 14) and os.geteuid() == 0:  # others may not be allowed to attach
        assert holder_and_line(only_record(tmp_path)) == ("kept[*]", 9)
    elif sys.version_info < (3, 14):
        assert "Started again under `leakbench watch`" in report
