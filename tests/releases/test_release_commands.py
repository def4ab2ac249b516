"""What --torch, bisect and envs do without building anything."""

import importlib.metadata
import json

import pytest

from leakbench._base.files import try_lock
from leakbench._envs.builder import parse_index
from leakbench._envs.cache import CachedEnvironment, Stamp
from releases.stand_in_index import offline_variables
from support import in_process, leakbench, write_scenario

HERE = importlib.metadata.version("torch").partition("+")[0]


@pytest.fixture
def command(tmp_path):
    variables = offline_variables(tmp_path, "2.9.0", "2.13.0")
    return lambda *arguments: leakbench(*arguments, cwd=tmp_path, **variables)


def made_up_environment(tmp_path, name, *, whole=True):
    environment = CachedEnvironment(tmp_path / "cäche dir" / "leakbench" / "envs" / name)
    environment.python.parent.mkdir(parents=True)
    environment.python.write_text("stand-in")
    if whole:
        environment.write_stamp(Stamp(dict([name.split("-")[:2]]), "[bold]stand-ins", 2048))
    return environment


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --torch 2.9.0 --torch newest", "needs a release"),
        ("run --torch 2.9.0..2.13.0", "leakbench bisect"),
        ("run --torch 2.9.0 --python python3", "give one of them"),
        ("run --index-url .", "give a release with --torch"),
        ("run --torch 2.9.0 --index-url nowhere", "a URL or a folder of wheels"),
        ("run --torch latest --index-url .", "cannot list torch's releases"),
        ("bisect mark_dirty_view --torch 2.9.0", "needs a range"),
        ("bisect mark_dirty_view --torch 2.9..2.9.0", "both ends are 2.9.0"),
        ("bisect mark_dirty_view --torch 2.9.0..2.31.0", "no torch 2.31.0"),
        ("bisect jittor_global_lr --torch 2.9.0..2.13.0", "uses jittor"),
        ("bisect xla_missing_sync --torch 2.9.0..2.13.0", "cannot be bisected on cpu"),
        ("run --package tensordict", "needs NAME==RELEASE"),
        ("run --package=--pre==1.0", "needs NAME==RELEASE"),
        ("run --package a==1.0 --torch 2.9.0", "one package"),
        ("run --package a==1.0 --newest", "leave out --torch, --package"),
        ("run hidden_state --newest", "is for released leaks"),
        ("run --all --newest", "is for released leaks"),
        ("bisect hidden_state", "needs a range"),
        ("bisect hidden_state --package absent==1..2", "cannot list absent's releases"),
        ("envs remove", "--all"),
        ("envs remove ..", "unknown environment"),
    ],
)
def test_a_wrong_call_is_one_line_and_installs_nothing(tmp_path, arguments, cause):
    variables = offline_variables(tmp_path, "2.9.0", "2.13.0")
    done = in_process(*arguments.split(), cwd=tmp_path, **variables)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert cause in line
    assert not (tmp_path / "cäche dir").exists()


def test_an_index_is_named_without_its_password():
    index = parse_index("https://me:s3cret@wheels.invalid/cpu/")
    assert index.label == "https://wheels.invalid/cpu"
    assert "s3cret" not in " ".join(index.pip_arguments)


def test_environments_are_listed_with_their_state(command, tmp_path):
    assert "No environments" in command("envs", "list").stdout
    ready = made_up_environment(tmp_path, "torch-2.10.0-py3.11")
    made_up_environment(tmp_path, "torch-2.11.0-py3.11", whole=False)
    busy = made_up_environment(tmp_path, "torch-2.12.0-py3.11", whole=False)
    with busy.open_lock() as lock:
        assert try_lock(lock, alone=True)
        listed = json.loads(command("envs", "list", "--json").stdout)
    assert [(it["state"], it["python"]) for it in listed] == [
        ("ready", str(ready.python)),
        ("half-built", None),
        ("building", None),
    ]
    assert "[bold]stand-ins" in command("envs", "list").stdout


def test_removal_takes_what_is_named_and_spares_what_is_in_use(command, tmp_path):
    short, named, used, half = (
        made_up_environment(tmp_path, f"torch-{release}-py3.11", whole=release != "2.12.0")
        for release in ("2.1.0", "2.10.0", "2.11.0", "2.12.0")
    )
    assert command("envs", "remove", "2.1").returncode == 0
    assert (short.folder.exists(), named.folder.exists()) == (False, True)
    assert command("envs", "remove", named.name, "2.99.0").returncode == 2
    assert named.folder.exists()
    with used.open_lock() as lock:
        assert try_lock(lock, alone=False)
        done = command("envs", "remove", "--all")
    assert done.returncode == 1
    assert f"not removed: {used.name}" in done.stderr
    assert [it.folder.exists() for it in (named, used, half)] == [False, True, False]


def test_the_release_that_is_here_is_used_and_others_fail_alone(command, tmp_path):
    (tmp_path / "cäche dir").write_text("a file, so that nothing can be built")
    body = """
        def leaky(run):
            kept = []
            while True:
                kept.append(torch.ones(1024))
                yield
    """
    path = write_scenario(tmp_path, "mine", body)
    releases = "--torch", "0.1.0", "--torch", HERE
    done = command("run", path, "jittor_global_lr", *releases, "--no-resident", "--jobs", 1)
    assert done.returncode == 3
    assert "torch 0.1.0 could not be installed" in done.stdout
    statuses = [line.split() for line in done.stdout.splitlines() if line.startswith("status")]
    assert statuses == [["status", "failed", "reproduced"], ["status", "skipped", "skipped"]]
    (growth,) = (line for line in done.stdout.splitlines() if line.startswith("leaky growth"))
    assert growth.split()[-3::2] == ["skipped", "KiB"]


def test_a_release_that_cannot_be_installed_is_not_blamed(tmp_path):
    (tmp_path / "cäche dir").write_text("a file, so that nothing can be built")
    variables = offline_variables(tmp_path, "0.1.0", "0.2.0", "0.3.0")
    arguments = "mark_dirty_view", "--torch", "0.3.0..0.1.0", "--json"
    done = leakbench("bisect", *arguments, cwd=tmp_path, **variables)
    assert done.returncode == 1
    found = json.loads(done.stdout)
    assert [it["status"] for it in found] == ["failed", None, None]
    assert "torch 0.1.0 could not be installed" in found[0]["reason"]
    assert not any(it["first_changed"] for it in found)
    assert "No answer" in done.stderr


@pytest.mark.xla
@pytest.mark.skipif(HERE != "2.13.0", reason="needs the two releases that make installs")
def test_a_fix_is_found_between_the_two_real_environments(command, tmp_path):
    """The index offers these two alone, and neither is installed from it."""
    done = command("bisect", "mark_dirty_view", "--torch", "2.9.0..latest", "--jobs", 1)
    assert done.returncode == 0, done.stderr
    assert "changes from reproduced to clean in torch 2.13.0" in done.stdout
    assert not (tmp_path / "cäche dir").exists()
