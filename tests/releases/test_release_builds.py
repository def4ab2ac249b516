"""Real venvs and real pip, over stand-in wheels."""

import contextlib
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from packaging.version import Version

from leakbench._envs.builder import BuildError, PackageIndex, parse_index
from leakbench._envs.cache import cached_environments
from leakbench._releases.torch_builds import TorchRecipe, python_for
from leakbench._releases.versions import Release, resolve
from releases.stand_in_index import offline_variables, stand_in_index, write_stand_in
from support import COMMAND, environ, leakbench

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    for name, value in offline_variables(tmp_path, "1.0.0", "9.0.0").items():
        monkeypatch.setenv(name, value)


def imported_torch(recipe, said):
    with python_for(recipe, said.append) as python:
        assert not recipe.environment.remove()
        code = "import torch; print(torch.__version__)"
        return subprocess.check_output([python, "-I", "-c", code], text=True).strip()


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_two_builders_at_once_build_once_and_it_is_kept(tmp_path, monkeypatch):
    recipe, said = TorchRecipe(Release("torch", Version("1.0.0")), PackageIndex()), []
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(imported_torch, [recipe] * 2, [said] * 2)) == ["1.0.0"] * 2
    assert imported_torch(recipe, said) == "1.0.0"
    assert [line.split()[0] for line in said].count("Installing") == 1
    (listed,) = json.loads(leakbench("envs", "list", "--json", cwd=tmp_path).stdout)
    assert (listed["torch"], listed["state"]) == ("1.0.0", "ready")

    # Another release on PYTHONPATH would be measured under this one's name.
    monkeypatch.setenv("PYTHONPATH", str(write_stand_in(tmp_path, "torch", "9.0.0")))
    with pytest.raises(BuildError, match=r"torch 9\.0\.0 on PYTHONPATH"):
        imported_torch(recipe, said)


def test_a_killed_build_leaves_no_process_and_is_never_used(tmp_path):
    hold, pid_file = tmp_path / "hold", tmp_path / "pid"
    source = (
        "import os, pathlib, time\n__version__ = '1.1.0'\n"
        f"pathlib.Path({str(pid_file)!r}).write_text(str(os.getpid()))\n"
        f"while os.path.exists({str(hold)!r}): time.sleep(0.05)\n"
    )
    wheels = write_stand_in(tmp_path / "stand-in whéels", "torch", "1.1.0", source).parent
    hold.touch()
    arguments = ["run", "hidden_state", "--torch", "1.1.0", "--index-url", str(wheels)]
    with subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, env=environ()) as builder:
        try:
            wait_until(lambda: builder.poll() or (pid_file.exists() and pid_file.read_text()))
            children = psutil.Process(builder.pid).children(recursive=True)
        finally:
            builder.kill()
    assert int(pid_file.read_text()) in [child.pid for child in children]

    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(alive, children)))
    hold.unlink()
    (environment,) = cached_environments()
    assert environment.state() == "half-built"
    (environment.folder / "left-over").touch()
    assert (
        imported_torch(
            TorchRecipe(Release("torch", Version("1.1.0")), parse_index(str(wheels))), []
        )
        == "1.1.0"
    )
    assert environment.state() == "ready"
    assert not (environment.folder / "left-over").exists()


def test_a_chosen_index_is_the_only_source_and_may_hold_nightlies(tmp_path, monkeypatch):
    nightlies = ["1.2.0.dev20260101+cpu", "1.2.0.dev20260102+cpu"]
    project = stand_in_index(tmp_path / "nightly-stand-ins" / "torch", *nightlies)
    links = [f'<a href="{it.as_uri()}">{it.name}</a>' for it in project.iterdir()]
    (project / "index.html").write_text("<!DOCTYPE html>" + "".join(links))
    # pip's own configuration offers a newer torch, which must not win.
    config = tmp_path / "pip.conf"
    config.write_text(f"[global]\nfind-links = {(tmp_path / 'default-stand-ins').as_uri()}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    index = parse_index(project.parent.as_uri())
    recipe = TorchRecipe(resolve("torch", "latest", index), index)
    assert imported_torch(recipe, []) == nightlies[-1]
    assert recipe.environment != TorchRecipe(recipe.release, PackageIndex()).environment


def test_a_failed_build_names_its_cause_and_leaves_nothing(tmp_path):
    source = "raise OSError('no libstandin')"
    write_stand_in(tmp_path / "default-stand-ins", "torch", "1.3.0", source)
    done = leakbench("run", "hidden_state", "--torch", "1.3.0", "--json", cwd=tmp_path)
    (record,) = json.loads(done.stdout)
    assert (done.returncode, record["status"]) == (3, "failed")
    assert "OSError: no libstandin" in record["reason"]
    assert record["environment"]["torch"] is None
    assert cached_environments() == []


def test_two_wheels_of_one_name_get_an_environment_each(tmp_path):
    def built(night):
        source = f"__version__ = '1.0.0'\nnight = {night!r}\n"
        wheel = write_stand_in(tmp_path / f"n\u00efght {night}", "torch", "1.0.0", source)
        recipe = TorchRecipe(resolve("torch", str(wheel), PackageIndex()), PackageIndex())
        with python_for(recipe, print) as python:
            code = "import torch; print(torch.night)"
            return subprocess.check_output([python, "-I", "-c", code], text=True).strip()

    assert [built("monday"), built("tuesday")] == ["monday", "tuesday"]
