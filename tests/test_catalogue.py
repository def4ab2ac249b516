"""Every scenario and control, from one real run on the CPU. A new file is tested by being there."""

import ast
import sys

import pytest

from leakbench._scenario.catalogue import catalogue
from leakbench._scenario.expected import expected_status
from leakbench._scenario.facts import BACKENDS
from support import NOT_COMPARABLE, assert_replays, run_records

SCENARIOS = catalogue()
RELEASED = [it for it in SCENARIOS if "released" in it.facts.tags]
ON_CPU = [it for it in SCENARIOS if "cpu" in it.facts.backends and it.facts.framework == "torch"]
ON_CPU = [it for it in ON_CPU if it not in RELEASED]
PAIRS = [it for it in ON_CPU if not it.is_control]


def each(scenarios):
    return pytest.mark.parametrize("scenario", scenarios, ids=lambda it: it.name)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogue")
    cache = str(folder / "cache")
    found = run_records("--all", "--backend", "cpu", cwd=folder, timeout=3600, XDG_CACHE_HOME=cache)
    assert not (folder / "cache" / "leakbench").exists(), "--all must install nothing"
    return found


@pytest.fixture
def record(run, scenario):
    return run[1][scenario.name]


@pytest.mark.slow
def test_the_run_has_a_record_for_every_file_and_succeeds(run):
    code, records = run
    assert sorted(records) == sorted(it.name for it in SCENARIOS)
    assert code == 0


@each(SCENARIOS)
@pytest.mark.slow
def test_the_status_is_the_expected_one(scenario, record):
    status, expected = record["status"], record["expected"]
    assert status != "failed", record["reason"]
    if status == "skipped":
        assert record["reason"]
        assert scenario not in ON_CPU or scenario.facts.needs
    elif expected is None:
        pytest.skip(f"nothing is expected in this environment, and it is {status}")
    else:
        assert status == expected, record["reason"]


@each(ON_CPU)
@pytest.mark.slow
def test_the_record_replays_to_its_verdicts(scenario, record):
    assert_replays(record)


@each([it for it in PAIRS if it.facts.kind == "growth"])
@pytest.mark.slow
def test_the_declared_holder_is_the_one_found(scenario, record):
    if not record["status"] == record["expected"] == "reproduced":
        pytest.skip("it is not known to leak in this environment")
    facts, leaky = scenario.facts, record["variants"]["leaky"]
    holders = leaky["holders"]
    assert holders is not None, record["notes"]
    if facts.holder is None:
        reachable = [it["bytes_per_step"] or 0 for it in holders if it["evidence"] != "unrooted"]
        assert sum(reachable) < leaky["growth_bytes_per_step"] / 2, holders
    else:
        assert holders, "the search found nothing"
        assert facts.holder in holders[0]["path"]
        assert not any(it["path"].startswith("<unrooted set>") for it in holders), "it is ours"
        assert facts.evidence in (None, holders[0]["evidence"])


@each([it for it in PAIRS if it.name not in NOT_COMPARABLE])
@pytest.mark.slow
def test_the_fix_leaves_the_result_unchanged(scenario, record):
    if record["status"] == "skipped":
        pytest.skip(record["reason"])
    leaky, fixed = (record["variants"][name]["results"] for name in ("leaky", "fixed"))
    assert leaky and None not in leaky
    # Another layout or padding adds the same numbers in another order.
    assert fixed == pytest.approx(leaky, rel=1e-5)


@each([it for it in SCENARIOS if "workload" in it.facts.tags])
@pytest.mark.slow
def test_a_workload_has_an_exact_peak_and_much_of_it_has_lines(scenario, record):
    variant = record["variants"]["healthy"]
    assert variant["meters"]["peak_bytes"] == "heap", record["notes"]
    assert len(variant.get("rank_peak_bytes", [0])) == record["settings"]["values"].get("ranks", 1)
    # On a CPU with bfloat16, oneDNN's kernels for autocast are half of the peak.
    assert 0.4 < variant["at_peak"]["tensor_bytes"] / variant["peak_bytes"] <= 1
    assert {line["file"] for line in variant["at_peak"]["lines"]} == {scenario.path.name}


@each(SCENARIOS)
def test_the_facts_are_complete(scenario):
    facts = scenario.facts
    assert scenario.summary and scenario.description and facts.source and facts.tags
    assert facts.symptom.endswith(".")
    assert facts.fix.endswith(".") or (scenario.is_control and not facts.fix)
    assert scenario in RELEASED or sorted([*facts.backends, *facts.unsupported]) == sorted(BACKENDS)
    assert all(why and "not been run" not in why for why in facts.unsupported.values())
    assert "steps" in facts.sizes["small"]
    assert ("control" in facts.tags) == (scenario.is_control and facts.kind == "growth")
    assert ("workload" in facts.tags) == (scenario.is_control and facts.kind == "peak")
    assert bool(scenario.diff) != scenario.is_control


@each(RELEASED)
@pytest.mark.slow
def test_a_released_leak_has_a_report_and_says_how_to_get_it(scenario, record):
    facts = scenario.facts
    assert facts.releases and facts.source.startswith("https://")
    assert facts.pattern in ("", *(it.name for it in SCENARIOS if it not in RELEASED))
    assert record["status"] != "skipped" or f"leakbench run {scenario.name}" in record["reason"]


@each([it for it in SCENARIOS if {"torch-bug", "by-release"} & {*it.facts.tags}])
def test_a_torch_that_we_have_not_met_expects_what_the_newest_gave(scenario):
    """So that a night alarms when a bug is fixed, or comes back."""
    here = {"system": "Linux x86_64", "libc": "glibc 2.36", "allocator": None}
    assert expected_status(scenario, "cpu", here | {"torch": "99.0.0"})


@each(SCENARIOS)
def test_the_file_stands_alone_and_runs_as_a_script(scenario):
    module = ast.parse(scenario.path.read_text(encoding="utf-8"))
    imported = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module)
    allowed = {*sys.stdlib_module_names, "torch", "torch_xla", "jittor", "numpy"}
    others = {name for name in imported if name.partition(".")[0] not in allowed}
    assert others == {"leakbench"} or scenario in RELEASED
    main_block = module.body[2 if scenario in RELEASED else -1]  # before what may not be installed
    assert ast.unparse(main_block) == "if __name__ == '__main__':\n    main(__file__)"
