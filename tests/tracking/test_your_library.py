"""A library's own repository, tracked by a leakbench that is installed elsewhere."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import leakbench
from leakbench._base.errors import UsageError
from projects import Project, documented
from support import ROOT, environ

SCENARIO = """\
import mylib

SCENARIO = {"kind": "peak", "sizes": {"small": {"steps": 120}}}


def healthy(run):
    for _ in range(run.steps):
        yield mylib.work()
"""
QUICK = ("--no-resident", "--jobs", "1")
MIB = 2**20


class Library:
    def __init__(self, folder):
        self.root, self.site = folder / "m\u00ff lib", folder / "site"
        # The layout of a wheel, which has its scenarios inside the package.
        shutil.copytree(ROOT / "tools/leakbench", self.site / "leakbench")
        (self.site / "leakbench/scenarios").mkdir()
        for name in ("hidden_state.py", "lstm_training.py"):
            shutil.copy(ROOT / "scenarios" / name, self.site / "leakbench/scenarios")
        self.root.mkdir()
        (self.root / "bench.py").write_text(SCENARIO)
        self.git("init", "--quiet")

    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *who, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(command, cwd=self.root, text=True).strip()

    def commit(self, mebibytes):
        source = f"import torch\ndef work():\n    torch.ones({mebibytes * MIB // 4}).sum()\n"
        (self.root / "mylib.py").write_text(source)
        self.git("add", "bench.py", "mylib.py")
        self.git("commit", "--quiet", "--message", "Change")
        return self.git("rev-parse", "HEAD")

    def run(self, *arguments):
        variables = environ(PYTHONPATH=str(self.site), PYTHONDONTWRITEBYTECODE="")
        variables |= {"ASV_PYTHONPATH": str(self.site), "HOME": str(self.site)}
        command = [sys.executable, "-m", *arguments]
        return subprocess.run(command, cwd=self.root, env=variables, capture_output=True, text=True)


@pytest.fixture
def library(tmp_path):
    return Library(tmp_path)


def test_a_night_without_files_of_the_users_is_refused(library):
    library.commit(1)
    done = library.run("leakbench", "nightly")
    assert done.returncode == 2
    assert "name scenario files" in done.stderr
    assert not (library.root / ".leakbench").exists()


@pytest.mark.parametrize("paths", [["missing.py"], ["empty"], ["bench.py", "copy/bench.py"]])
def test_benchmarks_of_no_file_or_of_two_with_one_name_are_refused(tmp_path, paths):
    for folder in ("empty", "copy"):
        (tmp_path / folder).mkdir()
    for file in ("bench.py", "copy/bench.py"):
        (tmp_path / file).write_text(SCENARIO)
    with pytest.raises(UsageError, match=r"No such file|no scenario file|two scenarios"):
        leakbench.add_asv_benchmarks({"__file__": tmp_path / "memory.py"}, *paths)


@pytest.mark.slow
def test_nights_and_compare_find_a_peak_regression_between_their_commits(library):
    library.commit(2)
    first = library.run("leakbench", "nightly", "bench.py", *QUICK)
    assert first.returncode == 0, first.stdout + first.stderr
    commit = library.commit(12)
    second = library.run("leakbench", "nightly", "bench.py", *QUICK)
    assert second.returncode == 1, second.stderr
    assert f"commit {commit[:8]}" in second.stdout
    (row,) = (line for line in second.stdout.splitlines() if "| peak" in line)
    assert row.endswith("regression |")
    compared = library.run("leakbench", "compare", "HEAD~1", "HEAD", "--fail-on-regression")
    assert (compared.returncode, row in compared.stdout) == (1, True), compared.stderr
    assert ".leakbench" not in library.git("status", "--porcelain")


@pytest.mark.slow
def test_their_own_asv_suite_takes_our_benchmarks(library):
    pytest.importorskip("asv")
    commit = library.commit(8)
    suite = library.root / "benchmarks"
    suite.mkdir()
    (suite / "__init__.py").touch()
    (suite / "memory.py").write_text(
        'import leakbench\nleakbench.add_asv_benchmarks(globals(), "../bench.py")\n'
    )
    config = {"version": 1, "project": "mylib", "repo": ".", "branches": ["HEAD"]}
    config["environment_type"] = "virtualenv"
    (library.root / "asv.conf.json").write_text(json.dumps(config))
    assert library.run("asv", "machine", "--yes").returncode == 0
    done = library.run("asv", "run", "-e", "--python=same", f"--set-commit-hash={commit}")
    assert done.returncode == 0, done.stdout + done.stderr
    (file,) = library.root.glob(f"results/*/{commit[:8]}-*.json")
    results = json.loads(file.read_text())["results"]
    assert results["memory.bench.track_peak"][0] == [pytest.approx(8 * MIB, rel=0.05)]
    assert results["memory.bench.track_status"][0] == [0]
    assert "bench" in library.run("leakbench", "report").stdout
    assert ".leakbench" not in library.git("status", "--porcelain")


@pytest.mark.slow
def test_the_manuals_asv_recipe_works_as_it_is_written(tmp_path):
    pytest.importorskip("asv")
    project = Project(tmp_path, "mylib")
    commits = [project.commit(chunk) for chunk in (64, 64, 512)]
    ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for name in ("tools", "scenarios"):
        shutil.copytree(ROOT / name, tmp_path / "leakbench" / name, ignore=ignore)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "leakbench")
    project.write("asv.conf.json", documented("json", "install_command"))
    project.write("benchmarks/__init__.py", "")
    project.write("benchmarks/memory.py", documented("python", "add_asv_benchmarks"))
    # asv keeps its machine file in the home folder, and pip keeps the user's settings.
    variables = environ(HOME=str(tmp_path), PIP_COMPILE="0", PYTHONDONTWRITEBYTECODE="")
    for name, folder in (("XDG_CONFIG_HOME", ".config"), ("XDG_CACHE_HOME", ".cache")):
        variables.setdefault(name, str(Path.home() / folder))
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), variables["PATH"]])
    command = ["sh", "-ec", documented("sh", "asv machine")]
    done = subprocess.run(command, cwd=project.root, env=variables, capture_output=True, text=True)
    shutil.rmtree(project.root / ".asv", ignore_errors=True)  # it has a torch
    assert done.returncode == 0, done.stdout + done.stderr
    rows = re.findall(r"^\| 2.*? \| (.*?) \|.*\| (.*) \|$", done.stdout, re.MULTILINE)
    found = [(commit, "peak: regression" in change) for commit, change in rows]
    assert found == [(commits[1][:8], False), (commits[2][:8], True)]
