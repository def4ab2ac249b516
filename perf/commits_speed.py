"""How long `leakbench run --commits` takes, against `asv run` over the same commits.

    python perf/commits_speed.py REPOSITORY FIRST LAST

The repository has scenarios in memory/ and the asv suite of docs/your-library.md. asv's environment
is built first, and that is not timed. Neither side has a commit built when its time starts.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(repository: Path, module: str, *arguments: str, **variables: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(command, cwd=repository, env=os.environ | variables, capture_output=True)
    # A commit that leaks makes leakbench exit with 1, and asv with 2.
    if done.returncode not in (0, 2 if module == "asv" else 1):
        sys.exit(done.stdout.decode() + done.stderr.decode())
    return time.perf_counter() - started


def main(repository: Path, first: str, last: str) -> None:
    seconds(repository, "asv", "run", "--bench", "just-discover")  # which builds its environment
    for built in repository.glob(".asv/env/*/asv-build-cache"):
        shutil.rmtree(built)
    asv = seconds(repository, "asv", "run", f"{first}~1..{last}")  # asv leaves a range's start out
    print(f"asv run: {asv:.0f} s", flush=True)
    with tempfile.TemporaryDirectory() as cache:
        arguments = ("run", "memory", "--commits", f"{first}..{last}", "-o", f"{cache}/records")
        for state in ("an empty cache", "the commits built"):
            ours = seconds(repository, "leakbench", *arguments, XDG_CACHE_HOME=cache)
            print(f"run --commits, with {state}: {ours:.0f} s, {asv / ours:.1f} times as fast")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
