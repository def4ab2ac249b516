import re

import pytest
from markdown_it import MarkdownIt

from leakbench._report.catalogue_page import group_of, render_page
from leakbench._scenario.catalogue import catalogue, read_scenario
from support import ROOT, write_scenario

PAGE = ROOT / "docs" / "catalogue.md"
LEAKY = "def leaky(run):\n    yield\n"


def html(scenarios):
    return MarkdownIt().enable("table").render(render_page(scenarios))


def test_the_page_is_up_to_date():
    is_current = PAGE.read_text(encoding="utf-8") == render_page(catalogue())
    assert is_current, (
        "docs/catalogue.md is stale: run `python -m leakbench._report.catalogue_page`"
    )


def test_every_scenario_has_one_row_that_leads_to_its_entry_and_its_file():
    scenarios = catalogue()
    page = html(scenarios)
    for scenario in scenarios:
        assert page.count(f'<td><a href="#{scenario.name}">') == 1
        assert page.count(f"<h3>{scenario.name}</h3>") == 1
    files = re.findall(r'href="(\.\./[^"]+)"', page)
    assert {(PAGE.parent / file).resolve() for file in files} == {it.path for it in scenarios}


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({}, "logs or caches"),
        ({"tags": ["autograd"]}, "only a loss"),
        ({"tags": ["autograd", "cycle"]}, "no variable"),
        ({"tags": ["torch-bug"]}, "no variable"),
        ({"tags": ["threads"]}, "Threads"),
        ({"tags": ["threads"], "kind": "retention"}, "stays large"),
        ({"resident": True}, "stays large"),
        ({"kind": "duplication"}, "processes"),
        ({"kind": "peak", "tags": ["autograd"]}, "peak"),
        ({"backends": ["xla"], "tags": ["threads"]}, "XLA"),
        ({"framework": "jittor"}, "another framework"),
    ],
)
def test_a_new_file_finds_its_group(tmp_path, facts, words):
    scenario = read_scenario(write_scenario(tmp_path, "new", LEAKY, **facts))
    assert words in group_of(scenario).heading
    assert render_page([scenario]).count("\n### ") == 2  # its group and itself: no empty group


def test_text_stays_text_and_addresses_become_links(tmp_path):
    path = write_scenario(
        tmp_path,
        "new",
        LEAKY,
        symptom="a | b, <b> and __init__ grow with x*y*z",
        fix="Drop `w[*]` and *all* else.",
        source="https://github.com/pytorch/pytorch/issues/7343, and https://pytorch.org/a_b.",
        seen=[{"torch": "2.9.0", "status": "reproduced"}, {"torch": "2.13.0", "status": "clean"}],
    )
    page = html([read_scenario(path)])
    assert "<td>a | b, &lt;b&gt; and __init__ grow with x*y*z</td>" in page
    assert "Drop <code>w[*]</code> and *all* else." in page
    assert 'pytorch/issues/7343">pytorch/pytorch#7343</a>, and' in page
    assert '<a href="https://pytorch.org/a_b">' in page
    assert "leaks with torch 2.9.0; does not leak with torch 2.13.0" in page
