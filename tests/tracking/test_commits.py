"""--commits, on a toy library whose commits are really built."""

import json
import signal
import subprocess
import time

import psutil
import pytest

from leakbench._releases.commits import named_commits
from projects import GUILTY_LINE, LIBRARY, PYPROJECT, Project
from releases.stand_in_index import write_stand_in
from support import COMMAND, environ, in_process, load_records

BROKEN_IMPORT = {"mylib/__init__.py": "import torch\nraise ImportError('half written')\n"}
BROKEN_BUILD = {"pyproject.toml": PYPROJECT + "[oops\n"}
WHOLE_BUILD = {"pyproject.toml": PYPROJECT}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The peak rises in the sixth commit. The second does not build, the fourth does not import."""
    project = Project(tmp_path_factory.mktemp("history"))
    project.commits = [
        project.commit(64),
        project.commit(files=BROKEN_BUILD),
        project.commit(files=WHOLE_BUILD),
        project.commit(files=BROKEN_IMPORT),
        project.commit(64),
        project.commit(512),
        project.commit(files={"mylib/__init__.py": "# shifted\n" + LIBRARY.format(chunk=512)}),
    ]
    project.range = f"{project.commits[0]}..HEAD"
    project.write("mylib/__init__.py", "raise SystemExit('the work tree was imported')\n")
    return project


@pytest.mark.slow
def test_a_peak_is_bisected_past_broken_commits_to_its_line(history):
    before = history.state()
    done = history.leakbench("bisect", "memory/attend.py", "--commits", history.range)
    assert done.returncode == 0, done.stdout + done.stderr
    guilty, parent = (history.commits[number][:8] for number in (5, 4))
    assert f"{history.commits[3][:8]} failed: healthy: ImportError: half written" in done.stdout
    assert f"in commit {guilty} (Change 6); the commit before it is {parent}." in done.stdout
    first_line = done.stdout.partition("The peak rises")[2].splitlines()[1]
    assert f"mylib/__init__.py:9  {GUILTY_LINE}  (mm," in first_line
    assert history.state() == before


@pytest.mark.slow
def test_a_run_passes_over_broken_commits_and_every_view_has_their_order(history, tmp_path):
    # The user's own install and path must not take the commit's place.
    shadow = {"PYTHONPATH": f"{environ()['PYTHONPATH']}:{history.root}"}
    folder = tmp_path / "records"
    done = history.leakbench("run", "memory/", "--commits", history.range, "-o", folder, **shadow)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "could not be built" in done.stdout
    assert "ImportError: half written" in done.stdout
    (change,) = (line for line in done.stdout.splitlines() if ", at commit" in line)
    assert change.startswith(f"attend on cpu, at commit {history.commits[5][:8]}: peak")
    records = load_records(folder)
    assert [it["environment"]["project_commit"] for it in records] == history.commits
    assert not any(it["environment"]["project_dirty"] for it in records)
    report = history.leakbench("report", folder).stdout
    assert report.startswith(f"**attend on cpu, at commit {history.commits[5][:8]}")
    assert f"--commits {history.commits[5][:8]}" in report
    assert "leakbench run memory/attend.py " in report


@pytest.mark.slow
def test_a_commit_that_was_named_and_is_broken_fails_the_run(history):
    done = history.leakbench("run", "memory/", "--commits", history.commits[1])
    assert done.returncode == 3, done.stdout + done.stderr


@pytest.mark.slow
def test_a_broken_commit_at_the_change_leaves_a_range_and_blames_nobody(project):
    first = project.commit(64)
    project.commit(files=BROKEN_IMPORT)
    project.commit(512)
    done = project.leakbench("bisect", "memory/attend.py", "--commits", f"{first}..", "--json")
    assert done.returncode == 1
    assert "No commit can be named" in done.stderr
    found = [(it["status"], it["first_changed"]) for it in json.loads(done.stdout)]
    assert found == [("clean", False), ("failed", False), ("clean", False)]


@pytest.mark.slow
def test_a_change_is_followed_into_a_merge_in_a_project_that_is_no_package(project):
    (project.root / "pyproject.toml").write_text("[tool.ruff]\n")
    first = project.commit(64)
    project.git("checkout", "--quiet", "-b", "feature")
    guilty = project.commit(512)
    project.commit(files={"notes": "innocent"})
    project.git("checkout", "--quiet", "main")
    project.commit(files={"readme": "innocent"})
    project.git("merge", "--quiet", "--no-edit", "feature")
    done = project.leakbench("bisect", "memory/attend.py", "--commits", f"{first}..main", "--json")
    assert done.returncode == 0, done.stderr
    assert [it["commit"] for it in json.loads(done.stdout) if it["first_changed"]] == [guilty]
    assert f"the merge {project.git('rev-parse', 'HEAD')[:8]}" in done.stderr


@pytest.mark.slow
def test_a_merge_that_adds_to_its_branchs_rise_is_named_too(project):
    (project.root / "pyproject.toml").unlink()
    first = project.commit(64)
    project.git("checkout", "--quiet", "-b", "feature")
    branch = project.commit(128)
    project.git("checkout", "--quiet", "main")
    project.git("merge", "--quiet", "--no-ff", "--no-commit", "feature")
    merge = project.commit(512)
    done = project.leakbench("bisect", "memory/attend.py", "--commits", f"{first}..main", "--json")
    named = [it["commit"] for it in json.loads(done.stdout) if it["first_changed"]]
    assert named == [branch, merge]


@pytest.mark.slow
def test_a_partial_clone_is_built_whole_and_a_submodule_once_it_is_there(project, tmp_path):
    inner = Project(tmp_path, "inner")
    inner.commit(64)
    from_files = "-c", "protocol.file.allow=always"
    project.git(*from_files, "submodule", "--quiet", "add", inner.root.as_uri(), "vendor")
    (project.root / "pyproject.toml").unlink()
    old = project.commit(files={"mylib.py": "from vendor.mylib import attend  # old\n"})
    project.commit(files={"mylib.py": "from vendor.mylib import attend\n"})
    project.git("config", "uploadpack.allowFilter", "true")
    project.git("clone", "--quiet", "--filter=blob:none", project.root.as_uri(), tmp_path / "part")
    scenario = (project.root / "memory/attend.py").read_text()
    project.root = tmp_path / "part"
    project.write("memory/attend.py", scenario)
    command = "run", "memory", "--commits", old
    assert "No module named 'vendor.mylib'" in project.leakbench(*command).stdout
    project.git(*from_files, "submodule", "--quiet", "update", "--init")
    assert project.leakbench(*command).returncode == 0


@pytest.mark.slow
def test_a_pull_request_is_held_against_its_fork_point(project):
    base = project.commit(64)
    project.git("branch", "harmless")
    project.git("checkout", "--quiet", "-b", "greedy")
    project.commit(512)
    project.git("checkout", "--quiet", "harmless")
    project.commit(files={"notes": ""})
    project.git("checkout", "--quiet", "main")
    project.commit(8)  # against this one, both branches would seem to need more
    flags = "--run", "memory/", "--fail-on-regression"
    passed, failed = (
        project.leakbench("compare", "main", it, *flags) for it in ("harmless", "greedy")
    )
    assert (passed.returncode, failed.returncode) == (0, 1), passed.stderr + failed.stderr
    project.write("gpu.py", "SCENARIO = {'backends': ['cuda']}\ndef healthy(run):\n    yield\n")
    unmeasured = project.leakbench("compare", "main", "harmless", "--run", "gpu.py", flags[-1])
    assert unmeasured.returncode == 1
    assert passed.stdout.startswith("**The memory check passes**")
    assert failed.stdout.splitlines()[0].endswith(f"against {base[:8]}.")
    assert "| mylib/\\_\\_init\\_\\_.py:9 | scores = part @ queries.T | mm |" in failed.stdout


@pytest.mark.slow
def test_what_a_commit_needs_is_installed_beside_torch_and_its_tags_are_seen(project, tmp_path):
    write_stand_in(tmp_path / "wheels", "toy_helper", "1.2")
    setup = (
        "import subprocess, setuptools\n"
        "tag = subprocess.check_output(['git', 'describe', '--tags'], text=True).strip()\n"
        "needs = ['toy_helper>=1', 'torch', 'absent; python_version < \"3\"']\n"
        "setuptools.setup(name='mylib', version=tag, packages=['mylib'], install_requires=needs)\n"
    )
    (project.root / "pyproject.toml").unlink()
    library = "import toy_helper\n" + LIBRARY.format(chunk=64)
    project.commit(files={"setup.py": setup, "mylib/__init__.py": library})
    project.git("tag", "3.1")
    project.commit(
        files={"setup.py": setup.replace("'torch'", "'torch<2'").replace("=tag", "='4'")}
    )
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": (tmp_path / "wheels").as_uri()}
    done = project.leakbench("run", "memory/", "--commits", "3.1..HEAD", "--json", **offline)
    tagged, old_torch = json.loads(done.stdout)
    assert tagged["status"] == "clean", tagged["reason"]
    assert tagged["environment"]["project_dependencies"] == "toy-helper==1.2"
    assert "it needs torch<2" in old_torch["reason"]


@pytest.mark.slow
def test_a_scenario_that_gets_round_the_build_fails_instead_of_taking_its_commit(project):
    old = project.commit(64)
    project.commit(512)
    scenario = (project.root / "memory/attend.py").read_text()
    project.write("memory/sly.py", f"import sys\nsys.path.insert(0, '.')\n{scenario}")
    project.write("memory/alone.py", "SCENARIO = {}\ndef healthy(run):\n    yield\n")
    done = project.leakbench("run", "memory/sly.py", "memory/alone.py", "--commits", old, "--json")
    sly, alone = json.loads(done.stdout)
    assert "mylib/__init__.py came from the work tree" in sly["reason"]
    assert "imports nothing of commit" in alone["reason"]
    assert sly["variants"]["healthy"]["peak_bytes"] is None


@pytest.mark.slow
def test_a_kill_loses_no_record_and_leaves_no_build_running(project, tmp_path):
    first = project.commit(64)
    building = tmp_path / "building"
    project.commit(
        files={"setup.py": f"import time\nopen({str(building)!r}, 'w')\ntime.sleep(600)"}
    )
    command = [*COMMAND, "run", "memory/", "--commits", f"{first}..HEAD", "-o", tmp_path / "out"]
    variables = environ(**project.variables)
    with subprocess.Popen(command, cwd=project.root, env=variables) as running:
        try:
            while not (building.exists() and list(tmp_path.glob("out/*.json"))):
                assert running.poll() is None
                time.sleep(0.1)
            family = psutil.Process(running.pid).children(recursive=True)
        finally:
            running.send_signal(signal.SIGKILL)
    _, alive = psutil.wait_procs(family, timeout=60)
    assert [it for it in alive if it.status() != psutil.STATUS_ZOMBIE] == []
    assert [it["environment"]["project_commit"] for it in load_records(tmp_path / "out")] == [first]


def test_a_range_is_one_line_of_descent_whichever_way_it_was_merged(project):
    root = project.commit(64)
    project.git("checkout", "--quiet", "-b", "feature")
    early = project.commit(files={"a": ""})
    project.git("checkout", "--quiet", "main")
    main = project.commit(files={"b": ""})

    def line(text):
        return [commit.hash for commit in named_commits(project.root, text)]

    assert line("main..feature") == line("main...feature") == [root, early]
    assert line(f"main..{root}") == [root, main]
    project.git("checkout", "--quiet", "feature")
    project.git("merge", "--quiet", "--no-edit", "main")
    # `early` lacks main's change, so beside main it would get the blame for undoing it.
    assert line("main..") == [main, project.git("rev-parse", "HEAD")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run memory --commits nowhere..HEAD", "has no commit 'nowhere'"),
        ("run memory --commits=--all", "has no commit"),
        ("run memory --commits a..b..c", "a range such as"),
        ("run --commits HEAD", "scenario files of your own"),
        ("run memory --commits HEAD --torch 2.9.0", "leave out --torch"),
        ("run nothing/", "No such file"),
        ("run mylib", "holds no scenario file"),
        ("bisect memory --commits HEAD~1..HEAD", "is a folder"),
        ("bisect memory/attend.py --commits HEAD", "a search needs a range"),
        ("compare HEAD HEAD~1 --run memory", "nothing can be compared"),
        ("compare HEAD~1 HEAD --jobs 1", "give --run"),
        ("run memory --torch missing.whl", "no such file"),
        ("accept", "no finished night"),
    ],
)
def test_a_wrong_call_is_one_line_and_builds_nothing(project, tmp_path, arguments, cause):
    project.commit(64)
    project.commit(128)
    done = in_process(*arguments.split(), cwd=project.root, **project.variables)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert cause in line
    assert not (tmp_path / "cäche").exists()
