import json
import re
import signal
import socket
import subprocess
import sys
import textwrap

import pytest

from support import COMMAND, assert_replays, environ, leakbench, load_records, run_python

TRAINING = """
import sys
import torch
from torch import nn
torch.set_num_threads(1)
model = nn.Linear(32, 32)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def train(batch):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
"""


def watch(folder, source, *options, arguments=()):
    (folder / "my job.py").write_text(textwrap.dedent(source), encoding="utf-8")
    done = leakbench("watch", *options, "my job.py", *arguments, cwd=folder)
    (record,) = load_records(folder / ".leakbench" / "runs")
    assert_replays(record)
    return done, record


def holder(record):
    return record["variants"]["observed"]["holders"][0]["path"]


def test_a_script_keeps_its_arguments_output_and_exit_code(tmp_path):
    source = """
    import json, sys
    print(json.dumps([__name__, sys.argv, sys.path[0], "typer" in sys.modules]))
    sys.exit(7)
    """
    arguments = ["--help", "-m", "--", "--token=hunter2", "é ü"]
    done, record = watch(tmp_path, source, arguments=arguments)
    assert done.returncode == 7
    assert json.loads(done.stdout) == ["__main__", ["my job.py", *arguments], str(tmp_path), False]
    assert (record["origin"], record["status"]) == ("watch", "inconclusive")
    assert "hunter2" not in json.dumps(record)
    assert str(tmp_path) not in json.dumps(record)


def test_a_module_that_raises_shows_only_its_own_frames(tmp_path):
    (tmp_path / "job.py").write_text("raise KeyError('lost')\n")
    done = leakbench("watch", "-m", "job", cwd=tmp_path)
    assert done.returncode == 1
    assert "KeyError: 'lost'" in done.stderr
    assert "_detect" not in done.stderr


def test_a_leak_in_validation_is_found_and_an_argument_stays_out_of_the_record(tmp_path):
    source = f"""{TRAINING}
losses = {{sys.argv[1]: []}}
for epoch in range(2):
    for _ in range(20):
        train(torch.ones(8, 32))
    for _ in range(500):
        losses[sys.argv[1]].append(model(torch.ones(64, 32)).square().mean())
"""
    done, record = watch(tmp_path, source, "--lines", "train", arguments=["hunter2"])
    assert (done.returncode, record["status"]) == (0, "unexpected_leak")
    assert holder(record) == "losses[<argument>][*] -> grad_fn"
    assert "as in validation" in done.stderr
    assert "optimizer.step()" in [
        it["source"].strip() for it in record["variants"]["observed"]["lines"]
    ]
    assert "hunter2" not in json.dumps(record)


def test_without_torch_a_timer_takes_the_steps(tmp_path):
    source = """
    import time
    started = time.monotonic()
    while time.monotonic() - started < 4:
        time.sleep(0.005)
    """
    done, record = watch(tmp_path, source)
    assert " seconds: heap in use" in done.stderr and "tick" not in done.stderr
    assert record["settings"]["values"] == {"step": "0.02 seconds"}
    assert record["environment"]["torch"] is None


def test_steps_are_counted_through_new_optimizers_and_a_leak_can_fail_the_command(tmp_path):
    source = f"""{TRAINING}
results = []
for trial in range(10):
    model = nn.Linear(32, 1024)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(80):
        train(torch.ones(2, 32))
    results.append(optimizer)
"""
    done, record = watch(tmp_path, source, "--fail-on-leak")
    assert (done.returncode, record["variants"]["observed"]["steps"]) == (1, 800), done.stderr
    assert holder(record).startswith("results")


def test_what_piles_up_in_validation_is_named_and_can_fail_the_command(tmp_path):
    source = f"""{TRAINING}
def validate():
    total = 0
    for _ in range(60):
        total += model(torch.ones(4096, 32)).square().mean()
for _ in range(3):
    for _ in range(100):
        train(torch.ones(2, 32))
    validate()
"""
    done, record = watch(tmp_path, source, "--max-growth", "20MiB")
    assert (done.returncode, record["status"]) == (1, "clean"), done.stderr
    (pile,) = record["variants"]["observed"]["harmless"]
    assert (pile["path"], pile["kept_at"][0]["text"][:8]) == ("total -> grad_fn", "total +=")
    assert re.search(r"piled up [56]\d\.\d MiB", done.stderr), done.stderr
    assert "and --max-growth is 20.0 MiB" in done.stderr


def test_requests_are_counted_on_any_threads_though_each_builds_a_model(tmp_path):
    source = """
    import threading, torch
    answers = []
    def serve():
        for _ in range(200):
            net = torch.nn.Sequential(torch.nn.Linear(8, 2048)).requires_grad_(False)
            answers.append(torch.nn.Softmax(0)(net(torch.ones(8))))
    threads = [threading.Thread(target=serve) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    """
    done, record = watch(tmp_path, source)
    assert (record["status"], holder(record)) == ("unexpected_leak", "answers[*]"), done.stderr
    assert 780 <= record["variants"]["observed"]["steps"] <= 810


def test_an_ignored_holder_does_not_fail_the_command(tmp_path):
    source = f"""{TRAINING}
history = []
for _ in range(800):
    train(torch.ones(2, 32))
    history.append(torch.ones(1024))
"""
    options = ["--fail-on-leak", "--ignore", "history", sys.executable, "-u"]
    done, record = watch(tmp_path, source, *options)
    assert (done.returncode, record["status"]) == (0, "clean"), done.stderr


def test_a_compiled_model_is_counted_and_loading_data_is_no_leak(tmp_path):
    source = """
    import time, torch
    data = []
    for _ in range(60):
        data.append(bytearray(2**21))
        time.sleep(0.02)
    model = torch.compile(torch.nn.Linear(8, 8), backend="eager")
    loss = torch.compile(torch.compile(lambda out: out.sum(), backend="eager"), backend="eager")
    for _ in range(301):
        loss(model(torch.ones(8)))
    """
    done, record = watch(tmp_path, source)
    assert (record["status"], record["variants"]["observed"]["steps"]) == ("clean", 300)
    assert done.stderr.count("leakbench:") == 1


def test_growth_after_the_last_step_is_not_clean(tmp_path):
    source = f"""{TRAINING}
import time
for _ in range(300):
    train(torch.ones(2, 32))
kept = []
for _ in range(500):
    kept.append(torch.ones(2**14))
    time.sleep(0.01)
"""
    done, record = watch(tmp_path, source)
    assert record["status"] != "clean", done.stderr
    assert holder(record) == "kept[*]"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a working RLIMIT_AS")
@pytest.mark.parametrize("by_command", [True, False])
def test_a_job_that_runs_out_of_memory_is_told_what_holds_it(tmp_path, by_command):
    (tmp_path / "job.py").write_text(f"""{TRAINING}
import resource, psutil, leakbench
def main():
    features = []
    for step in {"range(99)" if by_command else "leakbench.watch(range(99))"}:
        train(torch.ones(2, 32))
        if step == 0:
            limit = psutil.Process().memory_info().vms + 200 * 2**20
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        features.append(torch.ones(10 * 2**20))
main()
""")
    command = [*COMMAND, "watch"] if by_command else [sys.executable]
    done = subprocess.run(
        [*command, "job.py"], cwd=tmp_path, env=environ(), capture_output=True, text=True
    )
    (record,) = load_records(tmp_path / ".leakbench" / "runs")
    assert (done.returncode, record["status"]) == (1, "unexpected_leak"), done.stderr
    assert "holds   features[*]" in done.stderr.split("DefaultCPUAllocator")[-1]


GROWS = """
import ctypes, os, signal, threading, time
import leakbench
kept = []
for _ in leakbench.watch(range(30), output="records"):
    kept.append(bytearray(b"x") * 2**23)
    if len(kept) == 25:
        {end}
"""


@pytest.mark.parametrize(
    ("end", "code", "ending"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, "running"),
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM, "signal"),
        # A native call that hangs, as a collective does: a mutex that is locked twice.
        (
            "lock, mutex = ctypes.CDLL(None).pthread_mutex_lock, bytes(64); lock(mutex); "
            "threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGTERM)).start(); lock(mutex)",
            -signal.SIGTERM,
            "signal",
        ),
    ],
)
def test_a_job_that_is_killed_leaves_its_holder_on_record(tmp_path, end, code, ending):
    (tmp_path / "job.py").write_text(GROWS.format(end=end))
    done = subprocess.run(
        [sys.executable, "job.py"], cwd=tmp_path, env=environ(), capture_output=True, timeout=300
    )
    (record,) = load_records(tmp_path / "records")
    assert (done.returncode, holder(record)) == (code, "kept[*]")
    assert record["ending"] == ending
    assert b"provisional" in done.stderr and b"line    job.py:6" in done.stderr


def test_a_job_keeps_its_signals_and_its_own_modules(tmp_path):
    for name in ("secrets", "psutil", "json"):
        (tmp_path / f"{name}.py").write_text("OWN = True")
    source = """
    import os, signal, time
    import json, psutil, secrets
    assert json.OWN and psutil.OWN and secrets.OWN
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(0.2)
    signal.sigwait({signal.SIGTERM})
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})

    if (child := os.fork()) == 0:
        time.sleep(300)
    os.kill(child, signal.SIGTERM)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM

    def own(number, frame):
        print("saved")
    assert signal.signal(signal.SIGTERM, own) is signal.SIG_DFL
    assert signal.getsignal(signal.SIGTERM) is own
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(2.5)
    """
    done, record = watch(tmp_path, source)
    assert (done.returncode, done.stdout) == (0, "saved\n"), done.stderr
    assert record["ending"] == "finished"


def test_a_job_without_steps_is_searched_on_its_own_thread_and_loses_nothing(tmp_path):
    source = """
    import gc, threading, time
    class Shard:
        def __del__(self):
            closed_on.add(threading.get_ident())
    def write(number):
        out, shard = open("shard", "w"), Shard()
        out.write(str(number))
        sum(range(200_000))
    kept, closed_on = [], set()
    gc.disable()
    started = time.process_time()
    while time.process_time() - started < 4:
        write(len(kept))
        assert open("shard").read() == str(len(kept))
        kept.append(bytearray(2**15))
    assert closed_on == {threading.get_ident()} and not gc.isenabled()
    """
    done, record = watch(tmp_path, source)
    assert (done.returncode, holder(record)) == (0, "kept[*]"), done.stderr


def test_nothing_is_searched_or_counted_while_torch_traces(tmp_path):
    source = """
    import torch
    cell, critic = torch.nn.Linear(256, 256).requires_grad_(False), torch.nn.Linear(256, 1)
    def unroll(state):
        return torch.stack([state := cell(state) for _ in range(200)])
    if hasattr(torch.jit, "trace"):
        torch.jit.trace(unroll, torch.ones(4, 256), check_trace=False)
    """
    done, record = watch(tmp_path, source)
    assert (done.returncode, "TracerWarning" in done.stderr) == (0, False), done.stderr
    assert record["settings"]["values"]["step"] != "forward call"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_report_that_cannot_be_printed_leaves_the_exit_code(tmp_path):
    done, _ = watch(tmp_path, "import os; os.dup2(os.open('/dev/full', os.O_WRONLY), 2)")
    assert done.returncode == 0


def test_files_that_take_the_numbers_of_closed_descriptors_are_left_alone(tmp_path):
    source = """
    import os, signal, time
    os.closerange(3, 256)
    files = [open(f"{number}.txt", "w") for number in range(6)]
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(300)
    """
    done, _ = watch(tmp_path, source)
    assert done.returncode == -signal.SIGTERM
    assert [file.read_text() for file in tmp_path.glob("*.txt")] == [""] * 6


def test_an_error_from_a_signal_handler_reaches_the_job(tmp_path):
    """The signal comes while leakbench is writing its warning."""
    (tmp_path / "job.py").write_text("""
import signal, sys, leakbench
class Interrupting:
    def write(self, text):
        signal.raise_signal(signal.SIGUSR1)
    def flush(self):
        pass
def preempt(number, frame):
    sys.stderr = sys.__stderr__
    raise TimeoutError
signal.signal(signal.SIGINT, signal.SIG_IGN)  # as in a job that a shell starts with &
signal.signal(signal.SIGUSR1, preempt)
sys.stderr, kept = Interrupting(), []
try:
    for _ in leakbench.watch(range(60)):
        kept.append(bytearray(2**23))
except TimeoutError:
    print("preempted")
""")
    done = run_python("job.py", cwd=tmp_path)
    assert done.stdout == "preempted\n", done.stderr
    assert "stopped watching" not in done.stderr


@pytest.mark.slow
def test_each_rank_keeps_a_record_and_one_table_shows_them(tmp_path):
    (tmp_path / "ddp.py").write_text(f"""{TRAINING}
torch.distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(model)
hoard = []
for _ in range(800):
    train(torch.ones(8, 32))
    if torch.distributed.get_rank() == 1:
        hoard.append(torch.ones(4096))
torch.distributed.destroy_process_group()
""")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [*COMMAND, "watch", *torchrun, "ddp.py"],
        cwd=tmp_path,
        env=environ(GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo"),
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / ".leakbench" / "runs").iterdir()
    records = {it["scenario"]: it for it in load_records(folder)}
    assert records["ddp_rank0"]["status"] == "clean"
    assert holder(records["ddp_rank1"]) == "hoard[*]"
    assert len(records) == 2  # the launcher has none
    assert re.findall(r"^rank (\d) +(\w+)", done.stderr, re.M) == [("0", "clean"), ("1", "leak")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "missing.py is not a file"),
        (["-m", "no_such_module"], "no module named"),
        (["no-such-command"], "no-such-command: command not found"),
        ([], "give a command to run"),
        (["--pid", "1", "job.py"], "or else --pid"),
        (["--pid", "99999999"], "no process with the id 99999999"),
        (["--seconds", "5", "job.py"], "goes with --pid"),
        (["--allow", "lots", "job.py"], "not a size"),
        (["--max-growth", "lots", "job.py"], "--max-growth: 'lots' is not a size"),
        (["--count", "Tensor", "job.py"], "TensorBoard"),
        (["-o", "job.py", "job.py"], "not a folder"),
    ],
)
def test_a_wrong_call_is_one_line_and_runs_nothing(tmp_path, arguments, message):
    (tmp_path / "job.py").write_text("print('ran')\n")
    done = leakbench("watch", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_nothing_calls_into_torch_while_it_is_being_imported(tmp_path):
    # A stand-in beside the script counts as the user's code, so the timer runs during its import.
    (tmp_path / "torch.py").write_text("""
import json, os, pathlib, time
calls = []
compile = UntypedStorage = lambda *_, **__: calls.append(1)
def __getattr__(name):
    calls.append(name)
(file,) = pathlib.Path(json.loads(os.environ["LEAKBENCH_WATCH"])["folder"]).glob("*.json")
first, grown = file.read_bytes(), b"x" * 2**24
while file.read_bytes() == first:
    time.sleep(0.05)
assert not calls, calls
del UntypedStorage, compile, __getattr__
""")
    (tmp_path / "job.py").write_text("import torch\n")
    done = leakbench("watch", "job.py", cwd=tmp_path, timeout=120)
    assert done.returncode == 0, done.stderr


def test_a_small_leak_is_not_clean_beside_a_far_larger_list_that_is_emptied(tmp_path):
    source = f"""{TRAINING}
rows, kept = [], []
for _ in range(300):
    train(torch.ones(32))
    rows.append(bytearray(2**18))
    kept.append(bytearray(1500))
rows.clear()
"""
    done, record = watch(tmp_path, source)
    assert (record["status"], holder(record)) == ("inconclusive", "kept[*]"), done.stderr


EMPTIED = f"""{TRAINING}
import ctypes, gc
def main(native=0, local=0, afterwards=0, varies=0, once=0, clear_at=0, set_up=0):
    global made_later, rows, kept
    rows, kept, data = [], [], bytearray(set_up)
    gc.collect()  # or the imports' garbage may be freed during the loop
    for step in range(1, 301):
        train(torch.ones(32))
        rows.append(torch.ones(2**16 + (varies and step * 79193 % varies)))
        kept += [bytearray(local)] if local else []
        native and ctypes.pythonapi.PyMem_RawMalloc(native)
        if once and step == 151:
            best = dict(weight=torch.ones(once), bias=torch.ones(8))
        if step == clear_at:
            rows.clear()
    rows.clear()
    del data
    made_later = bytearray(afterwards)
"""


@pytest.mark.parametrize(
    "leak", ["native=4000, varies=2**17", "local=2000", "native=4000, clear_at=285"]
)
def test_a_small_leak_is_not_clean_beside_a_list_that_is_emptied(tmp_path, leak):
    done, record = watch(tmp_path, f"{EMPTIED}main({leak})")
    assert record["status"] == "inconclusive", done.stderr
    sizes = re.findall(r"rows\[\*\]: \+1 tensor, \+([\d.]+) KiB", done.stderr)
    assert float(sizes[0]) >= 256, done.stderr


def test_a_leak_that_other_freed_memory_offsets_is_not_ruled_out(tmp_path):
    done, record = watch(tmp_path, f"{EMPTIED}main(native=4000, set_up=2**22)")
    limit = re.search(r"a leak above ([\d.]+) KiB a step would have shown", done.stderr)
    assert record["status"] != "clean" or (limit and float(limit[1]) * 1024 > 4000), done.stderr


def test_what_a_job_takes_after_its_last_step_is_not_left_over_from_the_loop(tmp_path):
    done, record = watch(tmp_path, f"{EMPTIED}main(afterwards=2**22)")
    assert record["status"] == "clean", done.stderr


def test_one_checkpoint_beside_a_list_that_is_emptied_is_no_leak(tmp_path):
    done, record = watch(tmp_path, f"{EMPTIED}main(once=2**20)")
    assert record["status"] != "unexpected_leak", done.stderr
    assert "rows[*] piled up" in done.stderr


def test_a_small_log_is_found_though_more_than_it_gains_is_freed_early_on(tmp_path):
    source = f"""{TRAINING}
log, set_up = [], bytearray(2**18)
for step in range(1000):
    train(torch.ones(32))
    log.append(dict(step=step, epoch=step / 100, loss=step / 3, lr=1e-5 * step, norm=step / 7))
    set_up = set_up if step < 5 else None
"""
    done, record = watch(tmp_path, source)
    assert (record["status"], "in a small log" in done.stderr) == ("clean", True), done.stderr
