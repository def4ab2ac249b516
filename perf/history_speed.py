"""Do `report`, `history` and `compare` grow linearly with the number of records?

    python perf/history_speed.py [RECORDS]

It makes stores of RECORDS / 10 and RECORDS (by default 10,000) copies of the reference record of
hidden_state, five to a commit, in a temporary folder. It exits with 1 if ten times the records
cost more than 15 times the CPU time or the memory.
"""

import json
import os
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from subprocess import DEVNULL

REFERENCE = Path(__file__).resolve().parents[1] / "results" / "records"
RECORDS_A_COMMIT, LARGEST_RATIO = 5, 15


def commit_of(number: int) -> str:
    return f"{number // RECORDS_A_COMMIT:08x}" * 5


def write_store(folder: Path, count: int) -> None:
    record = json.loads(max(REFERENCE.glob("hidden_state.cpu.*.json")).read_bytes())
    folder.mkdir()
    for number in range(count):
        time = datetime(2025, 1, 1) + timedelta(hours=number)
        record["created"] = f"{time:%Y-%m-%dT%H:%M:%S}.000Z"
        record["environment"]["commit"] = commit_of(number)
        name = f"hidden_state.cpu.{time:%Y%m%dT%H%M%S}000Z-000000.json"
        (folder / name).write_text(json.dumps(record, separators=(",", ":")))


def cost(arguments: list[str], folder: str) -> tuple[float, float]:
    """Seconds of CPU time, and the peak in MiB (on Linux)."""
    command = [sys.executable, "-m", "leakbench", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=DEVNULL, stderr=DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"leakbench {' '.join(arguments)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    most = int(sys.argv[1]) if sys.argv[1:] else 10_000
    counts, worst = (most // 10, most), 0.0
    commands = {
        "report": "report {store}",
        "report, as a page": "report {store} --format html",
        "history, with its plot": "history hidden_state {store}",
        "compare two commits": "compare {first} {last} --records {store}",
    }
    print(f"{'records':24}{counts[0]:18,}{counts[1]:18,}   ratio of times")
    with tempfile.TemporaryDirectory() as folder:
        for count in counts:
            write_store(Path(folder, str(count)), count)
        for title, line in commands.items():
            small, large = (
                cost(
                    line.format(store=n, first=commit_of(0), last=commit_of(n - 1)).split(), folder
                )
                for n in counts
            )
            cells = "".join(f"{seconds:7.1f} s{peak:5.0f} MiB" for seconds, peak in (small, large))
            print(f"{title:24}{cells}{large[0] / small[0]:8.1f}", flush=True)
            worst = max(worst, large[0] / small[0], large[1] / small[1])
    return int(worst > LARGEST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
