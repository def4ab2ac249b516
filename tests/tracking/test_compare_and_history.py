"""The two commands that read stored nights."""

import importlib.util
import json
import re
import shutil

import pytest

from leakbench._base.git import git
from leakbench._records import reader
from leakbench._report.history import make_timelines
from leakbench._tracking.compare import compare
from support import leakbench

MIB = 2**20
ROW = "| hidden_state | cpu | fixed | peak (heap in use) | 2.0 MiB | 3.0 MiB | +50% | regression |"


def compared(before, after, *stores):
    return compare(str(before), str(after), stores, reader.RecordReader())[0]


def test_files_folders_and_commits_give_the_same_table(made_up, tmp_path):
    store = tmp_path / ".leakbench" / "nightly"
    old, new = made_up(store / "a", 0), made_up(store / "b \u00e9", 1, peak=3 * MIB, torch="2.14.0")
    sides = (old, new), (old.parent, new.parent), ("00010001", "0002" * 10)
    (output,) = {leakbench("compare", *it, "--records", store, cwd=tmp_path).stdout for it in sides}
    assert ROW in output
    assert "| torch | 2.13.0 | 2.14.0 | all |" in output
    assert "leaky" not in output


def test_a_users_commits_are_compared_in_their_repository(made_up, tmp_path):
    store, commits = tmp_path / ".leakbench/runs", []
    who = (
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    )
    git(tmp_path, "init")
    for _ in range(2):
        git(tmp_path, *who, "commit", "--allow-empty", "--message", "Change")
        commits.append(git(tmp_path, "rev-parse", "HEAD"))
    # The second commit's change was also measured before it was committed.
    for day, (commit, peak) in enumerate([(0, 2), (0, 3), (1, 3)]):
        own = {"project_commit": commits[commit], "project_dirty": day == 1}
        made_up(store, day, peak=peak * MIB, file="bench.py", scenario="bench", **own)
    done = leakbench("compare", "HEAD~1", "HEAD", "--fail-on-regression", cwd=tmp_path)
    assert (done.returncode, ROW.replace("hidden_state", "bench") in done.stdout) == (1, True)
    table = leakbench("history", "bench.py", cwd=tmp_path).stdout
    old, new = (it[:8] for it in commits)
    assert re.findall(r"03:00 \| (.*?) \|", table) == [old, f"{old} edited", new]


@pytest.mark.parametrize(
    ("before", "after", "is_worse"),
    [
        ({}, {"peak": MIB}, False),
        ({}, {"status": "clean"}, False),
        ({"status": "clean"}, {}, True),
        ({}, {"status": "failed"}, True),
        ({"status": "failed"}, {}, False),
        ({"status": "failed"}, {"status": "failed"}, True),
        ({"status": "failed"}, {"status": "unexpected_leak"}, True),
        ({"kind": "peak"}, {"kind": "peak", "meter": "tree"}, True),
    ],
)
def test_only_a_change_for_the_worse_is_a_regression(made_up, tmp_path, before, after, is_worse):
    old, new = made_up(tmp_path, 0, **before), made_up(tmp_path, 1, **after)
    assert compare(str(old), str(new), (), reader.RecordReader())[1] is is_worse


def test_history_has_a_column_for_each_meter(made_up):
    (timeline,) = make_timelines([made_up(), made_up(day=1, peak=5 * MIB, meter="resident")])
    header, rows, _ = timeline.table()
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    assert columns["fixed peak (heap in use)"] == ("2.0 MiB", "")
    assert columns["fixed peak (resident set)"] == ("", "5.0 MiB")
    assert "regression" not in columns["change"][1]


def test_any_layout_of_a_record_is_read(made_up, tmp_path):
    record = made_up(day=1, peak=3 * MIB)
    old = made_up(tmp_path / "old")
    for text, encoding in (
        (json.dumps([record]), "utf-16"),
        (json.dumps(record, indent=2, sort_keys=True).replace("\n", "\r\n"), "utf-8"),
        (json.dumps(record), "utf-8-sig"),
    ):
        (tmp_path / "new.json").write_text(text, encoding=encoding)
        assert ROW in compared(old, tmp_path / "new.json")


def test_the_newest_run_of_a_folder_counts(made_up, tmp_path):
    old = made_up(tmp_path / "old")
    made_up(tmp_path / "new", 1, peak=9 * MIB, torch="2.9.0")
    made_up(tmp_path / "new", 2)
    assert "No change beyond noise in 1 record." in compared(old, tmp_path / "new")
    made_up(tmp_path / "new", 3, status="failed")
    table = compared(old, tmp_path / "new")
    assert "| status | reproduced | failed |" in table
    assert "| torch |" not in table


def test_torch_releases_of_one_run_are_paired_by_release(made_up, tmp_path):
    for folder, day, peak in (("a", 0, 2 * MIB), ("b", 1, 3 * MIB)):
        made_up(tmp_path / folder, day, peak=50 * MIB)
        made_up(tmp_path / folder, day, peak=peak, torch="2.9.0")
    table = compared(tmp_path / "a", tmp_path / "b")
    assert ROW.replace("cpu", "cpu, torch 2.9.0") in table
    assert table.count("| peak") == 1


def test_settings_lone_records_and_markup_are_named(made_up, tmp_path):
    made_up(tmp_path / "a")
    settings = made_up()["settings"] | {"steps": 7}
    made_up(tmp_path / "b", 1, settings=settings, allocator={"MALLOC_ARENA_MAX": "<b>|"})
    made_up(tmp_path / "b", 1, scenario="new_one")
    table = compared(tmp_path / "a", tmp_path / "b")
    assert "| 7 | all |" in table
    assert r"| allocator | default | MALLOC_ARENA_MAX=\<b\>\| | all |" in table
    assert table.endswith("new_one on cpu")


def test_machines_merge_by_copying_and_history_keeps_them_apart(made_up, tmp_path):
    for day in range(3):
        status = "failed" if day == 1 else "reproduced"
        made_up(tmp_path / "one/box" / str(day), day, status, peak=(2 + day // 2) * MIB)
        made_up(tmp_path / "two/gpu" / str(day), day, status, backend="cuda", cpu="other")
    made_up(tmp_path / "one", scenario="hidden_state_too")
    for source, target in (("one", "nightly"), ("two", "nightly"), ("two", "again")):
        shutil.copytree(tmp_path / source, tmp_path / ".leakbench" / target, dirs_exist_ok=True)
    done = leakbench("history", "hidden_state", ".leakbench", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    cpu, cuda = (
        [line for line in part.splitlines() if line.startswith("| 2026")]
        for part in done.stdout.split("## ")[1:]
    )
    assert len(cpu) == len(cuda) == 3
    assert "failed" in cpu[1]
    assert " B " not in cpu[1]
    assert cpu[2].endswith("| fixed peak: regression |")
    assert "regression" not in cuda[2]
    assert (tmp_path / ".leakbench/history/hidden_state.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-50],
        lambda data: data.replace(b'"verdict"', b"\0" * 9),
        lambda data: data.replace(b'"created":"2026', b'"created":"when'),
    ],
)
def test_a_corrupt_record_is_named_and_the_rest_opens(made_up, tmp_path, damage):
    old = made_up(tmp_path / "old")
    made_up(tmp_path / "new", 1, peak=3 * MIB)
    corrupt = made_up(tmp_path / "new", 2)
    corrupt.write_bytes(damage(corrupt.read_bytes()))
    done = leakbench("compare", old, "new", cwd=tmp_path)
    assert (done.returncode, ROW in done.stdout, corrupt.name in done.stderr) == (0, True, True)
    found = reader.RecordReader()
    records = list(found.open(found.scan([tmp_path], "hidden_state")))
    assert (len(records), list(found.problems)) == (2, [corrupt])


def test_a_newer_format_is_refused_and_left_alone(made_up, clone):
    machine = clone.root / ".leakbench/nightly/box"
    old, newer = made_up(machine / "a"), made_up(machine / "b", 1, format=99)
    commands = [("compare", old, machine), ("history", "hidden_state")]
    if importlib.util.find_spec("asv"):
        commands.append(("nightly", "tiny", "--machine", "box"))
    for arguments in commands:
        done = clone.run("leakbench", *arguments)
        assert done.returncode == 2
        (line,) = done.stderr.splitlines()
        assert newer.name in line
        assert line.endswith("upgrade leakbench")
    assert newer.exists()


def test_only_the_chosen_records_are_checked_in_full(made_up, tmp_path, monkeypatch):
    for day in range(10):
        for scenario in ("a", "b", "c"):
            made_up(tmp_path, day, scenario=scenario)
    opened, migrated = [], reader.migrated
    monkeypatch.setattr(reader, "migrated", lambda record: opened.append(1) or migrated(record))
    compared("00010001", "000a000a", tmp_path)
    assert len(opened) == 6
    assert len(reader.RecordReader().scan([tmp_path], "a")) == 10
    assert len(opened) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("compare", "a", "nowhere"), "nowhere: no such file, folder or commit"),
        (("compare", "a", "abcdef12"), "no records of commit abcdef12"),
        (("compare", "a", "b"), "no scenario and backend in common"),
        (("history", "hiden_state", "a"), "did you mean hidden_state?"),
        (("history", "hidden_state"), "no records in .leakbench"),
        (("history", "hidden_state", "a", "--plot", "x.txt"), "must end in .png"),
        (("nightly", "tiny", "--machine", "../up"), "--machine"),
        (("nightly", "cpu_only", "--backend", "xla"), "none of the chosen scenarios"),
    ],
)
def test_a_wrong_call_gets_one_line(made_up, shared_clone, arguments, message):
    clone = shared_clone
    made_up(clone.root / "a")
    made_up(clone.root / "b", scenario="other")
    clone.add_scenario("cpu_only")
    clone.edit("scenarios/cpu_only.py", ', "cuda", "xla"', "")
    done = clone.run("leakbench", *arguments)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert message in line
