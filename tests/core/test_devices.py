"""The scenarios on the real XLA runtime and on a real GPU."""

import pytest

from leakbench._runner.plan import Options
from leakbench._runner.run import make_plans, run_plans
from leakbench._scenario.catalogue import catalogue, select_scenarios
from support import NOT_COMPARABLE, run_records, selected, sweep, write_scenario


def claiming(backend):
    return [it.name for it in catalogue() if backend in it.facts.backends]


# Each variant on XLA starts an interpreter of its own, so all of them take minutes.
ALWAYS = {it.name for it in select_scenarios(["hook_not_removed"], tags=["core", "xla"])}


def run_all(names, backend):
    options = Options(backends=[backend], holders=False)  # the search would compile it all again
    plans = make_plans(select_scenarios(names), options)
    return {record["scenario"]: record for record in run_plans(plans, options)}


@pytest.fixture(scope="module")
def on_xla(request):
    return run_all(selected(request, "test_xla_scenario", "name"), "xla")


@pytest.fixture(scope="module")
def on_cuda():
    return run_all(claiming("cuda"), "cuda")


def assert_as_expected(record):
    assert record["status"] != "failed", record["reason"]
    assert record["expected"] in (None, record["status"]), record["reason"]
    if "leaky" in record["variants"] and record["scenario"] not in NOT_COMPARABLE:
        leaky, fixed = (variant["results"] for variant in record["variants"].values())
        assert leaky and None not in leaky
        assert leaky == pytest.approx(fixed, rel=1e-3, abs=1e-5)


@pytest.mark.xla
@pytest.mark.parametrize("name", sweep(claiming("xla"), ALWAYS))
def test_xla_scenario(on_xla, name):
    assert_as_expected(on_xla[name])
    assert on_xla[name]["environment"]["torch_xla"]
    for variant in on_xla[name]["variants"].values():
        assert variant["counts"]["xla_graphs"]["end"] > 0


@pytest.mark.xla
def test_a_users_own_pjrt_device_is_honoured(tmp_path):
    code, records = run_records("global_grad", "--backend=xla", cwd=tmp_path, PJRT_DEVICE="ABSENT")
    assert code == 3
    assert "PJRT_DEVICE=ABSENT" in records["global_grad"]["reason"]


@pytest.mark.cuda
@pytest.mark.parametrize("name", claiming("cuda"))
def test_cuda_scenario(on_cuda, name):
    assert_as_expected(on_cuda[name])
    assert on_cuda[name]["environment"]["gpu"]
    for variant in on_cuda[name]["variants"].values():
        assert variant["device_reserved_peak_bytes"] is not None


@pytest.mark.cuda
def test_cuda_meters_read_a_known_leak_and_a_known_peak(tmp_path):
    body = """
    def leaky(run):
        kept = []
        torch.ones(2**24, device=run.device)
        while True:
            kept.append(torch.ones(1024, device=run.device))
            yield
    """
    path = write_scenario(tmp_path, "known", body, backends=["cuda"])
    code, records = run_records(path, "--backend=cuda", cwd=tmp_path)
    leaky = records["known"]["variants"]["leaky"]
    assert code == 0
    assert (leaky["growth_bytes_per_step"], leaky["peak_bytes"]) == (4096, 2**26)
    assert leaky["meters"]["peak_bytes"] == "cuda_allocated"
