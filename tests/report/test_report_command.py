import csv
import io
import json
import os
import re
import shlex
import shutil
import xml.etree.ElementTree as ET

import pytest

from leakbench._base.files import source_hash
from leakbench._base.units import MIB
from support import ROOT, leakbench


@pytest.mark.slow
def test_a_scenario_file_is_run_and_reported_in_one_command(run_folder, tmp_path):
    shutil.copy(run_folder / "hoard.py", tmp_path / "mön leak.py")
    done = leakbench("report", "mön leak.py", "--steps", 32, "--jobs", 1, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("**mön leak leaks on cpu")
    assert "resident peak (resident set)" in done.stdout
    command = shlex.split(re.search(r"^leakbench run .*", done.stdout, re.MULTILINE)[0])
    assert command[2:9] == ["mön leak.py", "--backend", "cpu", "--size", "small", "--steps", "32"]
    assert len(list(tmp_path.glob(".leakbench/runs/*/*.json"))) == 1
    script = done.stdout.partition("without leakbench</summary>")[2].split("```")[1]
    assert (
        script
        == "python\n" + leakbench("export", "mön leak.py", "--steps", 32, cwd=tmp_path).stdout
    )


def test_the_script_is_included_only_where_it_matches_the_record(
    report, sample, run_folder, tmp_path
):
    assert "No script is included: hoard.py is not in this folder." in report(sample()).text
    source = (run_folder / "hoard.py").read_text()
    (tmp_path / "hoard.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    for name in ("markdown", "html"):
        assert (
            "def leaky(run)"
            in report(sample(), "--format", name).text.partition("A script that")[2]
        )
    assert "cannot be restored" in report(sample(settings={"values": {"width": 3}})).text
    elsewhere = sample(leaky={"growing": {"cuda_pinned": 4096.0}})
    assert "No script is included: it would not read pinned memory." in report(elsewhere).text
    in_a_child = sample(leaky={"growing": {"workers": 4096.0}})
    assert "it would not read worker processes." in report(in_a_child).text
    released = sample()
    del released["scenario_hash"]
    assert "hoard.py may have changed" in report(released).text
    (tmp_path / "hoard.py").write_text(source + "DATA = '/home/other/data'\n")
    assert "hoard.py may have changed since" in report(sample()).text
    text = report(sample(scenario_hash=source_hash(tmp_path / "hoard.py"))).text
    assert "something private" in text
    assert "other/data" not in text


def test_without_arguments_it_is_the_latest_run(report, sample, tmp_path):
    for name, record in (("1", sample("broken")), ("2", sample())):
        (tmp_path / ".leakbench/runs" / name).mkdir(parents=True)
        (tmp_path / ".leakbench/runs" / name / "a.json").write_text(json.dumps(record))
    assert report().text.startswith("**hoard leaks")


def test_text_formats_need_no_optional_package(run_folder, tmp_path):
    blocker = (
        "import sys\nsys.modules.update(dict.fromkeys('matplotlib tabulate asv torch'.split()))"
    )
    (tmp_path / "sitecustomize.py").write_text(blocker)
    path = os.pathsep.join([str(tmp_path), str(ROOT / "tools")])
    done = leakbench("report", cwd=run_folder, PYTHONPATH=path)
    assert (done.returncode, done.stderr) == (0, "")
    done = leakbench("report", "--format", "svg", cwd=run_folder, PYTHONPATH=path)
    assert done.returncode == 2
    assert "needs matplotlib" in done.stderr


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\n")]
)
def test_a_record_saved_again_gives_the_same_report(report, sample, tmp_path, encoding, newline):
    record = sample(summary="Größe")
    text = json.dumps(record, indent=2, ensure_ascii=False, sort_keys=True)
    (tmp_path / "é (1).JSON").write_text(text, encoding=encoding, newline=newline)
    assert report("é (1).JSON").text == report(record).text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no records in"),
        (["notes.txt"], "notes.txt: not a leakbench record"),
        (["good.json", "other.json"], "other.json: not a leakbench record"),
        (["newer.json"], "upgrade leakbench"),
        (["missing.json"], "missing.json: No such file"),
        (["missing/"], "missing: No such file"),
        (["empty"], "no records in this folder"),
        (["hiden_state"], "did you mean hidden_state"),
        (["good.json", "--format", "htlm"], "did you mean html"),
        (["good.json", "--repeat", "3"], "name a scenario"),
        (["good.json", "-o", "good.json"], "would overwrite its own input"),
        (["good.json", "-o", "empty"], "is a folder"),
        (["hidden_state", "-o", "notes.txt/a.md"], "is not a folder"),
    ],
)
def test_a_wrong_call_gets_one_line(report, sample, tmp_path, arguments, message):
    good = json.dumps(sample())
    files = {"good.json": good, "notes.txt": "hi", "other.json": "{}", "newer.json": '{"format":9}'}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "empty").mkdir()
    done = report(*arguments)
    assert (done.code, done.data, done.errors.count("\n")) == (2, b"", 1)
    assert message in done.errors
    assert (tmp_path / "good.json").read_text() == good


def test_times_are_compared_in_utc_and_a_wrong_origin_is_named(report, sample):
    output = report(sample(created="2026-01-01 05:30:00+05:30"), "--format", "json").text
    assert json.loads(output)[0]["created"] == "2026-01-01T00:00:00.000Z"
    assert "its origin is 'RUN'" in report(sample(origin="RUN")).errors


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (r'"peak_bytes": \d+', '"peak_bytes": 1' + "0" * 400, "peak_bytes holds a number"),
        (r'"peak_bytes": \d+', '"peak_bytes": 1' + "0" * 5000, "digits"),
        (r'"values": \[', '"values": [-1' + "0" * 400 + ", ", "values holds a number"),
        (r'"growth_bytes_per_step": [\d.]+', '"growth_bytes_per_step": NaN', "holds a number"),
        (r'"peak_bytes": "heap"', '"other": "heap"', "leaky.peak_bytes names no meter"),
        (r'"verdict": "leak"', '"verdict": "yes"', "the verdict of leaky"),
        (r'"cores": \d+', '"cores": ' + "[" * 600 + "]" * 600, "cores is nested too deeply"),
        (r'"cores": \d+', '"cores": ' + "[" * 200_000 + "]" * 200_000, "not a leakbench record"),
        (r'"created": "', '"created": "x', "is no time"),
    ],
    ids=lambda it: it[:20],
)
def test_a_damaged_record_gets_one_line(report, sample, tmp_path, old, new, message):
    (tmp_path / "a.json").write_text(re.sub(old, new, json.dumps(sample()), count=1))
    done = report("a.json")
    assert (done.code, done.data, done.errors.count("\n")) == (2, b"", 1)
    assert message in done.errors


@pytest.mark.parametrize("item", ["[]", '"ab"', '{"format":1}'])
def test_a_file_of_countless_parts_is_refused_before_it_is_parsed(report, tmp_path, item):
    text = f'{{"format":1,"notes":[{",".join([item] * 1_100_000)}]}}'
    (tmp_path / "a.json").write_text(text)
    assert "far more parts" in report("a.json").errors


def test_a_damaged_file_in_a_folder_is_named_and_the_rest_reported(report, sample, tmp_path):
    (tmp_path / "good.json").write_text(json.dumps(sample()))
    (tmp_path / "cut.json").write_text(json.dumps(sample())[:500])
    done = report(".")
    assert done.text.startswith("**hoard leaks")
    assert "cut.json: not a leakbench record" in done.errors


def test_csv_has_numbers_gaps_and_no_formulas(report, sample, hostile):
    falling = sample(leaky={"growth_bytes_per_step": -1.5, "peak_bytes": 3000 * MIB})
    text = report(hostile, falling, sample("elsewhere"), "--format", "csv").text
    rows = list(csv.DictReader(io.StringIO(text)))
    assert len(rows) == 6
    assert rows[0]["scenario"].startswith("'=1+1")
    assert not any(cell.startswith(("=", "+", "@")) for row in rows for cell in row.values())
    assert (rows[2]["growth_bytes_per_step"], rows[2]["peak_bytes"]) == ("-1.5", "3145728000")
    assert (rows[4]["status"], rows[4]["peak_bytes"]) == ("skipped", "")


def test_json_is_the_records(report, sample, tmp_path):
    records = [sample(), sample("broken")]
    assert report(*records, "-o", "new/all.json").code == 0
    assert json.loads((tmp_path / "new/all.json").read_text()) == records


def test_a_plot_has_a_panel_for_each_row_and_keeps_text_as_text(report, sample, hostile, tmp_path):
    svg = report(sample(), sample("elsewhere"), sample(scenario="$x^$ <b>"), "--format", "svg")
    words = {it.text for it in ET.fromstring(svg.data).iter("{http://www.w3.org/2000/svg}text")}
    assert {"hoard", "$x^$ <b>", "leaky", "fixed", "step", "heap in use, KiB"} <= words
    assert "it is written for cuda" in words
    assert report(hostile, "-o", "plot.png").code == 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["markdown", "html", "csv", "json", "svg"])
def test_sparse_records_open_in_every_format(report, sample, name):
    one_reading = {"heap": {"steps": [1], "values": [-5]}}
    records = [
        sample(scenario="a", variants={}),
        sample(scenario="b", leaky={"traces": one_reading, "lines": [{}]}),
        sample(scenario="c", leaky={"traces": one_reading}, kind="peak"),
        sample(scenario="d") | {"environment": {}},
    ]
    done = report(*records, "--format", name)
    assert (done.code, done.errors) == (0, "")
    assert done.data
