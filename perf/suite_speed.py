"""How long `run --all` takes, against a fresh interpreter for each variant with no meters.

    python perf/suite_speed.py [NAME ...]

Both sides run the same number of workers at a time. Kinds that are judged on resident memory start
fresh anyway, and are left out. With --verify the suite is also run without forking, and its
statuses and peaks are compared.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from leakbench._runner.plan import Options
from leakbench._runner.pool import default_jobs, worker_environ
from leakbench._runner.run import make_plans, run_plans
from leakbench._scenario.catalogue import select_scenarios

UNMEASURED = """
import itertools, json, os, runpy, sys, torch
from leakbench import Run
path, variant, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
torch.manual_seed(0)
run = Run(torch.device("cpu"), steps=settings["steps"], settings=settings["values"])
steps = runpy.run_path(path)[variant](run)
for _ in itertools.islice(steps, run.steps):
    pass
"""


def unmeasured(plan, variant):
    command = [
        sys.executable,
        "-c",
        UNMEASURED,
        plan.scenario.path,
        variant,
        json.dumps(plan.settings),
    ]
    # Not checked: a profiler that is left running crashes the interpreter as it exits.
    done = subprocess.run(command, env=worker_environ(tuned=False), capture_output=True, text=True)
    assert done.returncode <= 0, done.stderr


def verify(plans, options, forked):
    differences = 0
    for fresh in run_plans(plans, replace(options, fork=False, holders=False)):
        name = fresh["scenario"]
        if fresh["status"] != forked[name]["status"]:
            differences += 1
            print(f"{name}: {forked[name]['status']} forked, {fresh['status']} fresh")
        for variant, figures in fresh["variants"].items():
            peaks = forked[name]["variants"][variant]["peak_bytes"], figures["peak_bytes"]
            if abs(peaks[0] - peaks[1]) > max(0.02 * peaks[1], 64 * 1024):
                differences += 1
                print(f"{name} {variant}: a peak of {peaks[0]} forked, {peaks[1]} fresh")
    print(f"{differences} statuses or peaks differ by more than 2% and 64 KiB")


def main(arguments):
    names = [argument for argument in arguments if argument != "--verify"]
    options = Options(resident=False)
    plans = make_plans(select_scenarios(names, everything=not names), options)
    plans = [plan for plan in plans if plan.on_exact_heap and not plan.unsupported]
    work = [(plan, variant) for plan in plans for variant in plan.scenario.variants]

    started = time.perf_counter()
    records = {record["scenario"]: record for record in run_plans(plans, options)}
    suite = time.perf_counter() - started
    with ThreadPoolExecutor(default_jobs(plans, options)) as executor:
        list(executor.map(unmeasured, *zip(*work, strict=True)))
    plain = time.perf_counter() - started - suite
    print(f"{len(work)} variants: the suite {suite:.1f} s, fresh and unmeasured {plain:.1f} s")
    print(f"ratio {suite / plain:.2f}", flush=True)
    if "--verify" in arguments:
        verify(plans, options, records)


if __name__ == "__main__":
    main(sys.argv[1:])
