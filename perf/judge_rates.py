"""How often the judge is wrong: made-up loops, driven through the real monitor and search.

    python perf/judge_rates.py [--loops 1000] [--seed 0] [--short] [--without RULE]

The meter and the clock are simulated, so a seed always gives the same table.
The meter reads what the loop's parts hold, plus noise from a real record.
A false alarm is `leak` on a healthy loop, at any time or at its end. A miss is `clean` at the end.
"""

import argparse
import contextlib
import gc
import itertools
import json
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from judge_loops import KINDS, LONG, SHORT, Loop, draw

from leakbench._detect import garbage, sampler
from leakbench._detect.headroom import Headroom
from leakbench._detect.monitor import LoopOptions, Monitor
from leakbench._holders import bookkeeper, observe, searcher
from leakbench._judge import decision
from leakbench._meters.trace import Pace

RECORDS = Path(__file__).resolve().parents[1] / "results" / "records"
FEWEST_READINGS = Pace(share=1e-9, overdraft=math.inf)


def recorded_noises() -> list[list[int]]:
    """The second half of each healthy heap trace that moves, less its trend."""
    noises = []
    for path in sorted(RECORDS.glob("*.json")):
        record = json.loads(path.read_text())
        for variant in record["variants"].values() if record["backend"] != "xla" else ():
            values = variant["traces"].get("heap", {}).get("values", [])
            values = values[len(values) // 2 :]
            if variant["verdict"] == "clean" and len(values) > 40 and not variant["holders"]:
                third = len(values) // 3
                slope = (min(values[-third:]) - min(values[:third])) / (len(values) - third)
                noise = [round(value - values[0] - slope * n) for n, value in enumerate(values)]
                noises += [noise] * (max(noise) - min(noise) > 1024)
    return noises


class SimulatedMeters:
    backend, notes, blind = "cpu", (), ()
    exclude_own_memory = contextlib.nullcontext
    python_bytes = 0
    headroom = Headroom()

    def __init__(self, loop: Loop, noise: list[int]) -> None:
        self._loop, self._noise = loop, noise

    def read_quickly(self) -> int:
        return 2**28 + self._loop.bytes + self._noise[self._loop.step % len(self._noise)]

    def read(self, only: object = ()) -> dict[str, int]:
        return {"heap": self.read_quickly(), "resident": 0, "mapped": 0}

    read_afresh = read


@contextlib.contextmanager
def simulated_process() -> Iterator[None]:
    """The loop is all that it has. A reading takes 5 µs, and no line runs that could be traced."""
    clock = SimpleNamespace(perf_counter=float, thread_time=itertools.count(0, 5e-6).__next__)
    with (
        # Steps of a few milliseconds pay for the cheapest meter each time.
        patch.multiple(sampler, time=clock, _QUICK_OVERDRAFT=1),
        patch.multiple("leakbench._meters.trace", time=clock, _jitter=random.Random(0)),
        patch.object(Headroom, "left", lambda *_, **__: 2**36),
        patch.multiple(searcher, explore_process=lambda *_, **__: None, census_candidates=list),
        patch.object(bookkeeper, "anonymous_mappings", lambda _: []),
        patch.object(garbage, "collector_runs", lambda: False),
        patch.object(observe, "is_taken", lambda: True),
    ):
        gc.freeze()
        try:
            yield
        finally:
            gc.unfreeze()


def judge(loop: Loop, noise: list[int]) -> str:
    monitor = Monitor(SimulatedMeters(loop, noise), FEWEST_READINGS, loop.roots, LoopOptions(256))
    while loop.step < loop.steps:
        loop.step += 1
        monitor.step()
        if monitor.is_due and monitor.look().verdict == "leak" and not loop.leaks:
            return "leak"
    return str(monitor.conclude("finished", is_over=True).verdict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--short", action="store_true", help="loops of 30 to 600 steps")
    parser.add_argument("--verbose", action="store_true", help="list each wrong or open verdict")
    parser.add_argument("--without", metavar="RULE", help="leave one of the judge's rules out")
    options = parser.parse_args()
    decision.RULES[:] = [rule for rule in decision.RULES if rule.__name__ != options.without]
    noises, tallies = recorded_noises(), defaultdict(Counter)
    for number in range(options.loops):
        rng = random.Random(f"{options.seed}/{number}")
        kind = list(KINDS)[number % len(KINDS)]
        loop = KINDS[kind](rng, draw(rng, *(SHORT if options.short else LONG)))
        with simulated_process():
            verdict = judge(loop, rng.choice(noises))
        is_right = verdict == ("leak" if loop.leaks else "clean")
        outcome = "right" if is_right else "open" if verdict == "inconclusive" else "wrong"
        truth = "leaking" if loop.leaks else "healthy"
        truth += ", no holder" if loop.leaks and not loop.parts[-1].name else ""
        rows = (kind, f"**all {truth}**") if loop.is_decidable else (f"undecidable, {truth}",)
        for row in rows:
            tallies[row][outcome] += 1
        if options.verbose and loop.is_decidable and not is_right:
            print(number, kind, verdict, loop)
    print("| Loops | Count | Wrong | No verdict |\n|---|--:|--:|--:|")
    for row in [*KINDS, *sorted(set(tallies) - set(KINDS))]:
        total = tallies[row].total() or 1
        shares = (
            f"{tallies[row][key]} ({tallies[row][key] / total:.1%})" for key in ("wrong", "open")
        )
        print(f"| {row} | {tallies[row].total()} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
