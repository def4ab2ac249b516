"""A record has a commit only if that commit's code is what ran."""

import json
import os
import shutil

import pytest

from leakbench._records.project import OtherCodeError, confirmed, project_commit
from projects import Project
from support import environ


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.head = project.commit(64, {"mylib/settings.json": "1", "mylib/kernel.cpp": ""})
    project.scenario = project.root / "memory/attend.py"
    return project


def install(project, folder):
    shutil.copytree(project.root / "mylib", folder / "mylib")
    return {"mylib": str(folder / "mylib/__init__.py")}


def found(project, modules):
    commit = confirmed(project_commit(project.scenario), project.scenario, modules)
    return commit.hash, commit.is_edited


def test_only_the_projects_own_edits_mark_a_commit_as_edited(project, tmp_path):
    modules = {"mylib": str(project.root / "mylib/__init__.py")}
    project.write("memory/_helper.py", "")
    project.write("mylib/new.py", "")
    helper = {"_helper": str(project.root / "memory/_helper.py")}
    assert found(project, modules | helper) == (project.head, False)
    assert found(project, {"mylib.new": str(project.root / "mylib/new.py")}) == (project.head, True)
    project.write("mylib/__init__.py", "")
    assert found(project, modules) == (project.head, True)
    assert project_commit(tmp_path / "outside.py") is None


@pytest.mark.parametrize(
    "place", ["site-packages", "mÿ lib/.venv/lib/site-packages", "target", "mÿ lib/.venv/other"]
)
@pytest.mark.parametrize("changed", ["mylib/__init__.py", "mylib/settings.json"])
def test_an_installed_copy_counts_only_while_it_is_the_commits(project, tmp_path, place, changed):
    project.head = project.commit(files={".gitignore": ".venv\n"})
    modules = install(project, tmp_path / place)
    assert found(project, modules) == (project.head, False)
    project.commit(files={changed: "2"})
    with pytest.raises(OtherCodeError, match=f"{changed} came from an installed copy"):
        found(project, modules)


def test_a_copy_with_a_module_that_the_commit_has_deleted_is_not_the_commits(project, tmp_path):
    project.commit(files={"mylib/tuning.py": ""})
    modules = install(project, tmp_path / "site-packages")
    (tmp_path / "site-packages/mylib/generated.py").touch()
    modules |= {"mylib.generated": str(tmp_path / "site-packages/mylib/generated.py")}
    (project.root / "mylib/tuning.py").unlink()
    head = project.commit()
    assert found(project, modules) == (head, False)
    with pytest.raises(OtherCodeError, match=r"mylib/tuning\.py"):
        found(project, modules | {"mylib.tuning": str(tmp_path / "site-packages/mylib/tuning.py")})


def test_a_copy_under_the_packages_old_name_is_not_the_commits(project, tmp_path):
    modules = install(project, tmp_path / "site-packages")
    info = tmp_path / "site-packages/mylib-1.0.dist-info"
    info.mkdir()
    (info / "direct_url.json").write_text(json.dumps({"url": project.root.as_uri()}))
    (info / "RECORD").write_text("mylib/__init__.py,,\n")
    project.git("mv", "mylib", "newlib")
    project.commit(files={"newlib/__init__.py": "changed = True"})
    with pytest.raises(OtherCodeError):
        found(project, modules)


def test_line_endings_are_no_difference(project, tmp_path):
    modules = install(project, tmp_path / "site-packages")
    copy = tmp_path / "site-packages/mylib/__init__.py"
    copy.write_bytes(copy.read_bytes().replace(b"\n", b"\r\n"))
    assert found(project, modules) == (project.head, False)


def test_a_folder_that_is_named_after_a_dependency_is_not_its_source(project):
    head = project.commit(files={"tests/pytest/__init__.py": "", "scripts/json.py": ""})
    assert found(project, {"pytest": pytest.__file__, "json": json.__file__}) == (head, False)


def test_an_extension_that_is_older_than_its_source_is_not_the_commits(project):
    project.write("mylib/kernel.so", "")
    modules = {"mylib.kernel": str(project.root / "mylib/kernel.so")}
    assert found(project, modules) == (project.head, False)
    os.utime(project.root / "mylib/kernel.so", (1, 1))
    with pytest.raises(OtherCodeError, match=r"compiled before mylib/kernel\.cpp"):
        found(project, modules)


def test_a_checkout_during_the_run_costs_the_record_its_commit(project):
    at_the_start = project_commit(project.scenario)
    project.commit(128)
    with pytest.raises(OtherCodeError, match="checked out while"):
        confirmed(at_the_start, project.scenario, {})


def test_under_asv_it_is_the_commit_that_was_installed(project, tmp_path, monkeypatch):
    modules = install(project, tmp_path / "env/site-packages")
    project.commit(128)
    project.write("mylib/__init__.py", "")
    monkeypatch.setenv("ASV_PROJECT", "mylib")
    monkeypatch.setenv("ASV_COMMIT", project.head)
    monkeypatch.setenv("ASV_ENV_DIR", str(tmp_path / "env"))
    assert found(project, modules) == (project.head, False)


@pytest.mark.slow
def test_a_stale_install_is_measured_without_a_commit_and_a_night_says_so(project, tmp_path):
    install(project, tmp_path / "site-packages")
    project.commit(512)
    path = {"PYTHONPATH": f"{environ()['PYTHONPATH']}:{tmp_path / 'site-packages'}"}
    done = project.leakbench("nightly", "memory/", "--no-resident", **path)
    assert done.returncode == 1, done.stderr
    assert "not tonight's code" in done.stdout
    assert project.leakbench("accept", "memory/").returncode == 2
    (record,) = json.loads(project.leakbench("report", "--format", "json").stdout)
    assert record["status"] == "clean"
    assert "project_commit" not in record["environment"]
    assert "came from an installed copy" in record["notes"][0]
