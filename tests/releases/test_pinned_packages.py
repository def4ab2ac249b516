"""Scenarios that pin packages: real pip and workers, over stand-in wheels and two real leaks."""

import importlib.metadata
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from leakbench._scenario.catalogue import find_scenario
from releases.stand_in_index import offline_variables, write_stand_in
from support import environ, leakbench, write_scenario

pytestmark = pytest.mark.slow

LIBRARY = (
    "import helper\nseen = []\ndef log(it):\n    seen.append(it if {leaks} else seen.clear())\n"
)
LOOP = """
    import my_lib
    def {}(run):
        for _ in range(run.steps):
            my_lib.log(torch.ones(1024))
            yield
"""
RELEASES = {"leaky": ["my_lib==1.1"], "fixed": ["my_lib==1.3"]}
QUICK = "--steps", 48, "--jobs", 1


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """Releases 1.1 and 1.2 leak, and the leak is back in the newest."""
    folder = tmp_path_factory.mktemp("pinned")
    variables, wheels = offline_variables(folder, "1.0.0"), folder / "default-stand-ins"
    write_stand_in(wheels, "helper", "3.0")
    for version in ("1.0", "1.1", "1.2", "1.3", "1.4"):
        source = LIBRARY.format(leaks=version not in ("1.0", "1.3"))
        write_stand_in(
            wheels, "my_lib", version, source, ["torch", "torchvision", "numpy", "helper"]
        )
    write_stand_in(wheels, "picky", "1.0", requires=["torch<2"])
    return variables


@pytest.fixture
def command(tmp_path, variables):
    return lambda *arguments: leakbench(*arguments, cwd=tmp_path, **variables)


def test_two_runs_at_once_install_each_release_once_and_beside_torch(command, tmp_path):
    path = write_scenario(tmp_path, "mine", LOOP.format("workload"), releases=RELEASES)
    command("envs", "remove", "--all")
    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(command, "run", path, *QUICK, "--json", "--no-resident")
        report = command("report", path, *QUICK)
    done = running.result()
    said = re.findall(r"Installing (\S+)", done.stderr + report.stderr)
    assert sorted(said) == ["my-lib==1.1", "my-lib==1.3"]
    (record,) = json.loads(done.stdout)
    assert record["status"] == "reproduced"
    assert record["packages"] == {"leaky": {"my-lib": "1.1"}, "fixed": {"my-lib": "1.3"}}
    assert record["environment"]["torch"] == importlib.metadata.version("torch")
    assert "my-lib 1.1 → 1.3" in report.stdout.splitlines()[0]
    assert '#     "my-lib==1.1",' in report.stdout
    cache = next(tmp_path.parent.glob("pinned*/cäche dir/leakbench/envs"))
    installed = {it.name for it in cache.glob("my-lib-1.1-*/lib/*/site-packages/*.dist-info")}
    assert installed == {"my_lib-1.1.dist-info", "helper-3.0.dist-info"}
    assert command("envs", "remove", "my_lib==1.1").stdout.count("Removed") == 1
    (left,) = json.loads(command("envs", "list", "--json").stdout)
    assert left["packages"] == {"my-lib": "1.3"}


def test_bisect_names_the_release_in_which_a_users_loop_began_to_leak(command, tmp_path):
    path = write_scenario(tmp_path, "mine", LOOP.format("healthy"))
    done = command("bisect", path, "--package", "my_lib==1.0..1.2", *QUICK)
    assert "from clean to unexpected_leak in my-lib 1.1;" in done.stdout, done.stderr


def test_a_leak_that_returns_in_the_newest_release_fails_the_run(command, tmp_path):
    path = write_scenario(tmp_path, "mine", LOOP.format("workload"), releases=RELEASES)
    done = command("run", path, "--newest", "--no-resident", *QUICK)
    assert "my-lib 1.4 → 1.3: reproduced (expected clean)" in done.stdout
    assert done.returncode == 1


def test_a_package_installs_nothing_for_scenarios_that_were_not_asked_for(command):
    done = command("run", "--tag", "sparse", "--package", "helper==3.0", "--no-resident", "--json")
    records = {it["scenario"]: it for it in json.loads(done.stdout)}
    assert records["pyg_graph_unet"]["status"] == "skipped"
    assert records["csr_product"]["packages"]["leaky"] == {"helper": "3.0"}
    assert re.findall(r"Installing (\S+)", done.stderr) == ["helper==3.0.0"]


def test_what_is_installed_is_used_and_what_cannot_be_fails_with_the_cause(command, tmp_path):
    pins = {
        "here": f"psutil=={importlib.metadata.version('psutil')}",
        "gone": "my_lib==0.9",
        "other_torch": "picky==1.0",
    }
    body = "def healthy(run):\n    while True:\n        yield\n"
    paths = [write_scenario(tmp_path, name, body, needs=[pin]) for name, pin in pins.items()]
    done = command("run", *paths, "--json", "--no-resident", *QUICK)
    here, gone, other_torch = json.loads(done.stdout)
    assert [it["status"] for it in (here, gone, other_torch)] == ["clean", "failed", "failed"]
    assert "No matching distribution found for my-lib==0.9" in gone["reason"]
    assert "depends on torch<2" in other_torch["reason"]
    assert not re.search("psutil|picky|my-lib-0.9", command("envs", "list", "--json").stdout)


def test_a_watched_jobs_record_has_the_version_of_the_library_at_fault(tmp_path):
    wheel = write_stand_in(tmp_path, "my_lib", "1.1", LIBRARY.format(leaks=True).partition("\n")[2])
    site = tmp_path / "site-packages"
    subprocess.run([sys.executable, "-m", "zipfile", "-e", wheel, site], check=True)
    (tmp_path / "job.py").write_text(
        f"import sys; sys.path.append({str(site)!r})\nimport leakbench, my_lib\n"
        "for _ in leakbench.watch(range(200), output='out'):\n    my_lib.log(bytearray(2**18))\n"
    )
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, env=environ(), check=True)
    (record,) = (json.loads(it.read_bytes()) for it in (tmp_path / "out").glob("*.json"))
    assert record["packages"] == {"observed": {"my-lib": "1.1"}}


def test_two_real_leaks_reproduce_as_scripts_from_an_empty_cache(tmp_path):
    """These are downloaded: 5 MiB in all."""
    names = "tensordict_last_op_chain", "vq_ema_graph"
    cache = str(tmp_path / "cache")
    for scenario in map(find_scenario, names):
        script = [sys.executable, scenario.path, "--no-resident", "--json"]
        variables = environ(XDG_CACHE_HOME=cache)
        (record,) = json.loads(subprocess.check_output(script, cwd=tmp_path, env=variables))
        assert record["status"] == "reproduced", record["reason"]
        assert scenario.facts.holder in record["variants"]["leaky"]["holders"][0]["path"]
