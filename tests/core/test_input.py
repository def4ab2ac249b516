"""Scenario files, flags and records, right and wrong."""

import json
from pathlib import Path

import pytest

import leakbench as package
from leakbench._base.errors import UsageError
from leakbench._records.reader import NewerFormatError, NotARecordError
from leakbench._scenario.catalogue import find_scenario, read_scenario
from leakbench._scenario.facts import resolve_settings
from support import ROOT, in_process, load_records, run_python

VARIANTS = "def leaky(run): yield\ndef fixed(run): yield\n"
FORMAT_1 = Path(__file__).with_name("format_1.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run hiden_state", "did you mean hidden_state?"),
        ("run missing.py", "missing.py: No such file"),
        ("run --backend cdua", "did you mean cuda?"),
        ("run --size huge", "unknown size"),
        ("run --tag cor", "did you mean core?"),
        ("run --steps 0", "steps must be"),
        ("run --steps 99999999999", "steps must be"),
        ("run --steps many", "--steps"),
        ("run hidden_state --set hiden=3", "did you mean hidden?"),
        ("run hidden_state --set hidden=big", "needs a value like 128"),
        ("run --set hidden", "NAME=VALUE"),
        ("run --memory-cap lots", "not a size"),
        ("run --python /no/python", "no such interpreter"),
        ("run -o /dev/null/records", "not a folder"),
        ("rnu", "rnu"),
    ],
)
def test_a_wrong_call_gets_one_line(tmp_path, arguments, message):
    done = in_process(*arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


def test_list_and_import_load_nothing_heavy():
    script = (
        "import atexit, sys, leakbench._cli.app as app;"
        "heavy = {'torch', 'pandas', 'numpy'};"
        "atexit.register(lambda: print(heavy & set(sys.modules), file=sys.stderr));"
        "app.main(['list', '--json'])"
    )
    done = run_python("-c", script)
    assert done.stderr == "set()\n"
    assert {it["name"] for it in json.loads(done.stdout) if "core" in it["tags"]} == {
        "autoencoder_threads",
        "hidden_state",
        "xla_multiprocess",
        "global_grad",
        "variable_accumulation",
    }


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (VARIANTS, "no SCENARIO"),
        ("SCENARIO = {}\ndef leaky(run): yield", "leaky.run. and fixed"),
        ("SCENARIO = dict(kind='growth')\n" + VARIANTS, "literal"),
        ("SCENARIO = {'knd': 'growth'}\n" + VARIANTS, "did you mean kind"),
        ("SCENARIO = {'kind': 'grwth'}\n" + VARIANTS, "did you mean growth"),
        ("SCENARIO = {'backends': 'cpu'}\n" + VARIANTS, "needs list"),
        ("SCENARIO = {\n" + VARIANTS, "line"),
        ("#" * 2**21, "at most 1 MiB"),
    ],
    ids=range(8),
)
def test_a_wrong_scenario_file_is_refused_with_the_cause(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UsageError, match=message):
        read_scenario(tmp_path / "mine.py")


def test_a_scenario_saved_on_windows_reads_the_same(tmp_path):
    original = find_scenario("hidden_state")
    path = tmp_path / "mes fuites é.py"
    path.write_text(original.path.read_text(), encoding="utf-8-sig", newline="\r\n")
    copy = read_scenario(path)
    assert (copy.facts, copy.summary, copy.diff) == (
        original.facts,
        original.summary,
        original.diff,
    )


def test_a_cap_lowers_the_size_and_is_recorded_but_yields_to_the_user():
    facts = find_scenario("hidden_state").facts
    capped = resolve_settings(facts, "xla", "source", None, 0, {})
    assert (capped["values"]["length"], capped["capped"]) == (4, {"length": 320})
    given = resolve_settings(facts, "xla", "source", 7, 0, {"length": "9"})
    assert (given["values"]["length"], given["steps"], given["capped"]) == (9, 7, {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_record_of_format_1_opens_whole(tmp_path, encoding):
    path = tmp_path / "récord 1.json"
    path.write_text(FORMAT_1.read_text(), encoding=encoding, newline="\r\n")
    stored = json.loads(FORMAT_1.read_text())
    assert load_records(path) == sorted(stored, key=lambda record: record["created"])


def test_load_keeps_skipped_and_failed_apart_and_gives_them_no_figures():
    frame = package.load(FORMAT_1)
    assert set(frame.status) == {"reproduced", "skipped", "failed"}
    assert list(frame.peak_bytes.notna()) == list(frame.status == "reproduced")


def test_a_newer_format_and_a_damaged_record_are_told_apart(tmp_path):
    record, path = json.loads(FORMAT_1.read_text())[0], tmp_path / "record.json"
    path.write_text(json.dumps({**record, "format": 2}))
    with pytest.raises(NewerFormatError, match="upgrade"):
        load_records(path)
    record["variants"]["leaky"]["peak_bytes"] = "12"
    path.write_text(json.dumps(record))
    with pytest.raises(NotARecordError, match="peak_bytes"):
        load_records(path)


def test_the_reference_records_open():
    paths = list(ROOT.glob("results/records/*.json"))
    assert {record["backend"] for path in paths for record in load_records(path)} >= {"cpu", "xla"}
