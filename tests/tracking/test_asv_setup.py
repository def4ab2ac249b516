"""asv's configuration, the benchmarks that it finds, and its files."""

import json
import re
import subprocess
import sys

import pytest

from leakbench._base import versions
from leakbench._tracking.benchmarks import selection
from leakbench._tracking.nights import set_aside_asv_files
from support import ROOT, environ

pytest.importorskip("asv")


def test_there_are_two_environments_with_the_installers_pins():
    from asv.config import Config
    from asv.environment import get_environments

    import leakbench._tracking.environments  # noqa: F401

    environments = list(get_environments(Config.load(str(ROOT / "asv.conf.json")), None))
    pins = [
        " ".join(f"{name}=={pin}" for name, pin in it.requirements.items() if pin)
        for it in environments
    ]
    assert pins[0] == f"torch=={versions.TORCH}"
    assert pins[1:] == [f"torch=={versions.XLA} torch_xla=={versions.XLA}"]
    # Stored results are filed under this name.
    python = versions.THIS_PYTHON
    assert environments[0].name == f"virtualenv-py{python}-numpy-psutil-torch{versions.TORCH}"


@pytest.mark.parametrize(
    ("arguments", "patterns"),
    [
        ("run", [""]),
        ("run -E existing:python -eb one --bench=two", ["one", "two"]),
        ("continuous --bench one HEAD~1 HEAD", ["one"]),
        ("run -ek", []),
        ("run --skip-existing-successful", []),
        ("find HEAD~9..HEAD scenarios.one.track_peak", []),
    ],
)
def test_only_what_asv_is_sure_to_run_is_measured_ahead(arguments, patterns):
    assert selection(["python", "-m", "asv", *arguments.split()]) == patterns


def test_what_asvs_environments_import_needs_no_library_but_psutil():
    code = (
        "import sys; before = set(sys.modules)\n"
        "import leakbench._tracking.measure, leakbench._tracking.benchmarks\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    imported = subprocess.check_output([sys.executable, "-c", code], env=environ(), text=True)
    libraries = set(imported.split()) - sys.stdlib_module_names
    assert {name for name in libraries if name[0] != "_"} <= {"leakbench", "psutil"}


@pytest.mark.parametrize(
    ("backends", "code", "status"), [([], 0, "skipped"), (["--backend", "xla"], 1, "failed")]
)
def test_without_a_wheel_xla_is_skipped_unless_it_is_named(clone, backends, code, status):
    clone.edit("scenarios/tiny.py", '"cpu", "cuda", "xla"', '"xla"')
    (clone.root / "on_arm.py").write_text(
        "import platform\nplatform.machine = lambda: 'aarch64'\n"
        "from leakbench._cli.app import main\nmain()\n"
    )
    done = clone.run("on_arm", "nightly", "tiny", *backends)
    assert done.returncode == code, done.stderr
    line = f"tiny on xla: {status}: torch_xla {versions.XLA} has no wheel for"
    assert line in done.stdout.replace("\\", "")
    assert not (clone.root / ".asv/env").exists()


def test_each_scenario_has_cells_for_its_backends_and_they_import_nothing_heavy(clone):
    clone.add_scenario("cpu_only")
    clone.edit("scenarios/cpu_only.py", ', "cuda", "xla"]', '], "version": 7')
    found = clone.root / "found.json"
    arguments = ("discover", clone.root / "benchmarks", found)
    done = clone.run("asv.benchmark", *arguments, variables={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr
    assert "leakbench._tracking.measure" in done.stderr
    assert not re.search(r"\| +(torch|pandas|rich|typer)$", done.stderr, re.M)
    benchmarks = {it["name"]: it for it in json.loads(found.read_text())}
    assert len(benchmarks) == 8
    peak = benchmarks["scenarios.cpu_only.track_peak"]
    assert (peak["params"], peak["version"]) == ([["'cpu'"], ["'leaky'", "'fixed'"]], "7")
    assert benchmarks["scenarios.tiny.track_status"]["params"] == [["'cpu'", "'cuda'", "'xla'"]]


def test_damaged_asv_files_are_renamed_and_never_overwritten(tmp_path):
    (tmp_path / "machine.json").write_text('{"version": 1, "machine": "box"}')
    (tmp_path / "later-format.json").write_text('{"version": 3}')
    damaged = ["", '{"version": 2}', "[]"]
    for text in damaged:
        (tmp_path / "abc-env.json").write_text(text)
        (line,) = set_aside_asv_files(tmp_path)
        assert "abc-env.json" in line
    assert [path.read_text() for path in sorted(tmp_path.glob("*.corrupt*"))] == damaged
    assert len(list(tmp_path.glob("*.json"))) == 2


def test_asv_allows_resident_figures_their_noise_and_no_others(clone):
    clone.add_scenario("pool")
    clone.edit("scenarios/pool.py", '{"backends"', '{"kind": "retention", "backends"')
    commits = clone.git("rev-parse", "HEAD"), clone.commit()
    params = [["'cpu'", "'xla'"], ["'leaky'", "'fixed'"]]
    names = ["scenarios.tiny.track_peak", "scenarios.pool.track_peak"]
    files = {
        "benchmarks": {it: {"name": it, "params": params, "unit": "bytes"} for it in names},
        "box/machine": {"machine": "box", "version": 1},
    }
    for commit, values in zip(commits, ([100] * 4, [130, 160] * 2), strict=True):
        files[f"box/{commit[:8]}-env"] = {
            **{"commit_hash": commit, "date": 0, "env_name": "env", "python": "3"},
            **{"params": {"machine": "box"}, "requirements": {}},
            "result_columns": ["result", "params", "version"],
            "results": {name: [values, params, "1"] for name in names},
        }
    (clone.root / "results/asv/box").mkdir(parents=True)
    for name, content in files.items():
        (clone.root / f"results/asv/{name}.json").write_text(json.dumps({"version": 2} | content))
    done = clone.asv("compare", "--only-changed", *commits)
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"scenarios\.(\w+)\.track_peak\('(\w+)', '(\w+)'\)", done.stdout)) == {
        *(("tiny", backend, "leaky") for backend in ("cpu", "xla")),
        *((name, backend, "fixed") for name in ("tiny", "pool") for backend in ("cpu", "xla")),
    }
