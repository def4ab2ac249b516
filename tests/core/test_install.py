"""A wheel and a git URL, installed and run outside the checkout."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.slow


def call(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_five(tmp_path, origin):
    source = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        call("git", "clone", "--quiet", ROOT, tmp_path / "clone")
        call(sys.executable, "-m", "build", "--wheel", "-o", tmp_path / "dist", tmp_path / "clone")
        (source,) = (tmp_path / "dist").iterdir()
    target = tmp_path / "site packages"
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, source)
    assert {path.name.partition("-")[0] for path in target.iterdir()} == {
        "bin",
        "leakbench",
        "leakbench.pth",
    }

    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(target)}}
    where = call(sys.executable, "-c", "import leakbench; print(leakbench.__file__)", **options)
    assert where.startswith(str(target))
    command = sys.executable, target / "bin" / "leakbench"
    records = json.loads(call(*command, "run", "--no-resident", "--json", **options))
    assert [record["status"] for record in records] == ["reproduced"] * 5
    commit = call("git", "rev-parse", "HEAD", cwd=ROOT).strip() if origin == "git" else None
    assert records[0]["environment"]["commit"] == commit
    assert "<style>" in call(*command, "report", "--format", "html", **options)
