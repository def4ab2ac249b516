"""An exported script answers as the runner does, where leakbench cannot be imported."""

import contextlib
import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from leakbench._base.errors import UsageError
from leakbench._export.script import export_script
from leakbench._runner.plan import Options, find_python
from leakbench._runner.run import make_plans
from leakbench._scenario.catalogue import catalogue, read_scenario
from leakbench._scenario.expected import expected_status
from support import run_records, sweep, write_scenario

CODES = {"reproduced": 1, "unexpected_leak": 1, "clean": 0, "inconclusive": 125, "failed": 125}
EXACT_HEAP = {"PYTHONMALLOC": "malloc", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
# Beside those for XLA alone. All the others would take two minutes, most of it compiling.
ALSO_ON_XLA = ("global_grad", "mark_dirty_view", "filling_queue")


def loop(step, start="pass", name="leaky"):
    return f"def {name}(run):\n    {start}\n    while True:\n        {step}\n        yield\n"


# Files that do not say where they leak: the code, the facts, and the right status.
USERS_FILES = {
    "small_tuples": (loop("kept.append((len(kept) / 2, 0))", "kept = []"), {}, "reproduced"),
    "descriptors": ("import os\n" + loop("os.open(os.devnull, 0)"), {}, "reproduced"),
    "shared_memory": (
        "import ctypes\nmmap = ctypes.CDLL(None).mmap\n"
        + loop("mmap(None, 8192, 3, 0x8021, -1, 0)"),  # shared, anonymous and populated
        {},
        "reproduced",
    ),
    "full_collections": (
        "import gc\n"
        + loop("kept.append(bytes(99)); len(kept) in (2, 50) and gc.collect()", "kept = []"),
        {},
        "reproduced",
    ),
    "tuples_that_are_freed": (
        loop("[tuple(it for it in range(n)) for n in (1, 2, 3, 20)]"),
        {},
        "clean",
    ),
    "the_fix_leaks": (
        loop("pass") + loop("kept.append(torch.ones(99))", "kept = []", "fixed"),
        {"kind": "peak"},
        "unexpected_leak",
    ),
    "spike": (loop("torch.ones(2**21).sum()"), {"kind": "peak"}, "reproduced"),
    "every_name_taken": (
        "import dataclasses\nfrom leakbench import Run\n"
        "heap = os = sys = max = min = RUN = measure = print = None\n"
        "def prepare(run):\n    return [run.size, run.rank]\n"
        + loop("run.prepared.append(bytes(999))", "dataclasses.replace(run, seed=1)"),
        {},
        "reproduced",
    ),
    "broken_import": ("import what_this_commit_broke\n" + loop("pass"), {}, "failed"),
    "crash": ("import os\n" + loop("os.kill(os.getpid(), 9)"), {}, "failed"),
    "quits": ("import sys\n" + loop("sys.exit(0)"), {}, "failed"),
    "too_short": ("def leaky(run):\n    yield\n", {}, "inconclusive"),
}


# One for each form that the harness takes.
ALWAYS = ("hidden_state", "epoch_outputs", "shared_memory_batches", "torch_save_cycle")


def script_of(scenario, backend="cpu"):
    return export_script(*make_plans([scenario], Options(backends=[backend])))


def exportable(backend):
    for scenario in (it for it in catalogue() if not it.facts.releases):
        with contextlib.suppress(UsageError):
            script_of(scenario, backend)
            yield scenario


def run_really(script, **variables):
    (script.parent / "sitecustomize.py").write_text("import sys; sys.modules['leakbench'] = None")
    environ = os.environ | {"PYTHONPATH": str(script.parent), **variables}
    done = subprocess.run([sys.executable, script], env=environ, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@contextlib.contextmanager
def script_runner(backend, folder):
    """Gives a function from a scenario to its script's exit code and output."""
    modules = ["torch._dynamo", *["torch_xla"] * (backend == "xla")]
    with subprocess.Popen(
        [find_python(backend, "torch"), Path(__file__).with_name("warm_scripts.py"), *modules],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | EXACT_HEAP | {"PJRT_DEVICE": "CPU"},
    ) as warm:

        def answer(scenario):
            script = folder / f"repro_{scenario.name}.py"
            script.write_text(text := script_of(scenario, backend), encoding="utf-8")
            if "EXACT_HEAP" not in text:  # a fork would change the resident figures
                return run_really(script)
            print(script, file=warm.stdin, flush=True)
            return int(warm.stdout.readline()), Path(f"{script}.out").read_text()

        yield answer


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    with script_runner("cpu", tmp_path_factory.mktemp("scripts")) as answer:
        yield answer


@pytest.fixture(scope="module")
def on_xla(tmp_path_factory):
    with script_runner("xla", tmp_path_factory.mktemp("scripts")) as answer:
        yield answer


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    """Each file's scenario, and the runner's record of it."""
    folder = tmp_path_factory.mktemp("mine")
    paths = [
        write_scenario(folder, name, code, sizes={"small": {"steps": 64}}, **facts)
        for name, (code, facts, _) in USERS_FILES.items()
    ]
    _, records = run_records(*paths, "--no-resident", "--jobs=1", cwd=folder)
    return {path.stem: (read_scenario(path), records[path.stem]) for path in paths}


@pytest.mark.parametrize("name", USERS_FILES)
def test_a_users_file(on_cpu, users_files, name):
    scenario, record = users_files[name]
    code, output = on_cpu(scenario)
    assert record["status"] == USERS_FILES[name][-1], record["reason"]
    assert code == CODES[record["status"]], output
    assert ("No leak." in output) == (code == 0)


def test_the_printed_figures_are_the_runners(on_cpu, users_files):
    scenario, record = users_files["spike"]
    peak = on_cpu(scenario)[1].splitlines()[-3].split()
    assert peak[0] == "leaky"
    wanted = record["variants"]["leaky"]["peak_bytes"]
    assert int(peak[1].replace(",", "")) == pytest.approx(wanted, abs=2**16)
    scenario, record = users_files["small_tuples"]
    rows = map(str.split, on_cpu(scenario)[1].splitlines())
    row = next(it for it in rows if it[:4] == ["heap", "in", "use", "leaky"])
    half, end = (int(row[column].replace(",", "")) for column in (5, 7))
    wanted = record["variants"]["leaky"]["growth_bytes_per_step"]
    assert (end - half) / 32 == pytest.approx(wanted, abs=16)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", sweep(list(exportable("cpu")), ALWAYS))
def test_a_scenario_on_the_cpu(on_cpu, users_files, scenario, tmp_path):
    """test_catalogue.py holds the runner to the expected status, so it need not run again."""
    environment = users_files["spike"][1]["environment"]
    status = expected_status(scenario, "cpu", environment)
    if status is None:
        if scenario.facts.resident:
            pytest.skip("where it is not known to fragment, it does so only in some runs")
        _, records = run_records(scenario.name, "--no-resident", cwd=tmp_path)
        status = records[scenario.name]["status"]
    code, output = on_cpu(scenario)
    assert code == CODES.get(status, 125), output
    assert not any("fixed" in line and "growing" in line for line in output.splitlines()), output


@pytest.mark.xla
@pytest.mark.parametrize(
    "scenario",
    sweep(
        [
            it
            for it in exportable("xla")
            if "cpu" not in it.facts.backends or it.name in ALSO_ON_XLA
        ],
        ["xla_missing_sync"],
    ),
)
def test_a_scenario_on_xla(on_xla, scenario):
    """tests/core/test_devices.py holds the runner to this status."""
    code, output = on_xla(scenario)
    assert code == (0 if scenario.is_control else 1), output
    assert all(line.endswith("flat") for line in output.splitlines() if " fixed " in line), output


def test_a_script_avoids_the_call_that_python_3_14_deprecates(tmp_path):
    path = write_scenario(tmp_path, "mine", loop("pass"))
    (tmp_path / "repro.py").write_text(script_of(read_scenario(path)))
    (tmp_path / "reader.py").write_text(
        "import sys, repro\n"
        "sys._clear_type_cache, sys._clear_internal_caches = None, lambda: print('cleared')\n"
        "repro.heap()\n"
    )
    assert run_really(tmp_path / "reader.py") == (0, "cleared\n")


def test_a_cuda_script_cannot_tell_without_a_gpu(tmp_path):
    path = write_scenario(tmp_path, "mine", loop("pass"), backends=["cuda"])
    script = tmp_path / "repro.py"
    script.write_text(script_of(read_scenario(path), "cuda"))
    assert run_really(script, CUDA_VISIBLE_DEVICES="")[0] == 125


@pytest.mark.skipif(not ctypes.util.find_library("jemalloc"), reason="no jemalloc")
def test_a_blind_meter_does_not_say_that_the_leak_is_gone(users_files, tmp_path):
    script = tmp_path / "repro.py"
    script.write_text(script_of(users_files["small_tuples"][0]))
    code, output = run_really(script, LD_PRELOAD=ctypes.util.find_library("jemalloc"))
    assert code == 125
    assert "does not allocate through glibc's malloc" in output
