import importlib

import pytest

from leakbench._detect.monitor import LoopOptions, Monitor
from support import ROOT


@pytest.fixture
def made(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "perf")
    with importlib.import_module("judge_rates").simulated_process():
        yield importlib.import_module("judge_loops")


@pytest.fixture
def drive(made):
    rates = importlib.import_module("judge_rates")

    def drive(steps, *parts, ending="finished", meters=(), **options):
        """Each part is a name, an item's size and the items at a step. Gives the verdicts too."""
        parts = [it if isinstance(it, made.Part) else made.Part(*it, "") for it in parts]
        loop, verdicts = made.Loop(steps, False, parts), {}
        simulated = rates.SimulatedMeters(loop, [0])
        read = simulated.read
        simulated.read = simulated.read_afresh = lambda *_: (
            read() | {name: at(loop.step) for name, at in dict(meters).items()}
        )
        monitor = Monitor(simulated, rates.FEWEST_READINGS, loop.roots, LoopOptions(256, **options))
        for loop.step in range(1, steps + 1):
            monitor.step()
            if monitor.is_due:
                decision = monitor.look()
                verdicts[loop.step] = (
                    "provisional" if decision.provisional else str(decision.verdict)
                )
        return monitor.conclude(ending, is_over=ending != "running"), verdicts

    return drive
