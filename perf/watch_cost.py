"""What `leakbench.watch` costs on 10 ms steps, and what the search for a holder takes.

    python perf/watch_cost.py [--steps N] [--distilgpt2]

The cost is a ratio from one run: the time between the loop's bodies over the time inside them.
--distilgpt2 needs transformers, and downloads the model. Run this on a quiet machine.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from torch import nn

import leakbench
from leakbench._holders import Searcher, roots_of

STEP_SECONDS = 0.01


def training_step(keeps_logs: bool) -> Callable[[], None]:
    """Real work for 10 ms. Python objects that pile up make each reading its slowest."""
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters())
    logs = []

    def step() -> None:
        until = time.perf_counter() + STEP_SECONDS
        while time.perf_counter() < until:
            optimizer.zero_grad()
            loss = model(torch.randn(16, 64)).square().mean()
            loss.backward()
            optimizer.step()
        if keeps_logs:
            logs.append((loss.item(), loss.item()))

    return step


def watch_cost(step: Callable[[], None], steps: int) -> tuple[float, str]:
    """The share of time that `watch` adds, and its verdict. Set-up and the last report are in."""
    step()
    inside = 0.0
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        watched = leakbench.watch(list(range(steps)), output=folder)
        for _ in watched:
            before = time.perf_counter()
            step()
            inside += time.perf_counter() - before
        total = time.perf_counter() - started
        verdict = str(watched.result.verdict)
        del watched
    return total / inside - 1, verdict


def search_seconds() -> None:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    optimizer = torch.optim.AdamW(model.parameters())
    losses = []

    def step() -> None:
        tokens = torch.randint(0, 50_000, (1, 16))
        optimizer.zero_grad()
        losses.append(model(tokens, labels=tokens).loss)
        losses[-1].backward()
        optimizer.step()

    step()
    for whole_process, scope in ((False, "the user's names"), (True, "the whole process")):
        searcher, started = Searcher(), time.perf_counter()
        searcher.mark(roots_of(sys._getframe()), whole_process=whole_process)
        seconds = time.perf_counter() - started
        for _ in range(3):
            step()
        started = time.perf_counter()
        holders = searcher.compare(roots_of(sys._getframe()), 3)
        seconds += time.perf_counter() - started
        print(f"search of {scope}, beside distilgpt2: {seconds:.2f} s, finds {holders[0]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--distilgpt2", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    watch_cost(lambda: None, 1)  # imports
    for keeps_logs, name in ((False, "a level loop"), (True, "a loop that logs floats")):
        cost, verdict = watch_cost(training_step(keeps_logs), arguments.steps)
        print(f"watch on {name}, {arguments.steps} steps of 10 ms: {cost:.2%} ({verdict})")
    if arguments.distilgpt2:
        search_seconds()


if __name__ == "__main__":
    main()
