"""Which torch `make` and asv take, and what is said before it is downloaded."""

import functools
import http.server
import platform
import shutil
import subprocess
import sys
import sysconfig
import threading

import pytest
from asv.environment import EnvironmentUnavailable

import install
from leakbench._base import versions
from leakbench._tracking.environments import fit
from releases.stand_in_index import offline_variables, write_stand_in
from support import ROOT, environ

XLA = {"torch": versions.XLA, "torch_xla": versions.XLA}


@pytest.fixture
def machine(monkeypatch):
    def pretend(system, architecture):
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "machine", lambda: architecture)

    return pretend


@pytest.mark.parametrize(
    ("offered", "taken"),
    [
        ("2.16.0 2.13.0 2.9.0", "2.13.0"),
        ("2.16.0 2.15.0", "2.15.0"),  # Python 3.15
        ("2.11.0 2.10.0 2.9.1 2.8.0", "2.11.0"),  # macOS 13
        ("2.2.2 2.2.1", None),  # an Intel Mac
    ],
)
def test_the_torch_nearest_to_the_pin_is_taken(offered, taken):
    assert versions.nearest_torch(offered.split(), "2.13.0") == taken


def test_asv_takes_a_torch_that_pip_offers_for_its_python(tmp_path, monkeypatch):
    for name, value in offline_variables(tmp_path, "9.1.0+cpu", "9.2.0").items():
        monkeypatch.setenv(name, value)
    assert fit("3.99", {"torch": versions.TORCH}) == {"torch": "9.1.0"}


@pytest.mark.parametrize(
    ("system", "architecture", "python", "cause"),
    [
        ("Linux", "x86_64", "3.14", "Python 3.14"),
        ("Linux", "aarch64", "3.11", "Linux aarch64"),
        ("Darwin", "arm64", "3.12", "Darwin arm64"),
    ],
)
def test_asv_leaves_xla_out_where_it_has_no_wheel(machine, system, architecture, python, cause):
    machine(system, architecture)
    with pytest.raises(EnvironmentUnavailable, match=f"has no wheel for {cause};"):
        fit(python, XLA)


def test_only_a_tpu_gets_libtpu(machine, monkeypatch):
    machine("Linux", "x86_64")
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    assert fit("3.11", XLA) == XLA
    monkeypatch.setenv("PJRT_DEVICE", "TPU")
    assert fit("3.11", XLA) == XLA | {"libtpu": versions.LIBTPU}


def test_the_users_torch_is_used_except_for_development(tmp_path, monkeypatch):
    for name, value in offline_variables(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    python, theirs = ".venv/bin/python", install.installed_torch(sys.executable)
    assert install.installed_torch(python) is None
    assert install.choose_torch(python, "", pinned=False) == theirs
    assert install.installed_torch(python) == theirs
    path = subprocess.check_output([python, "-I", "-c", "import sys; print(*sys.path)"], text=True)
    assert path.index(str(ROOT / "tools")) < path.index(sysconfig.get_path("purelib"))
    assert install.choose_torch(python, "", pinned=True) == versions.TORCH
    assert install.installed_torch(python) is None
    assert install.choose_torch(python, "9.9.9", pinned=False) == "9.9.9"


def test_the_size_of_a_download_comes_from_the_index(tmp_path, monkeypatch, capsys):
    wheel = write_stand_in(tmp_path / "wheels", "stand_in", "1.0")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=wheel.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        links = {"PIP_FIND_LINKS": f"http://127.0.0.1:{server.server_port}/", "no_proxy": "*"}
        for name, value in (offline_variables(tmp_path) | links).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(install, "LARGE_DOWNLOAD", 0)
        try:
            install.announce_download(sys.executable, ["stand_in"])
        finally:
            server.shutdown()
    size = install.format_bytes(wheel.stat().st_size)
    assert f"About to download {size} for stand_in" in capsys.readouterr().out


@pytest.mark.skipif(
    bool(shutil.which("nvidia-smi") or shutil.which("rocm-smi")), reason="there may be a GPU"
)
def test_the_cuda_run_refuses_without_a_gpu_before_it_installs(tmp_path):
    command = [ROOT / ".ci/cuda", "touch", tmp_path / "installed"]
    done = subprocess.run(command, env=environ(), capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("make test-cuda needs a GPU")
    assert not (tmp_path / "installed").exists()
