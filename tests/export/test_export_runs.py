"""Exported scripts, run where neither leakbench nor psutil can be imported."""

import ast
import os
import re
import subprocess
import sys

import pytest

from leakbench._base.units import KIB, MIB, parse_bytes
from leakbench._export.scopes import bound_names, global_uses
from leakbench._runner.interpreters import find_python
from support import leakbench, run_records, write_scenario

SPIKE = """
def leaky(run):
    while True:
        yield torch.ones(2**21).sum().item()

def fixed(run):
    while True:
        yield sum(torch.ones(2**18).sum().item() for _ in range(8))
"""
KEEPER = """
def leaky(run):
    kept = torch.ones(2**24)
    while True:
        yield
"""


def run_script(folder, script="repro.py", python=sys.executable):
    blocker = folder / "blocker"
    blocker.mkdir(exist_ok=True)
    (blocker / "sitecustomize.py").write_text(
        "import sys\nsys.modules['leakbench'] = None\n"
        "if sys.platform == 'linux':\n    sys.modules['psutil'] = None\n"
    )
    environ = {**os.environ, "PYTHONPATH": str(blocker)}
    return subprocess.run(
        [python, script], cwd=folder, env=environ, capture_output=True, text=True, timeout=1800
    )


def export_and_run(folder, *arguments, python=sys.executable):
    done = leakbench("export", *arguments, "-o", "repro.py", cwd=folder)
    assert done.returncode == 0, done.stderr
    return run_script(folder, python=python)


def printed(output, title):
    """A row's figures, leaky first."""
    row = re.search(rf"^{title} .*", output, re.MULTILINE)[0]
    cells = re.findall(r"([+-]?)([\d.]+ \w*B)\b", row)
    return [parse_bytes(size) * (-1 if sign == "-" else 1) for sign, size in cells]


@pytest.mark.parametrize(
    ("kind", "title", "figure", "noise"),
    [
        ("growth", "growth a step", "growth_bytes_per_step", 48),
        pytest.param("peak", "peak", "peak_bytes", 64 * KIB, marks=pytest.mark.slow),
        pytest.param("retention", "kept at the end", "kept_bytes", 2 * MIB, marks=pytest.mark.slow),
    ],
)
def test_a_script_finds_what_the_suite_does(tmp_path, kind, title, figure, noise):
    body = {"peak": SPIKE, "retention": KEEPER}.get(kind)
    name = write_scenario(tmp_path, "mine", body, kind=kind) if body else "hidden_state"
    _, records = run_records(name, "--steps", 32, "--jobs", 1, "--no-resident", cwd=tmp_path)
    (record,) = records.values()
    done = export_and_run(tmp_path, name, "--steps", 32)
    assert (done.returncode, record["status"]) == (1, "reproduced"), done.stdout + done.stderr
    assert done.stdout.endswith("status: reproduced\n")
    wanted = [variant[figure] for variant in record["variants"].values()]
    # A figure such as 1.1 MiB is printed to 5%.
    assert printed(done.stdout, title) == pytest.approx(wanted, rel=0.05, abs=noise)


def test_no_leak_is_0_even_where_the_scenario_has_taken_every_name(tmp_path):
    source = "SCENARIO = {}\ndef healthy(run):\n    while True:\n        yield\n"
    (tmp_path / "mine.py").write_text(source)
    tree = ast.parse(leakbench("export", "mine.py", cwd=tmp_path).stdout)
    names = {*bound_names(tree), *(use.name.id for use in global_uses(tree))}
    names = sorted(it for it in names - {"SCENARIO", "healthy"} if not it.startswith("__"))
    assert {"max", "measure", "time", "Run"} <= set(names)
    (tmp_path / "mine.py").write_text(f"{source}{' = '.join(names)} = None\n")
    done = export_and_run(tmp_path, "mine.py", "--steps", 32)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("status: clean\n")


@pytest.mark.parametrize(
    ("head", "step", "said"),
    [
        ("import a_module_that_this_commit_broke", "pass", "ModuleNotFoundError"),
        ("import os", "os.kill(os.getpid(), 9)", "healthy crashed with SIGKILL after step 1"),
        pytest.param("", "return", "too few", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_be_measured_is_125(tmp_path, head, step, said):
    source = f"{head}\nSCENARIO = {{}}\ndef healthy(run):\n    yield\n    {step}\n"
    (tmp_path / "mine.py").write_text(source)
    done = export_and_run(tmp_path, "mine.py")
    assert done.returncode == 125
    assert said in done.stdout + done.stderr


@pytest.mark.xla
def test_a_script_measures_on_xla(tmp_path):
    done = export_and_run(tmp_path, "xla_missing_sync", python=find_python("xla", "torch"))
    assert done.returncode == 1, done.stdout + done.stderr
    assert done.stdout.endswith("status: reproduced\n")


@pytest.mark.slow
def test_a_script_sums_the_memory_of_data_loader_workers(tmp_path):
    done = export_and_run(tmp_path, "list_dataset_workers")
    assert done.returncode == 1, done.stdout + done.stderr
    assert re.search(r"^peak .* tree$", done.stdout, re.MULTILINE)
