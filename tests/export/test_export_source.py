"""What an exported script is made of. Nothing here imports torch."""

import ast
import builtins
import sys

import pytest

from leakbench._base.errors import UsageError
from leakbench._export.scopes import bound_names, global_uses
from leakbench._export.script import export_script
from leakbench._runner.options import Options
from leakbench._runner.run import make_plans
from leakbench._scenario.catalogue import catalogue, read_scenario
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
        exec(compile(script, "repro.py", "exec"), vars(module))
    return module


@pytest.mark.parametrize("scenario", catalogue(), ids=lambda it: it.name)
def test_every_scenario_exports_whole_or_says_why_not(scenario):
    if scenario.facts.framework != "torch" or "ranks" in scenario.facts.sizes["small"]:
        with pytest.raises(UsageError, match=r"cannot be exported: it (uses|runs in several)"):
            export(scenario, scenario.facts.backends[0])
        return
    backend = scenario.facts.backends[-1]
    script = export(scenario, backend)
    compile(script, "repro.py", "exec")
    tree = ast.parse(script)
    defined = {*bound_names(tree), *dir(builtins), "__file__"}
    assert {use.name.id for use in global_uses(tree)} <= defined
    assert ast.get_docstring(tree) == ast.get_docstring(ast.parse(scenario.path.read_text()))
    assert script.index(f"def {scenario.variants[-1]}(") < script.index("def malloc_bytes(")
    # psutil is imported only where there is no /proc.
    allowed = {"torch", "psutil", *sys.stdlib_module_names, *["torch_xla"] * (backend == "xla")}
    assert imported(script) <= (imported(scenario.path.read_text()) - {"leakbench"}) | allowed
    assert len(script) < 65_536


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
        (["hiden_state"], "did you mean hidden_state"),
        (["uses_check.py"], "takes more than Run from leakbench (line 3)"),
        (["uses_check.py", "-o", "uses_check.py"], "would overwrite its own input"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(tmp_path, arguments, message):
    write_scenario(tmp_path, "uses_check", f"from leakbench import check\n{IDLE}")
    done = leakbench("export", "-o", "repro.py", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert not (tmp_path / "repro.py").exists()


def test_the_user_hears_of_neighbours_and_of_private_text(tmp_path):
    (tmp_path / "my_model.py").touch()
    write_scenario(tmp_path, "mine", f"import my_model\nDATA = '/home/someone/data'\n{IDLE}")
    done = leakbench("export", "mine.py", "--steps", 77, cwd=tmp_path)
    assert "'steps': 77" in done.stdout
    assert "imports my_model.py from its folder" in done.stderr
    assert "private in: DATA = '~/data'" in done.stderr
