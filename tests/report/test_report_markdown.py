import copy
import io
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from leakbench._base.text import plain
from leakbench._base.units import MIB
from leakbench._records.reader import migrated
from leakbench._report.terminal import print_record
from leakbench._report.text import markdown_code, markdown_table, markdown_text
from leakbench._scenario.catalogue import catalogue

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
JOINER = "\u2060"


def text_of(token):
    return "".join(child.content for child in token.children).replace(JOINER, "")


def tables(markdown):
    """Each table as GitHub would read it: a list of rows, each a dict by column."""
    found, inside = [], False
    for token in PARSER.parse(markdown):
        if token.type in ("table_open", "table_close"):
            inside = token.type == "table_open"
            found += [[]] * inside
        elif inside and token.type == "tr_open":
            found[-1].append([])
        elif inside and token.type == "inline":
            found[-1][-1].append(text_of(token))
    return [[dict(zip(head, row, strict=True)) for row in rows] for head, *rows in found]


def in_terminal(record):
    console = Console(file=io.StringIO(), width=120)
    print_record(console, record)
    return console.file.getvalue()


def fences(markdown, language):
    return [it.content for it in PARSER.parse(markdown) if it.info == language]


def test_a_report_answers_what_a_maintainer_asks(report, sample):
    record = sample()
    text = report(record).text
    assert re.match(
        r"\*\*hoard leaks on cpu, torch \S+: growth a step is \+1\d\.\d KiB leaky", text
    )
    leaky, fixed = tables(text)[0]
    assert (leaky["variant"], leaky["steps"], fixed["variant"]) == ("leaky", "48", "fixed")
    assert leaky["growth a step (heap in use)"].endswith(" KiB")
    assert leaky["resident peak"] == "skipped"
    assert "**Not measured:** resident peak" in text
    assert "**Holder:** `kept" in text
    assert "**gc.collect():** frees " in text
    floors = re.search(r"quarter of the run:\*\* (.*) \(heap in use\)", text)[1].split(" → ")
    assert len(set(floors)) == 4
    assert "+        kept[:] = [torch.ones(4096)]" in fences(text, "diff")[0]
    assert record["environment"]["python"] in text.partition("<summary>Environment")[2]


def test_repeats_are_one_row_with_their_median_and_range(report, sample):
    runs = [sample(leaky={"peak_bytes": n * MIB}) for n in (9, 1, 2)]
    text = report(*runs, copy.deepcopy(runs[0])).text  # a copy of a file is no fourth run
    leaky, _ = tables(text)[0]
    assert (leaky["runs"], leaky["peak (heap in use)"]) == ("3", "2.0 MiB (1.0 MiB to 9.0 MiB)")
    assert "--repeat 3" in text


@pytest.mark.parametrize(
    ("change", "mark"),
    [
        ({"environment": {"torch": "1.0.0"}}, "1.0.0"),
        ({"environment": {"cpu": "another"}}, "environment 2"),
        ({"environment": {"project_commit": "abc"}}, "commit abc"),
        ({"settings": {"seed": 7}}, "seed 7"),
        ({"settings": {"values": {"width": 3}}}, "width=3"),
        ({"scenario_version": 2}, "version 2"),
        ({"diff": "-edited"}, "2026-01-01 00:00:01"),
    ],
)
def test_runs_that_differ_are_never_pooled_and_say_how_they_differ(report, sample, change, mark):
    rows = tables(report(sample(), sample(**change)).text)[0]
    assert [row["runs"] for row in rows] == ["1", "", "1", ""]
    assert sum(mark in row["backend"] + row["torch"] for row in rows) == 1


def test_figures_of_different_meters_are_not_pooled(report, sample):
    first, second = sample(leaky={"peak_bytes": 2 * MIB}), sample(leaky={"peak_bytes": 5 * MIB})
    second["variants"]["leaky"]["meters"]["peak_bytes"] = "resident"
    leaky, fixed = tables(report(first, second).text)[0]
    assert leaky["peak (heap in use)"] == "2.0 MiB, in 1 of 2 runs"
    assert leaky["peak (resident set)"] == "5.0 MiB, in 1 of 2 runs"
    assert fixed["peak (resident set)"] == "-"


def test_a_peak_below_what_was_kept_gives_way_to_the_highest_reading(report, sample):
    record = sample(leaky={"peak_bytes": 4096})
    variant = record["variants"]["leaky"]
    variant["meters"]["peak_bytes"], variant["traces"]["heap"]["values"][9] = "tree", 7 * MIB
    text = report(record).text
    assert tables(text)[0][0]["peak (heap in use, between steps)"] == "7.0 MiB"
    assert "The recorded one, 4.0 KiB (PSS of the process tree)" in text
    lines = in_terminal(migrated(record)).splitlines()
    assert "7.0 MiB" in next(it for it in lines if "leaky" in it)
    assert sum("growth/step" in it for it in lines) == 2  # fixed was read on another meter


def test_a_headline_never_gives_one_variant_the_figure_of_the_other(report, sample):
    record = sample(leaky={"growth_bytes_per_step": None})
    assert "growth_bytes_per_step is null" in report(record).errors
    record["variants"]["leaky"]["skipped"]["growth_bytes_per_step"] = "too few readings"
    assert re.search(r"a step is unknown leaky against \S+ B fixed", report(record).text)


def test_a_failure_among_repeats_shows(report, sample):
    failed = sample("broken")
    code = failed.keys() & {"scenario", "file", "diff", "scenario_hash"}
    good = sample(**{key: failed[key] for key in code})
    text = report(good, failed).text
    assert tables(text)[0][0]["status"] == "failed in 1 of 2, reproduced in 1 of 2"
    assert "ValueError" in text


def test_releases_stand_in_order_and_the_finding_names_both(report, sample):
    old = sample(environment={"torch": "2.9.0"})
    new = sample(environment={"torch": "2.13.0+cpu"}, status="clean", expected="clean")
    text = report(new, old).text
    assert [row["torch"] for row in tables(text)[0]] == ["2.9.0", "", "2.13.0+cpu", ""]
    assert re.match(r"\*\*hoard leaks on cpu, torch 2.9.0: .*; clean on cpu, torch 2.13.0", text)
    assert re.findall(r"--torch (\S+)", text) == ["2.9.0", "2.13.0"]


def test_the_overview_has_a_row_a_scenario_and_says_what_made_each_column(report, sample):
    control = sample(scenario="flat", status="clean", expected="clean")
    control["variants"] = {"healthy": control["variants"]["fixed"]}
    gpu = {"gpu": "Some GPU", "device": "GPU", "commit": "ab" * 20, "dirty": False}
    core = {"scenario": "hidden_state", "file": None}
    records = sample(**core), sample(**core, backend="cuda", environment=gpu), control
    text = report(*records, sample("broken"), sample("elsewhere")).text
    made_by, (first,), (broken, elsewhere), (last,), (skip,) = tables(text)[:5]
    assert list(first) == ["scenario", "cpu", "cuda"]
    assert re.fullmatch(r"reproduced: \+\S+ KiB vs \S+ B a step \(heap in use\)", first["cuda"])
    assert (first["scenario"], last["scenario"], last["cuda"]) == (
        "hidden_state",
        "flat",
        "not run",
    )
    assert "no <b>luck</b> | today" in broken["cpu"]
    assert (elsewhere["cpu"], skip["scenarios"]) == ("skipped", "elsewhere")
    assert "written for cuda" in skip["reason"]
    assert [made_by[-1][it] for it in ("backend", "device", "commit")] == [
        "cuda",
        "Some GPU",
        "ab" * 4,
    ]


def test_no_holder_is_worded_by_what_was_searched(report, sample):
    assert "no search was made" in report(sample(leaky={"holders": None})).text
    text = report(sample(leaky={"holders": []})).text
    assert "no Python object that the search reached grows" in text
    assert "native" not in text


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("running", "did not end by itself"),
        ("signal", "stopped by a signal"),
        ("error", "ended with an error"),
        ("out_of_memory", "ran out of memory"),
    ],
)
def test_every_view_has_the_line_what_was_held_and_the_ending(report, sample, ending, words):
    lines = [
        {"file": "lib/log.py", "number": 7, "text": "self.rows.append(row)"},
        {"file": "train.py", "number": 24, "text": "    log(loss)"},
    ]
    holdings = [{"path": "outputs[*]", "bytes": 3 * MIB, "device": "cuda:0"}]
    record = sample(ending=ending, leaky={"holdings": holdings})
    record["variants"]["leaky"]["holders"][0]["kept_at"] = lines
    views = [report(record).text, in_terminal(record)]
    views += [report(record, "--format", "html").text] if ending == "running" else []
    for view in views:
        text = re.sub(r"(\.py:\d+)  ", r"\1: ", re.sub("</?code>|`", "", view))
        assert "lib/log.py:7: self.rows.append(row)" in text
        assert "train.py:24: log(loss)" in text
        assert "outputs[*]: 3.0 MiB on cuda:0" in text
        assert words in text


def test_the_command_has_all_that_changed_the_run(report, sample):
    record = sample(
        file="my leak.py",
        settings={"given": {"name": "a; b"}, "seed": 3},
        environment={"allocator": {"MALLOC_ARENA_MAX": "2", "rm -r; X": "1"}},
    )
    assert shlex.split(fences(report(record).text, "sh")[0]) == [
        *("MALLOC_ARENA_MAX=2", "leakbench", "run", "my leak.py", "--backend", "cpu"),
        *("--size", "small", "--steps", "48", "--seed", "3", "--set", "name=a; b", "--lines"),
    ]


def test_the_whole_catalogue_fits_an_issue_with_every_row(report, sample):
    records = [
        sample(scenario=it.name, summary=it.summary, diff=it.diff, fix=it.facts.fix, backend=name)
        for it in catalogue()
        for name in ("cpu", "xla")
    ]
    text = report(*records).text
    assert len(text) <= 65_536
    assert len(tables(text)[1]) == len(catalogue())
    assert "Left out to fit an issue" in text


def test_a_long_history_gives_way_to_the_newest_commit(report, sample):
    failed = sample("broken", scenario="hoard", file="hoard.py", environment={"device": None})
    text = report(failed, *(sample(environment={"commit": f"{n:08}"}) for n in range(100))).text
    assert "failed" not in text
    assert len(tables(text)[0]) == 2
    assert "00000099" in text
    assert "Left out to fit an issue: earlier commits." in text


def test_rows_that_cannot_fit_are_kept_and_the_user_is_told(report, sample):
    done = report(*(sample("elsewhere", scenario=f"{n}{'x' * 900}") for n in range(80)))
    assert len(tables(done.text)[0]) == 80
    assert "65,536" in done.errors


def test_hostile_text_makes_no_markup(report, sample, hostile, hostile_text):
    for text in (report(hostile).text, report(hostile, sample()).text):
        tokens = PARSER.parse(text)
        inline = [it for it in tokens if it.type == "inline"]
        kinds = {child.type for it in inline for child in it.children}
        assert kinds == {"text", "code_inline", "strong_open", "strong_close"}
        assert "heading_open" not in {it.type for it in tokens}
        raw = "".join(it.content for it in tokens if it.type == "html_block")
        assert set(re.findall(r"</?(\w+)", raw)) == {"details", "summary"}
        assert raw.count("<details>") == raw.count("</details>")
        assert any(hostile_text in text_of(it) for it in inline)
        prose = [child.content for it in inline for child in it.children if child.type == "text"]
        assert not re.search(r"@torch|#12", " ".join(prose))
        assert "\x1b" not in text


@given(st.text("\\`*_[]()<>|~&$#!-+=:.@/1aw ;\n\r\té", min_size=1, max_size=12))
def test_any_text_renders_as_itself(text):
    wanted = plain(text).strip()
    assert tables(markdown_table(["a", "b"], [[text, "x"]])) == [[{"a": wanted, "b": "x"}]]
    paragraph = [(it.type, it.children and text_of(it)) for it in PARSER.parse(markdown_text(text))]
    assert paragraph[1:2] == ([("inline", wanted)] if wanted else [])
    assert len(paragraph) == (3 if wanted else 0)
    assert [it.type for it in PARSER.parse(markdown_code(text))] == ["fence"]


def test_checked_loops_are_cases_of_their_own_and_watched_ranks_share_a_table(report, sample):
    def observed(origin, **fields):
        record = sample(origin=origin, status="unexpected_leak", expected=None, diff="", **fields)
        return record | {"variants": {"observed": record["variants"]["leaky"]}}

    checks = report(*(observed("check", scenario="step", file=None) for _ in range(2))).text
    assert [row["scenario"] for row in tables(checks)[1]] == ["step (1)", "step (2)"]
    ranks = (observed("watch", file="train.py", settings={"values": {"rank": n}}) for n in (0, 1))
    watched = report(*ranks).text
    assert [row["backend"] for row in tables(watched)[0]] == ["cpu, rank=0", "cpu, rank=1"]
    assert fences(watched, "sh")[0].startswith("leakbench watch train.py")
    module = report(observed("watch", scenario="pkg.train", file=None)).text
    assert fences(module, "sh")[0].startswith("leakbench watch -m pkg.train")
