"""What the search for holders costs beside a data set of Python objects.

    python perf/search_cost.py [SAMPLES]

Each kind of data set gets a process, a loop that keeps a tensor a step, and ten snapshots, of which
the last two cover the whole process. Times are CPU seconds.
"""

import dataclasses
import multiprocessing
import resource
import sys
import time

import torch

from leakbench._holders import Searcher, roots_of

SNAPSHOTS, OF_THE_PROCESS, STEPS = 10, 2, 70


@dataclasses.dataclass
class Sample:
    path: str
    label: int


DATA_SETS = {
    "none": None,
    "records": lambda i: {"path": f"img/{i}.jpg", "label": i + 1000, "box": [i + 0.5]},
    "keyed": lambda i: {f"w{i}_{j}": [j] for j in range(4)},
    "instances": lambda i: Sample(f"img/{i}.jpg", i),
    "tensors": lambda i: (torch.empty(2), i),
}


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux gives KiB


def measure(kind, samples):
    dataset = list(map(DATA_SETS[kind], range(samples))) if DATA_SETS[kind] else []
    kept = []

    def step():
        kept.append(torch.ones(1024))
        return dataset

    searcher, pauses, named, start = Searcher(), [], set(), peak_mib()
    for left in range(SNAPSHOTS, 0, -1):
        for _ in range(STEPS):
            step()
        began = time.process_time()
        if left in (SNAPSHOTS, OF_THE_PROCESS):
            searcher.mark(roots_of(step), whole_process=left == OF_THE_PROCESS)
        else:
            named.add(searcher.compare(roots_of(step), STEPS)[0].path)
        pauses.append(time.process_time() - began)
    figures = f"{max(pauses):.2f} s | {sum(pauses):.2f} s | {peak_mib() - start:.0f} MiB"
    print(f"| {kind} | {figures} | {', '.join(named)} |", flush=True)


if __name__ == "__main__":
    print("| Data set | Longest pause | All pauses | Extra memory | Holder |\n" + "|---" * 5 + "|")
    for kind in DATA_SETS:
        samples = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
        child = multiprocessing.get_context("spawn").Process(target=measure, args=(kind, samples))
        child.start()
        child.join()
