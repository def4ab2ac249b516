"""Under `leakbench watch`, each Python child watches itself, and the job has one answer."""

import os
import re
import sys
import tempfile

import pytest

from support import assert_replays, leakbench, load_records

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

# The timer counts here, so that no child has to import torch.
WORK = """
import multiprocessing, os, subprocess, sys, time
kept = []
def work(size=2**16):
    for _ in range(300):
        kept.extend([bytearray(size)] if size else [])
        time.sleep(0.012)
"""


def watch(folder, source, *options):
    (folder / "job.py").write_text(source)
    with tempfile.TemporaryDirectory() as temporary:  # tmp_path is too long for a socket's path
        done = leakbench("watch", *options, "job.py", cwd=folder, TMPDIR=temporary)
        assert not [name for name in os.listdir(temporary) if "leakbench" in name]  # noqa: PTH208
    (record,) = load_records(folder / ".leakbench" / "runs")
    assert_replays(record)
    return done, record


@pytest.mark.parametrize(
    "start",
    [
        *(
            f"multiprocessing.get_context({method!r}).Process(target=work).start()"
            for method in ("fork", "spawn", "forkserver")
        ),
        "os.wait() if os.fork() else (work(), os._exit(0))",
        "work() if sys.argv[1:] else subprocess.run([sys.executable, __file__, 'again'])",
    ],
    ids=["fork", "spawn", "forkserver", "os.fork", "rerun"],
)
def test_a_child_names_its_own_holder_and_line_and_fails_the_job(tmp_path, start):
    done, record = watch(
        tmp_path, f"{WORK}if __name__ == '__main__':\n    {start}", "--fail-on-leak"
    )
    assert (done.returncode, record["status"]) == (1, "unexpected_leak"), done.stderr
    (holder,) = record["variants"]["observed"]["holders"]
    assert (holder["path"][-7:], holder["kept_at"][0]["number"]) == ("kept[*]", 6)
    assert done.stderr.count("\nprocess ") == 1


def test_healthy_children_are_quiet_and_keep_their_exit_codes(tmp_path):
    source = f"""{WORK}
children = [multiprocessing.get_context("fork").Process(target=work, args=[0]) for _ in range(8)]
[child.start() for child in children]
if (pid := os.fork()) == 0:
    os._exit(7)
assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
children[0].terminate()
[child.join() for child in children]
assert [child.exitcode for child in children] == [-15, *[0] * 7]
"""
    done, record = watch(tmp_path, source)
    assert (done.returncode, record["status"]) == (0, "clean"), done.stderr
    assert done.stderr.count("leakbench") == 2  # the headline, and the record's folder


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run([sys.executable, '-I', '-c', WORK + 'work(2**18)'])",
        "os.spawnl(os.P_WAIT, sys.executable, sys.executable, '-Sc', WORK + 'work(2**18)')",
        "os.wait() if os.fork() else (setrlimit(RLIMIT_FSIZE, (0, 0)), work(2**18))",
    ],
    ids=["cannot load us", "execs such a Python", "cannot write"],
)
def test_a_child_that_does_not_explain_itself_forbids_clean_if_it_grows(tmp_path, start):
    done, record = watch(tmp_path, f"{WORK}from resource import *\nWORK = {WORK!r}\n{start}")
    assert (done.returncode, record["status"]) == (0, "inconclusive"), done.stderr
    assert record["variants"]["observed"]["meters"]["growth_bytes_per_step"] == "own_pages"
    assert "from outside" in done.stderr and "Traceback" not in done.stderr


def test_a_fork_that_keeps_copying_its_parents_objects_is_not_clean(tmp_path):
    source = """
import os, time
rows = [[str(number)] for number in range(1_500_000)]
if os.fork():
    os.wait()
else:
    for start in range(0, len(rows), 3000):
        sum(len(row[0]) for row in rows[start : start + 3000])
        time.sleep(0.02)
    os._exit(0)
"""
    done, record = watch(tmp_path, source)
    assert record["status"] == "inconclusive", done.stderr
    assert re.search("from outside +inconclusive", done.stderr), done.stderr


@pytest.mark.parametrize("persistent", [False, True])
def test_a_loaders_workers_share_a_row_and_one_warning(tmp_path, persistent):
    source = f"""
import multiprocessing, torch
class Frames(torch.utils.data.Dataset):
    seen = []
    def __len__(self):
        return 120
    def __getitem__(self, index):
        self.seen.append(torch.ones(2**20 + 2**18))
        return index
loader = torch.utils.data.DataLoader(
    Frames(), num_workers=4, persistent_workers={persistent}, multiprocessing_context="fork"
)
list(loader)
"""
    done, record = watch(tmp_path, source)
    (holder,) = record["variants"]["observed"]["holders"]
    assert (record["status"], holder["path"]) == ("unexpected_leak", "Frames.seen[*]"), done.stderr
    assert "a DataLoader worker and 3 more  leak" in done.stderr
    assert done.stderr.count("leakbench (") == 1


def test_a_child_that_is_stuck_in_native_code_still_dies_of_terminate(tmp_path):
    source = """
import multiprocessing, time
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(sum, [range(10**14)])
    time.sleep(0.5)
"""
    done, _ = watch(tmp_path, source)
    assert done.returncode == 0


POOL = f"""{WORK}
def load(size, leak=0):
    rows = []
    for _ in range(300):
        rows.append(bytearray(size))
        kept.extend([bytearray(leak)] if leak else [])
        time.sleep(0.012)
with multiprocessing.get_context("fork").Pool(1) as pool:
"""


@pytest.mark.parametrize(
    ("task", "status"),
    [
        ("pool.apply(work)", "unexpected_leak"),
        ("pool.apply(load, [2**16])", "inconclusive"),  # its rows were never seen to be emptied
    ],
)
def test_a_pools_worker_leaks_only_what_outlasts_its_task(tmp_path, task, status):
    done, record = watch(tmp_path, f"{POOL}    {task}")
    assert record["status"] == status, done.stderr


def test_the_limits_of_a_clean_job_hold_for_its_workers_too(tmp_path):
    done, record = watch(tmp_path, f"{POOL}    pool.map(load, [2**15] * 3)")
    assert record["status"] == "clean", done.stderr
    shown = re.search(r"limits  a leak above (.*) would have shown", done.stderr)[1]
    assert re.search(f"ForkPoolWorker-1 .* no leak above {re.escape(shown)}", done.stderr)


def test_the_end_of_a_task_does_not_empty_a_global(tmp_path):
    done, record = watch(tmp_path, f"{POOL}    pool.apply(load, [2**16, 1500])")
    assert record["status"] != "clean"
    assert "rows[*]" in done.stderr and "was given back" not in done.stderr
