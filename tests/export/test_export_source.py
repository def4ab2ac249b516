"""What an exported script is made of. Nothing here imports torch."""

import ast
import re
import subprocess
import sys
from unittest import mock

import pytest

from leakbench._base.errors import UsageError
from leakbench._export.script import export_script
from leakbench._runner.plan import Options
from leakbench._runner.run import make_plans
from leakbench._scenario.catalogue import catalogue, read_scenario
from leakbench._scenario.facts import BACKENDS, KINDS
from support import leakbench, write_scenario

IDLE = "def leaky(run):\n    yield\n"


def export(scenario, backend="cpu"):
    return export_script(*make_plans([scenario], Options(backends=[backend])))


def imported(source):
    nodes = list(ast.walk(ast.parse(source)))
    names = [it.module for it in nodes if isinstance(it, ast.ImportFrom)]
    names += [alias.name for it in nodes if isinstance(it, ast.Import) for alias in it.names]
    return {name.partition(".")[0] for name in names}


def load(script, monkeypatch):
    """The script's globals, where leakbench cannot be imported."""
    module = type(sys)("exported")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "excepthook", sys.excepthook)
        patch.setitem(sys.modules, "leakbench", None)
        patch.setitem(sys.modules, "exported", module)
        patch.setitem(sys.modules, "torch", mock.Mock())
        exec(compile(script, "repro.py", "exec"), vars(module))
    return module


def added_lines(scenario, script):
    """Every line of the script, blank ones too, beyond what is left of the scenario's file."""
    ours = r"(?ms)^from leakbench [^\n]*\n\n|\n\n^if __name__.*"
    ours += r"|^SCENARIO = \{(?:[^\n]*\}\n|.*?^\}\n\n)"
    # The judge's own test of a trace, which its reader need not read.
    script = re.sub(r"(?ms)^def lasting_rises.*?\n\n\n(?=if __name__)", "\n" * 11, script)
    return script.count("\n") - re.sub(ours, "", scenario.path.read_text()).count("\n")


def ruff(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "ruff", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_scenario_exports_short_and_tidy_or_says_why_not(tmp_path):
    for scenario in catalogue():
        facts = scenario.facts
        for backend in facts.backends:
            in_ranks = "ranks" in facts.sizes["small"]
            needs_two = scenario.has_workload and facts.kind != "growth"
            has_no_answer = "still-filling" in facts.tags
            if facts.framework != "torch" or in_ranks or needs_two or has_no_answer:
                with pytest.raises(UsageError, match="cannot be exported: it "):
                    export(scenario, backend)
                continue
            script, most = export(scenario, backend), 100 if facts.kind == "growth" else 150
            most += 2 * ("def workers" in script)  # which keep their heaps from fragmenting
            assert added_lines(scenario, script) <= most + 20 * bool(facts.releases)
            assert "SCENARIO" not in script
            tree = ast.parse(script)
            assert ast.get_docstring(tree).startswith(scenario.summary[:40])
            allowed = {"torch", *sys.stdlib_module_names, *["torch_xla"] * (backend == "xla")}
            assert imported(script) <= imported(scenario.path.read_text()) - {"leakbench"} | allowed
            (tmp_path / f"{scenario.name}_{backend}.py").write_text(script)
    ruff("format", "--no-cache", "--isolated", "--line-length=100", "--diff", tmp_path)
    ruff("check", "--no-cache", "--isolated", "--line-length=100", "--select=F,E501", tmp_path)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_users_file_exports_as_short_for_every_kind_and_backend(tmp_path, kind, backend):
    scenario = read_scenario(write_scenario(tmp_path, "mine", IDLE, kind=kind, backends=[backend]))
    script = export(scenario, backend)
    assert added_lines(scenario, script) <= (105 if kind == "growth" else 150)
    (tmp_path / "repro.py").write_text(script)
    ruff("check", "--no-cache", "--isolated", "--select=F", tmp_path / "repro.py")


def test_a_users_file_has_its_workers_read(tmp_path):
    path = write_scenario(tmp_path, "mine", f"import my_loader\n{IDLE}")
    script = export(read_scenario(path))
    assert "def workers" in script
    assert added_lines(read_scenario(path), script) <= 107  # five of them read shared memory


def test_a_users_text_stays_text_whatever_the_encoding(tmp_path):
    note = 'it\'s "é" {{ 1 + 1 }} \\ \n\U0001f600'
    source = f"SCENARIO = {{'sizes': {{'small': {{'note': {note!r}}}}}}}  # é\nimport torch\n"
    source += "def healthy(run):\n    yield  # {% raw %}\n"
    scripts = set()
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n")):
        path = tmp_path / "coding: rot13\nraise.py"
        path.write_text(source, encoding=encoding, newline=newline)
        scripts.add(export(read_scenario(path)))
    (script,) = scripts
    assert "yield  # {% raw %}\n" in script
    assignments = [it for it in ast.parse(script.encode()).body if isinstance(it, ast.Assign)]
    (settings,) = (it for it in assignments if ast.unparse(it).startswith("RUN.settings"))
    assert ast.literal_eval(settings.value) == {"note": note}


def test_the_table_stays_where_the_code_reads_it(tmp_path):
    path = write_scenario(tmp_path, "mine", f"KIND = SCENARIO['kind']\n{IDLE}", kind="growth")
    assert "SCENARIO = {'kind': 'growth'}" in export(read_scenario(path))


@pytest.mark.parametrize(
    ("head", "run_class"),
    [
        ("from __future__ import annotations\nfrom leakbench import Run, main", "Run"),
        ("import os, leakbench as lb; x = os.sep", "lb.Run"),
        ("from leakbench import Run as R\nRun = 'é'", "R"),
        ("try:\n    from leakbench import Run\nexcept ImportError:\n    raise", "Run"),
        ("from leakbench import Run\nfrom math import *", "Run"),
    ],
)
def test_each_way_to_import_run_works_without_leakbench(tmp_path, monkeypatch, head, run_class):
    source = f"{head}\nSCENARIO = {{}}\nrun = {run_class}('cpu', steps=3)\n"
    source += "def healthy(run):\n    yield"
    (tmp_path / "mine.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    module = load(export(read_scenario(tmp_path / "mine.py")), monkeypatch)
    assert (module.run.steps, module.run.world_size) == (3, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["xla_multiprocess"], "several ranks"),
        (["autoencoder_threads", "--backend", "cuda"], "does not run on cuda, since"),
        (["forks.py"], "it uses fork, and a script can read only"),
        (["hiden_state"], "did you mean hidden_state"),
        (["uses_check.py"], "takes more than Run from leakbench (line 3)"),
        (["uses_check.py", "-o", "uses_check.py"], "would overwrite its own input"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(tmp_path, arguments, message):
    write_scenario(tmp_path, "uses_check", f"from leakbench import check\n{IDLE}")
    write_scenario(tmp_path, "forks", f"from os import fork\n{IDLE}")
    done = leakbench("export", "-o", "repro.py", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert not (tmp_path / "repro.py").exists()


def test_the_user_hears_of_neighbours_and_of_private_text(tmp_path):
    (tmp_path / "my_model.py").touch()
    write_scenario(tmp_path, "mine", f"import my_model\nDATA = '/home/someone/data'\n{IDLE}")
    done = leakbench("export", "mine.py", "--steps", 77, cwd=tmp_path)
    assert "steps=77" in done.stdout
    assert "imports my_model.py from its folder" in done.stderr
    assert "private in: DATA = '~/data'" in done.stderr
