"""The meters' share of a run's time at N and at ten times N steps, and the growth that they add.

    python perf/meter_share.py

The scenario times its own steps, and writes down the share of the time that was spent outside
them. It is flat, so any growth is the meters' own.
"""

import tempfile
from pathlib import Path

from leakbench._runner.plan import Options
from leakbench._runner.run import make_plans, run_plans
from leakbench._scenario.catalogue import read_scenario

SCENARIO = """
import pathlib, time, torch
SCENARIO = {}

def healthy(run):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    report, inside, first = pathlib.Path(__file__).with_name(str(run.steps)), 0, time.perf_counter()
    for step in range(run.steps):
        started = time.perf_counter()
        model.zero_grad()
        model(torch.randn(32, 64)).sum().backward()
        inside += time.perf_counter() - started
        if step == run.steps - 1 and not report.exists():  # the heap pass comes first
            report.write_text(str(1 - inside / (time.perf_counter() - first)))
        yield
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "flat.py")
        path.write_text(SCENARIO)
        for steps in (400, 4000):
            options = Options(steps=steps, resident=False)
            (record,) = run_plans(make_plans([read_scenario(path)], options), options)
            share = float(Path(folder, str(steps)).read_text())
            growth = record["variants"]["healthy"]["growth_bytes_per_step"]
            print(f"{steps} steps: the meters take {share:.0%}; growth {growth} B a step")
