import re

import pytest
from markdown_it import MarkdownIt

from leakbench._report.catalogue_page import SIGNPOSTS, pages, render_page
from leakbench._scenario.catalogue import Section, catalogue, read_scenario, section_of
from leakbench._scenario.expected import expected_status
from support import ROOT, leakbench, load_records, write_scenario

PAGE = ROOT / "docs" / "catalogue.md"
LEAKY = "def leaky(run):\n    yield\n"
SCENARIOS = catalogue()


def html(scenarios):
    return MarkdownIt().enable("table").render(render_page(scenarios))


def test_the_page_is_up_to_date():
    is_current = PAGE.read_text(encoding="utf-8") == render_page(SCENARIOS)
    assert is_current, "run `python -m leakbench._report.catalogue_page`"


def test_the_tables_by_release_are_up_to_date():
    for path, text in pages(ROOT / "results").items():
        is_current = path.read_text(encoding="utf-8") == text
        assert is_current, "run `python -m leakbench._report.catalogue_page`"


def test_each_scenario_expects_what_its_records_by_release_show():
    records = load_records(ROOT / "results" / "torch", ROOT / "results" / "released")
    by_name = {it.name: it for it in SCENARIOS if {"by-release", "released"} & {*it.facts.tags}}
    assert {it["scenario"] for it in records} == set(by_name)
    for record in (it for it in records if it["status"] != "skipped"):
        expected = expected_status(by_name[record["scenario"]], "cpu", record["environment"])
        assert record["status"] == expected, (record["scenario"], record["environment"]["torch"])


def test_every_scenario_has_one_row_that_leads_to_its_file():
    files = re.findall(r'href="(\.\./scenarios/[^"]+)"', html(SCENARIOS))
    assert sorted((PAGE.parent / file).resolve() for file in files) == [it.path for it in SCENARIOS]


def test_the_first_table_leads_to_every_section():
    assert [it for labels in SIGNPOSTS.values() for it in labels] == list(Section)
    page = html(SCENARIOS)
    headings = re.findall(r"<h2>(.*)</h2>", page)
    as_github_names_them = ["-".join(re.findall(r"\w+", it.lower())) for it in headings]
    assert re.findall(r'href="#([^"]+)"', page) == as_github_names_them


@pytest.mark.parametrize(
    ("facts", "section"),
    [
        ({}, Section.TENSORS),
        ({"tags": ["custom-function"]}, Section.HOOKS),
        ({"tags": ["hooks"], "every": "epoch"}, Section.TENSORS_AT_TIMES),
        ({"memory": "reserved", "every": "new shape"}, Section.RESERVED),
        ({"memory": "driver"}, Section.DRIVER),
        ({"memory": "host", "tags": ["hooks"]}, Section.HOST),
        ({"memory": "host", "every": "epoch"}, Section.HOST_AT_TIMES),
        ({"memory": "pinned"}, Section.PINNED),
        ({"memory": "handles"}, Section.HANDLES),
        ({"memory": "host", "kind": "retention"}, Section.LEVEL),
        ({"backends": ["xla"], "memory": "handles"}, Section.ELSEWHERE),
        ({"framework": "jittor"}, Section.ELSEWHERE),
        ({"tags": ["released"], "needs": ["a==1"], "kind": "peak"}, Section.RELEASED),
    ],
)
def test_a_new_file_finds_its_section(tmp_path, facts, section):
    scenario = read_scenario(write_scenario(tmp_path, "new", LEAKY, **facts))
    assert section_of(scenario) is section
    assert re.findall(r"^## (.*)", render_page([scenario]), re.MULTILINE) == [section.value]


def test_a_row_is_plain_text_and_says_where_the_file_has_run(tmp_path):
    path = write_scenario(
        tmp_path,
        "new",
        LEAKY,
        symptom="a | b, <b> and __init__ grow with x*y*z",
        backends=["cpu", "cuda", "xla"],
        untried=["cuda", "xla"],
        mocked=["cuda"],
    )
    page = html([read_scenario(path)])
    assert "<td>a | b, &lt;b&gt; and __init__ grow with x*y*z</td>" in page
    assert "<td>cpu, cuda (mock); never run on xla</td>" in page


def test_list_shows_every_scenario_once_and_explains_a_named_one(tmp_path):
    listed = leakbench("list", cwd=tmp_path).stdout
    names = re.findall(r"^ (\w+)", listed, re.MULTILINE)
    assert sorted(names) == [it.name for it in SCENARIOS]
    path = write_scenario(tmp_path, "new", LEAKY, fix="[bold]Stop.", unsupported={"xla": "no need"})
    shown = leakbench("list", path, cwd=tmp_path).stdout
    assert re.search(r"fix +\[bold\]Stop\.", shown) and re.search("not on xla +no need", shown)
