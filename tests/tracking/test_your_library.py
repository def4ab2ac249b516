"""A library's own repository, tracked by a leakbench that is installed elsewhere."""

import json
import shutil
import subprocess
import sys

import pytest

import leakbench
from leakbench._base.errors import UsageError
from leakbench._records.environment import project_environment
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
        shutil.copy(ROOT / "scenarios/hidden_state.py", self.site / "leakbench/scenarios")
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


def test_a_file_has_its_repositorys_commit_and_is_dirty_only_through_edits(library, tmp_path):
    read, file = project_environment.__wrapped__, library.root / "bench.py"
    assert read(file) == {}
    commit = library.commit(1)
    (library.root / "untracked.py").touch()
    assert read(file) == {"project_commit": commit, "project_dirty": False}
    assert read(library.root / "untracked.py")["project_dirty"]
    (library.root / "mylib.py").write_text("")
    assert read(file)["project_dirty"]
    assert read(tmp_path / "outside.py") == {}


def test_under_their_asv_a_record_has_the_commit_that_was_installed(library, monkeypatch):
    earlier, _ = library.commit(1), library.commit(2)
    (library.root / "mylib.py").write_text("")
    monkeypatch.setenv("ASV_PROJECT", "mylib")
    monkeypatch.setenv("ASV_COMMIT", earlier)
    found = project_environment.__wrapped__(library.root / "bench.py")
    assert found == {"project_commit": earlier, "project_dirty": False}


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
