"""What the wheel is told to hold. tests/core/test_install.py builds and runs one."""

import pytest

from support import ROOT

tomllib = pytest.importorskip("tomllib")


def test_every_package_is_listed_and_every_other_file_is_package_data():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    files = [
        path.relative_to(ROOT / "tools")
        for path in (ROOT / "tools" / "leakbench").rglob("*.*")
        if "__pycache__" not in path.parts
    ]
    packages = {".".join(path.parent.parts) for path in files}
    assert set(settings["packages"]) == {*packages, "leakbench.scenarios"}
    shipped = ["*.py", *settings["package-data"]["*"]]
    assert [path for path in files if not any(map(path.match, shipped))] == []
