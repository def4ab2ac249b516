"""What `leakbench watch` adds to a job: on its steps, on a fork, and with many workers.

    python perf/command_cost.py [--repeats N]

Each job is run in turn with and without the command, and the least of its figures is taken.
Run this on a quiet machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAINS = """
import time, warnings, torch
warnings.simplefilter("ignore")
layers = [torch.nn.Linear(256, 256) for _ in range(12)]
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
def train(batch):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
"""
LOADS = f"""{TRAINS}
class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 5120
    def __getitem__(self, index):
        return torch.ones(SIZE)
for batch in torch.utils.data.DataLoader(Samples(), batch_size=8, num_workers=32):
    train(batch[:, :256])
"""
# Each job prints its figure, or else its whole time counts.
JOBS = {
    "seconds for an empty script": "",
    "seconds for 2,000 steps of about 10 ms": f"""{TRAINS}
started = time.perf_counter()
for _ in range(2000):
    train(torch.ones(160, 256))
print(time.perf_counter() - started)
""",
    "ms of CPU for a short fork, with torch imported": """
import os, torch
before = sum(os.times()[:4])
for _ in range(500):
    os.wait() if os.fork() else os._exit(0)
print((sum(os.times()[:4]) - before) * 2)
""",
    "seconds with 32 workers, and batches of 8 KiB": f"SIZE = 256{LOADS}",
    "seconds with 32 workers, and batches of 4.6 MiB": f"SIZE = 150_000{LOADS}",
}


def figure(command: list[str], folder: str) -> float:
    started = time.perf_counter()
    printed = subprocess.run(
        [sys.executable, *command],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        check=True,
    ).stdout
    return float(printed or time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    commands = ["job.py"], ["-m", "leakbench", "watch", "job.py"]
    for name, source in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "job.py").write_text(source)
            runs = [[figure(command, folder) for command in commands] for _ in range(repeats)]
        plain, watched = map(min, zip(*runs, strict=True))
        print(f"{name}: {plain:.2f} alone, {watched:.2f} watched, a ratio of {watched / plain:.3f}")


if __name__ == "__main__":
    main()
