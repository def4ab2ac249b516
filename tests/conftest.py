import functools
import importlib.util
import os
import shutil

import pytest

import mock_cuda
from clones import Clone
from support import ROOT


@functools.cache
def _why_not(marker):
    if marker == "cuda":
        import torch

        return None if torch.cuda.is_available() else "no GPU"
    if marker == "mock_cuda":
        return mock_cuda.why_not()
    module = {"xla": "torch_xla", "jittor": "jittor"}[marker]
    if importlib.util.find_spec(module) or (ROOT / f".venv-{marker}" / "bin" / "python").exists():
        return None
    return f"no {module}: run `make {marker}`"


def pytest_runtest_setup(item):
    for marker in ("cuda", "mock_cuda", "xla", "jittor"):
        if item.get_closest_marker(marker) and (reason := _why_not(marker)):
            if marker in ("xla", "mock_cuda") and os.environ.get("LEAKBENCH_REQUIRE_XLA"):
                pytest.fail(reason)
            pytest.skip(reason)


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path)


@pytest.fixture(scope="module")
def shared_clone(tmp_path_factory):
    made = Clone(tmp_path_factory.mktemp("clone"))
    yield made
    shutil.rmtree(made.root / ".asv", ignore_errors=True)  # an environment is over a gigabyte


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if (path := next(found, None)) is None:
        pytest.skip("no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=path)
        yield chromium
        chromium.close()
