"""Under `leakbench watch`, a job behaves as if it had been started directly."""

import os
import pty
import select
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from support import COMMAND, environ, leakbench, load_records

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

# It prints each signal, and ends at SIGUSR2.
LISTENS = """
import os, signal, sys
numbers = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", os.getpid(), flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGUSR2:
    print("got", number.name, flush=True)
"""


def start(folder, source, *before, **options):
    """Start a job in a group of its own, and return the command and the job's pid."""
    (folder / "job.py").write_text(source)
    command = subprocess.Popen(
        [*before, *COMMAND, "watch", "job.py"],
        cwd=folder,
        env=environ(TMPDIR=str(folder)),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )
    return command, int(command.stdout.readline().split()[1])


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_reaches_the_job_once(tmp_path, send):
    command, _ = start(tmp_path, LISTENS)
    with command:
        for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1"):
            send(command.pid, signal.Signals[name])
            assert command.stdout.readline() == f"got {name}\n"
        command.send_signal(signal.SIGUSR2)  # which is passed on after any second copy
        assert (command.stdout.read(), command.wait()) == ("", 0)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV])
def test_the_jobs_fatal_signal_is_the_commands_and_there_is_a_report(tmp_path, number):
    (tmp_path / "job.py").write_text(f"import os; os.kill(os.getpid(), {number})")
    done = leakbench("watch", "job.py", cwd=tmp_path)
    assert done.returncode == -number
    assert f"ended   the job was killed by {number.name}" in done.stderr
    assert load_records(tmp_path / ".leakbench")[0]["ending"] == "signal"


def test_a_job_and_its_children_do_not_outlive_a_killed_command(tmp_path):
    sleeper = "import subprocess; subprocess.Popen(['sleep', '300'], start_new_session=True)"
    command, _ = start(tmp_path, sleeper + LISTENS)
    with command:
        wait_until(lambda: len(psutil.Process(command.pid).children(recursive=True)) >= 3)
        command.send_signal(signal.SIGUSR1)  # once that is passed on, the guard is up
        command.stdout.readline()
        below = psutil.Process(command.pid).children(recursive=True)
        command.kill()
    wait_until(lambda: all(map(has_ended, below)))
    assert not list(tmp_path.glob("leakbench-*"))


def test_what_the_job_leaves_running_runs_on_without_our_thread(tmp_path):
    source = """
import os, sys, time
if os.fork() == 0:
    print("ready", os.getpid(), flush=True)
    os.close(1), os.close(2)
    time.sleep(300)
"""
    command, pid = start(tmp_path, source)
    daemon = psutil.Process(pid)
    try:
        command.communicate()
        wait_until(lambda: daemon.num_threads() == 1)
        assert (command.returncode, has_ended(daemon)) == (0, False)
    finally:
        daemon.kill()


def test_ignored_signals_and_open_files_are_the_jobs(tmp_path):
    reads, writes = os.pipe()
    source = f"""
import os, signal
assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
os.write({writes}, b"mine"), os.close({writes})
{LISTENS}"""
    command, _ = start(tmp_path, source, "nohup", pass_fds=[writes], stdin=subprocess.DEVNULL)
    with command, os.fdopen(reads) as pipe:
        os.close(writes)
        assert pipe.read() == "mine"  # which needs the command to have closed its copy
        command.send_signal(signal.SIGUSR2)
    assert command.returncode == 0


@pytest.mark.skipif(not shutil.which("bash"), reason="needs a shell with job control")
@pytest.mark.parametrize("first", ["", "os.setpgrp()"])
def test_ctrl_z_fg_and_ctrl_c_work_in_a_terminal(tmp_path, first):
    (tmp_path / "job.py").write_text(f"""
import os, time
{first}
try:
    while True:
        print("heard", input("speak:").upper())
except KeyboardInterrupt:
    time.sleep(0.5)  # for a second one
    print("interrupted once")
""")
    terminal, other_end = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", "bash", "--norc", "-i"],
        cwd=tmp_path,
        env=environ(HISTFILE=os.devnull),
        # A shell that has started these tests in the background has had that signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **dict.fromkeys(("stdin", "stdout", "stderr"), other_end),
    )

    def answer(keys, expected):
        os.write(terminal, keys.encode())
        seen = b""
        while expected.encode() not in seen:
            assert select.select([terminal], [], [], 120)[0], seen
            seen += os.read(terminal, 4096)

    try:
        answer(f"{' '.join(COMMAND)} watch job.py\n", "speak:")
        answer("hi\n", "HI")
        answer("\x1a", "Stopped")
        answer("fg\n", "watch job.py")
        answer("hello\n", "HELLO")
        answer("\x03", "interrupted once")
        answer("echo status $?\n", "status 0")
    finally:
        for process in [*psutil.Process(shell.pid).children(recursive=True), shell]:
            process.kill()
        shell.wait()
        os.close(terminal), os.close(other_end)


def test_as_a_containers_first_process_it_reaps_orphans_and_passes_sigterm_on(tmp_path):
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs a PID namespace")
    source = """
import os, subprocess, time
assert os.getppid() == 1
orphan = int(subprocess.check_output("sleep 0.1 >&- & echo $!", shell=True))
while os.path.exists(f"/proc/{orphan}"):
    time.sleep(0.02)
print("ready", 0, flush=True)
time.sleep(300)
"""
    command, _ = start(tmp_path, source, *unshare)
    with command:
        psutil.Process(command.pid).children()[0].terminate()
        assert "killed by SIGTERM" in command.stderr.read()
    assert command.returncode == 128 + signal.SIGTERM


def test_the_users_own_sitecustomize_runs_and_sys_path_is_as_without_us(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "sitecustomize.py").write_text("print('customized')")
    (tmp_path / "job.py").write_text("import sys, sitecustomize; print(sys.path, sitecustomize)")
    path = os.pathsep.join([str(tmp_path / "mine"), environ()["PYTHONPATH"]])
    plain = subprocess.check_output(
        [sys.executable, "job.py"], cwd=tmp_path, env=environ(PYTHONPATH=path), text=True
    )
    done = leakbench("watch", "job.py", cwd=tmp_path, PYTHONPATH=path)
    assert "customized\n" + plain == done.stdout  # the command is a Python program too
    assert "could not load" not in done.stderr


def test_a_command_in_which_no_python_explains_itself_is_not_clean(tmp_path):
    done = leakbench("watch", "sleep", "5.5", cwd=tmp_path)
    assert (done.returncode, "leakbench: inconclusive" in done.stderr) == (0, True), done.stderr
    assert "No Python process of this command explained itself" in done.stderr
