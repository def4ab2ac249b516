"""The catalogue on CUDA, through the runner and through asv, on the mock."""

import json
import os
import shutil
import subprocess
from unittest import mock

import pytest

import mock_cuda
from leakbench._runner.plan import Options
from leakbench._runner.run import make_plans, run_plans
from leakbench._scenario.catalogue import catalogue, select_scenarios
from support import ROOT, environ, leakbench, run_records, selected, sweep, write_scenario

ON_CUDA = [scenario for scenario in catalogue() if "cuda" in scenario.facts.backends]
NEEDS_A_GPU = {
    "cudnn_autotuning": "cuDNN",
    "cudnn_plan_cache": "cuDNN",
    "cudnn_thread_per_request": "cuDNN",
    "cufft_plan_cache": "cuFFT",
    "ddp_training": "kernels that compute, since its ranks compare their models",
    "reduce_overhead_shapes": "Triton",
}
# The core runs under asv, further down.
CORE = [it for it in select_scenarios() if "cuda" in it.facts.backends]
OTHERS = [it for it in ON_CUDA if it.name not in NEEDS_A_GPU and it not in CORE]

# One for each kind of memory.
ALWAYS = ["stream_per_epoch", *{it.facts.memory: it.name for it in OTHERS}.values()]


@pytest.fixture(scope="module")
def records(request):
    # The core shows that holders are found. For the rest it would start each variant again.
    options = Options(backends=["cuda"], python=mock_cuda.PYTHON, holders=False, jobs=2)
    chosen = selected(request, "test_a_scenario_has_its_status", "scenario")
    plans = make_plans(chosen or select_scenarios(ALWAYS), options)
    with mock.patch.dict(os.environ, mock_cuda.variables()):
        return {it["scenario"]: it for it in run_plans(plans, options)}


@pytest.mark.mock_cuda
@pytest.mark.parametrize("scenario", sweep(OTHERS, ALWAYS))
def test_a_scenario_has_its_status(records, scenario):
    record = records[scenario.name]
    assert record["environment"]["gpu"] == mock_cuda.GPU_NAME
    if scenario.facts.seen and record["expected"] is None:
        assert record["status"] in ("reproduced", "clean"), record["reason"]  # by torch's release
    else:
        expected = record["expected"] or ("clean" if scenario.is_control else "reproduced")
        assert record["status"] == expected, record["reason"]


@pytest.mark.mock_cuda
def test_cublas_workspaces_show_as_reserved_memory_whether_or_not_torch_keeps_them(records):
    leaky = records["stream_per_epoch"]["variants"]["leaky"]
    assert leaky["growing"]["cuda_reserved"] == pytest.approx(32 * 2**20 / 50, rel=0.1)


@pytest.mark.mock_cuda
def test_the_core_runs_under_asv(clone):
    (clone.root / "scenarios/tiny.py").unlink()
    for scenario in CORE:
        shutil.copy(scenario.path, clone.root / "scenarios")
    commit, variables = clone.commit(), mock_cuda.variables()
    variables = variables | {"ASV_PYTHONPATH": variables["PYTHONPATH"], "CUDA_VISIBLE_DEVICES": "0"}
    assert clone.asv("machine", "--yes").returncode == 0
    where = "-E", f"existing:{mock_cuda.PYTHON}", "--set-commit-hash", commit
    done = clone.asv("run", "--show-stderr", "--bench", "'cuda'", *where, **variables)
    assert done.returncode == 0, done.stdout
    results = clone.asv_results(commit)
    for scenario in CORE:
        on_cuda = scenario.facts.backends.index("cuda")
        assert results[f"scenarios.{scenario.name}.track_status"][on_cuda] == 1
    report = clone.run("leakbench", "report").stdout
    assert f"{len(CORE)} reproduced" in report and mock_cuda.GPU_NAME in report
    assert "losses[*] -> grad_fn" in report


@pytest.mark.mock_cuda
def test_under_cudamallocasync_one_gpu_starts_and_what_it_lacks_is_skipped(tmp_path):
    body = """
    def leaky(run):
        import ctypes
        assert not ctypes.CDLL(None).mock_has_context(1) & 1
        kept = []
        torch.ones(2**24, device=run.device)
        while True:
            kept.append(torch.ones(1024, device=run.device))
            yield
    """
    path = write_scenario(tmp_path, "known", body, backends=["cuda"])
    lacking = "allocator_history", "sent_never_received"
    variables = {"MOCK_GPUS": "2", "PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    flags = "--backend=cuda", "--python", mock_cuda.PYTHON, "--jobs=2"
    code, records = run_records(
        path, *lacking, *flags, cwd=tmp_path, **mock_cuda.variables() | variables
    )
    assert code == 0, records["known"]["reason"]
    leaky = records["known"]["variants"]["leaky"]
    assert (leaky["growth_bytes_per_step"], leaky["peak_bytes"]) == (4096, 2**26)
    for name in lacking:
        assert records[name]["status"] == "skipped"
        assert "native CUDA allocator" in records[name]["reason"]


@pytest.mark.mock_cuda
def test_an_exported_script_finds_the_leak_on_cuda(tmp_path):
    done = leakbench("export", "hook_not_removed", "--backend=cuda", "-o", "repro.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    done = subprocess.run(
        [mock_cuda.PYTHON, tmp_path / "repro.py"],
        env=environ(**mock_cuda.variables()),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    rows = [row for row in done.stdout.splitlines() if "CUDA allocated" in row]
    assert [row.endswith("flat") for row in rows] == [False, True]
    assert "CUDA reserved" in done.stdout


def test_each_file_says_where_it_has_run_and_no_reference_record_is_the_mocks():
    records = [json.loads(path.read_text()) for path in ROOT.glob("results/records/*.cuda.*")]
    assert mock_cuda.GPU_NAME not in {record["environment"]["gpu"] for record in records}
    assert all(record["expected"] in (None, record["status"]) for record in records)
    on_a_gpu = {record["scenario"] for record in records}
    mocked = {it.name for it in ON_CUDA if "cuda" in it.facts.mocked}
    assert mocked == {it.name for it in ON_CUDA} - on_a_gpu - set(NEEDS_A_GPU)
    assert all("cuda" in it.facts.untried for it in ON_CUDA if it.name in NEEDS_A_GPU)
