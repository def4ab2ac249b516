"""Replays, which make no record: traces that an H200 gave at commit e6a9c7e, through today's judge.

`cases` are CUDA's own leaks and their look-alikes, with every meter read directly. `jobs` are whole
scripts under `watch`, healthy (`_ok`) or with a leak planted. Their heap has a sawtooth that the
meter of that commit made itself.
"""

import gzip
import json
from bisect import bisect_right
from pathlib import Path

import pytest

from leakbench._judge.decision import judge
from leakbench._judge.ledger import ledger_of
from leakbench._judge.limits import CLEAN_STEPS, LEAK_STEPS, RECORDER_SET_UP
from leakbench._judge.process import process_terms

RECORDED = json.loads(gzip.decompress(Path(__file__).with_name("h200_traces.json.gz").read_bytes()))
CASES, JOBS = RECORDED["cases"], RECORDED["jobs"]

LEAKS_ON = {
    "cuda_allocated": "ipc_never_received kv_cache_per_request oom_exception_kept stream_per_epoch",
    "cuda_reserved": "graph_per_shape_kept graph_recapture_pools growing_scratch_reserved",
    "cuda_driver": "compile_reduce_overhead_shapes cufft_plan_cache cupy_pool_growing_sizes "
    "idle_workers_cublas raw_cudamalloc",
    "cuda_pinned": "pinned_outputs_kept",
    "heap": "cuda_profiler_sessions cudnn_plan_cache memory_history_left_on sdpa_cudnn_lengths "
    "thread_per_request_cudnn timing_events_kept",
}


def decision_at(step, traces, allow=256, ending="finished", **terms):
    """Judge the traces as if the job had ended at this step. These runs kept no ledger."""
    cut = {}
    for name, trace in traces.items():
        if stop := bisect_right(trace["steps"], step):
            cut[name] = {key: column[:stop] for key, column in trace.items()}
    terms |= {"leak_steps": LEAK_STEPS, "clean_steps": CLEAN_STEPS}
    return judge(ledger_of(process_terms(step, cut, allow) | terms), cut, ending)


def decisions(traces, **options):
    end = traces["heap"]["steps"][-1]
    steps = [*(round(16 * 1.15**n) for n in range(60) if 16 * 1.15**n < end), end]
    return [decision_at(step, traces, **options) for step in steps]


@pytest.mark.parametrize(
    ("name", "meter"), [(name, meter) for meter, it in LEAKS_ON.items() for name in it.split()]
)
def test_a_leak_is_given_on_the_meter_that_tells_its_cure(name, meter):
    *_, last = decisions(CASES[f"{name}.leaky"])
    assert (last.verdict, last.findings.shown.meter) == ("leak", meter)


@pytest.mark.parametrize("name", [name for name in CASES if not name.endswith("leaky")])
def test_no_fixed_variant_or_look_alike_ever_leaks(name):
    *earlier, last = decisions(CASES[name])
    assert not any(it.verdict == "leak" or it.provisional for it in (*earlier, last))
    # The profiler's own heap creeps by 600 B a step even when it is used well.
    assert last.verdict == "clean" or name == "cuda_profiler_sessions.fixed"


@pytest.mark.parametrize("name", [name for name in JOBS if name.endswith("_ok")])
def test_a_healthy_job_never_alarms(name):
    # Records hold no count of collectives. This job's says what the flight recorder was allowed.
    allow = 256 + 3.3 * 1024 * (name == "fsdp_ok")
    set_up = RECORDER_SET_UP * name.startswith(("ddp", "fsdp"))
    for decision in decisions(JOBS[name], allow=allow, set_up_bytes=set_up):
        assert decision.verdict != "leak"
        assert not decision.provisional
    if name.startswith(("hf", "generate")):  # their inputs vary in length
        assert decision.findings.totals.growths["heap"].is_slowing


@pytest.mark.parametrize("name", [name for name in JOBS if name.endswith("_leak")])
def test_a_planted_leak_is_found_and_stays_found(name):
    verdicts = [it.verdict for it in decisions(JOBS[name])]
    assert set(verdicts[verdicts.index("leak") :]) == {"leak"}


@pytest.mark.parametrize("name", ["dies_slow", "dies_training"])
def test_a_job_that_fills_its_gpu_is_seen_to_grow_within_ten_steps(name):
    found = decision_at(10, JOBS[name], ending="out_of_memory")
    assert (found.verdict, found.findings.shown.meter) == ("leak", "cuda_allocated")
