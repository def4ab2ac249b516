"""From the same readings, a script's harness and the runner come to the same figures."""

import itertools
from dataclasses import replace

import pytest

from leakbench._base.units import MIB
from leakbench._export.harness.results import Setup, compare, result_of
from leakbench._export.script import harness_arguments
from leakbench._records.environment import machine_environment
from leakbench._runner.assemble import measured_record
from leakbench._runner.figures import Passes
from leakbench._runner.options import Options
from leakbench._runner.run import make_plans
from leakbench._scenario.catalogue import find_scenario
from leakbench._scenario.facts import BACKENDS, KINDS, Facts

FIGURES = {
    "growth a step": "growth_bytes_per_step",
    "kept at the end": "kept_bytes",
    "gc.collect() frees": "collectable_bytes",
    "peak": "peak_bytes",
}


def measurement(meters, rising, rate):
    steps = list(range(1, 401, 4))
    traces = {
        name: {"steps": steps, "values": [MIB + n + rate * s * (name == rising) for s in steps]}
        for n, name in enumerate(meters)
    }
    last = {name: trace["values"][-1] for name, trace in traces.items()}
    return {
        **dict.fromkeys(("baseline", "kept", "closed", "peaks"), last),
        "collected": {name: value // 2 for name, value in last.items()},
        "traces": traces,
        "trimmed": {},
        "steps": len(steps),
        "results": [],
        "notes": [],
    }


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_harness_judges_as_the_runner_does(kind, backend):
    base = find_scenario("hidden_state")
    hosts = (["heap"], ["heap", "tree"], ["python_heap"])
    for host, resident in itertools.product(hosts, (False, True)):
        scenario = replace(base, facts=Facts(kind, BACKENDS, resident=resident))
        (plan,) = make_plans([scenario], Options(backends=[backend]))
        tuned = plan.on_exact_heap and host == ["heap"]
        setup = Setup(**harness_arguments(plan) | {"exact_heap": tuned})
        meters = [*host, "resident", "threads", *["cuda_allocated"] * (backend == "cuda")]
        environment = machine_environment() | {"heap_meter_blind": "heap" not in host}
        for rising, rate in itertools.product(meters, (100, 1000, MIB)):
            found = {
                "leaky": measurement(meters, rising, rate),
                "fixed": measurement(meters, "", 0),
            }
            passes = {
                name: Passes(it, None, 2 * MIB) if tuned else Passes(it, it)
                for name, it in found.items()
            }
            results = {
                name: result_of(setup, it | ({"heap_peak": 2 * MIB} if tuned else {}))
                for name, it in found.items()
            }
            compare(setup, results)
            for name, variant in measured_record(plan, environment, passes)["variants"].items():
                case = f"{name} with {meters}, {rising} +{rate}, {resident=}"
                assert results[name].verdict == variant["verdict"], case
                for title, figure in FIGURES.items():
                    wanted = pytest.approx(variant[figure], abs=0.1), variant["meters"][figure]
                    assert results[name].figures[title] == wanted, case
