"""Runs exported scripts without paying for three imports of torch each.

This process imports torch once. Where a script would start a new interpreter, it forks instead;
the script's own code runs unchanged. Each line of input names a script, and is answered with its
exit code. What it prints goes to a file beside it.
"""

import gc
import os
import runpy
import signal
import subprocess
import sys

REAL_RUN = subprocess.run


def run_forked(script, environ):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    signal.alarm(600)  # a script that hangs must not hang the tests
    os.environ.update(environ)
    sys.stdout.reconfigure(line_buffering=True)
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as leaving:
        os._exit(leaving.code)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)


def instead_of_new_interpreter(command, env, check, timeout):
    # These are read when an interpreter starts, so this one must have been started with them.
    assert all(env[name] == os.environ[name] for name in ("PYTHONMALLOC", "GLIBC_TUNABLES"))
    subprocess.run = REAL_RUN
    code = run_forked(command[-1], env)
    subprocess.run = instead_of_new_interpreter
    subprocess.CompletedProcess(command, code).check_returncode()


if __name__ == "__main__":
    sys.modules["leakbench"] = sys.modules["psutil"] = None
    for module in sys.argv[1:]:
        __import__(module)
    gc.freeze()  # or a scenario that collects at each step goes over all of torch each time
    subprocess.run = instead_of_new_interpreter
    answers = os.fdopen(os.dup(1), "w")
    while script := sys.stdin.readline().strip():
        with open(f"{script}.out", "w") as output:  # noqa: PTH123
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        print(run_forked(script, {}), file=answers, flush=True)
