"""The meters, on scenarios whose true figures are known."""

import ctypes.util
import platform
import sys

import pytest

from support import run_records, write_scenario

MIB = 2**20
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or platform.libc_ver()[0] != "glibc", reason="needs glibc's meters"
)

TRAINING = """
import ctypes

def train(run):
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
    optimizer = torch.optim.Adam(model.parameters())
    while True:
        optimizer.zero_grad()
        model(torch.randn(8, 16)).sum().backward()
        optimizer.step()
        yield

def fixed(run):
    yield from train(run)
"""
KNOWN = {
    "native_64": TRAINING
    + """
def leaky(run):
    malloc = ctypes.CDLL(None).malloc
    for _ in train(run):
        malloc(56)  # 64 with its header
        yield
""",
    "python_64": TRAINING
    + """
import sys
def leaky(run):
    chain, padding = None, [None] * ((64 - sys.getsizeof((None,))) // 8)
    for _ in train(run):
        chain = (chain, *padding)
        yield
""",
    "descriptors": """
import os
def leaky(run):
    while True:
        os.open(os.devnull, os.O_RDONLY)
        yield
""",
    "cycles": """
import gc
def leaky(run):
    gc.disable()
    while True:
        cycle = [torch.ones(4096)]
        cycle.append(cycle)
        yield
""",
    "beneath_old_garbage": """
import gc
def leaky(run):
    cycle, kept = [bytes(2**20)], []
    cycle.append(cycle)
    gc.collect()  # it is old now, and waits for the collection at the end
    del cycle
    while True:
        kept.append(bytes(300))
        yield
""",
    "only_garbage": """
def leaky(run):
    while True:
        cycle = [torch.ones(1024)]
        cycle.append(cycle)
        yield
""",
    "broken_fix": """
def leaky(run):
    kept = []
    while True:
        kept.append(torch.ones(1024))
        yield

def fixed(run):
    yield from leaky(run)
""",
    "no_leak": "def leaky(run):\n    yield from fixed(run)",
    "ends_early": "def leaky(run):\n    yield\n    yield",
}


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    folder = tmp_path_factory.mktemp("known")
    paths = [write_scenario(folder, name, body) for name, body in KNOWN.items()]
    code, records = run_records(*paths, "--no-resident", "--steps", 200, cwd=folder)
    assert code == 1
    return records


@pytest.mark.parametrize("name", ["native_64", "python_64"])
@pytest.mark.slow
def test_a_leak_of_64_bytes_a_step_is_found(known, name):
    assert known[name]["status"] == "reproduced"
    variants = known[name]["variants"]
    assert variants["leaky"]["growth_bytes_per_step"] == pytest.approx(64, abs=12)
    assert variants["fixed"]["growth_bytes_per_step"] == pytest.approx(0, abs=12)


def test_a_scenario_is_skipped_where_a_name_that_it_needs_is_missing(tmp_path):
    body = "def healthy(run):\n    while True:\n        yield"
    needs = {"has": "torch.nn.Linear", "lacks": "torch.nn.Gone", "no_package": "gone.gone"}
    paths = [write_scenario(tmp_path, name, body, needs=[it]) for name, it in needs.items()]
    code, records = run_records(*paths, "--no-resident", cwd=tmp_path)
    assert (code, records["has"]["status"]) == (0, "clean")
    for name in ("lacks", "no_package"):
        assert records[name]["status"] == "skipped"
        assert needs[name] in records[name]["reason"]


def test_native_memory_has_no_holder_and_python_memory_has_one(known):
    assert known["native_64"]["variants"]["leaky"]["holders"] == []
    assert "chain" in known["python_64"]["variants"]["leaky"]["holders"][0]["path"]


def test_descriptors_are_counted(known):
    leaky = known["descriptors"]["variants"]["leaky"]
    assert known["descriptors"]["status"] == "reproduced"
    assert leaky["counts"]["descriptors"]["end"] - leaky["counts"]["descriptors"]["baseline"] == 200


def test_cycles_count_and_the_record_says_that_a_collection_frees_them(known):
    leaky = known["cycles"]["variants"]["leaky"]
    assert known["cycles"]["status"] == "reproduced"
    assert leaky["collectable_bytes"] == pytest.approx(200 * 4096 * 4, rel=0.1)


def test_garbage_from_the_set_up_hides_no_leak_and_the_loops_own_is_none(known):
    assert known["beneath_old_garbage"]["status"] == "reproduced"
    assert known["only_garbage"]["status"] == "clean"


def test_kept_memory_is_read_before_and_after_the_variant_closes(known):
    leaky = known["broken_fix"]["variants"]["leaky"]
    assert leaky["kept_bytes"] - leaky["closed_bytes"] == pytest.approx(200 * 4096, rel=0.15)


def test_the_status_is_what_was_found(known):
    assert known["broken_fix"]["status"] == "unexpected_leak"
    assert known["no_leak"]["status"] == "clean"
    assert known["no_leak"]["expected"] == "reproduced"


def test_what_was_not_measured_has_a_reason_and_no_figure(known):
    leaky = known["ends_early"]["variants"]["leaky"]
    assert known["ends_early"]["status"] == "inconclusive"
    for figure in ("growth_bytes_per_step", "resident_peak_bytes", "device_peak_bytes"):
        assert leaky[figure] is None
        assert leaky["skipped"][figure]


def test_a_peak_inside_one_step_counts_on_both_meters(tmp_path):
    body = """
    def leaky(run):
        for step in range(run.steps):
            if step == 7:
                torch.ones(16 * 2**20).sum()
            yield
    """
    path = write_scenario(tmp_path, "spike", body, kind="peak")
    code, records = run_records(path, "--steps", 24, cwd=tmp_path)
    leaky = records["spike"]["variants"]["leaky"]
    assert (code, records["spike"]["status"]) == (0, "reproduced")
    assert leaky["peak_bytes"] == pytest.approx(64 * MIB, rel=0.01)
    assert leaky["resident_peak_bytes"] == pytest.approx(64 * MIB, rel=0.1)
    assert leaky["kept_bytes"] < MIB
    assert (leaky["meters"]["peak_bytes"], leaky["meters"]["resident_peak_bytes"]) == (
        "heap",
        "resident",
    )


def test_what_torch_imports_for_an_optimizer_is_not_charged_to_the_variant(tmp_path):
    body = """
    def healthy(run):
        from torch import optim
        optim.SGD([torch.ones(1, requires_grad=True)]).step()
        while True:
            yield
    """
    records = run_records(write_scenario(tmp_path, "late", body), "--steps=20", cwd=tmp_path)[1]
    assert records["late"]["variants"]["healthy"]["resident_peak_bytes"] < 8 * MIB


@pytest.mark.slow
def test_a_page_that_ranks_share_is_counted_once(tmp_path):
    body = """
    def prepare_fixed(run):
        return torch.ones(16 * 2**20)

    def leaky(run):
        data = torch.ones(16 * 2**20)
        while True:
            yield data[::4096].sum().item()

    def fixed(run):
        while True:
            yield run.prepared[::4096].sum().item()
    """
    sizes = {"small": {"ranks": 3, "steps": 16}}
    path = write_scenario(tmp_path, "copies", body, kind="duplication", sizes=sizes)
    variants = run_records(path, cwd=tmp_path)[1]["copies"]["variants"]
    assert variants["leaky"]["peak_bytes"] == pytest.approx(3 * 64 * MIB, abs=8 * MIB)
    assert variants["fixed"]["peak_bytes"] == pytest.approx(64 * MIB, abs=8 * MIB)


def test_a_thread_that_was_joined_is_not_counted_while_it_exits(tmp_path):
    body = """
    import ctypes, threading, time
    libc, key = ctypes.CDLL(None), ctypes.c_uint()
    libc.pthread_key_create(ctypes.byref(key), libc.usleep)  # a destructor that delays the exit

    def healthy(run):
        for step in range(run.steps):
            time.sleep(0.03)
            microseconds = 25_000 if step == 4 else 3000  # one exit outlasts the wait
            thread = threading.Thread(target=libc.pthread_setspecific, args=(key, microseconds))
            thread.start()
            thread.join()
            yield
    """
    path = write_scenario(tmp_path, "joins", body)
    _, records = run_records(path, "--steps=48", "--no-resident", cwd=tmp_path)
    variant = records["joins"]["variants"]["healthy"]
    before = variant["counts"]["threads"]["baseline"]
    readings = variant["traces"]["threads"]["values"]
    assert variant["verdict"] == "clean"
    assert sum(count > before for count in readings) < len(readings) / 2


def test_garbage_that_a_rank_made_before_its_first_step_is_not_in_its_trace(tmp_path):
    body = """
    import gc

    def start_up(*arguments, start=torch.distributed.init_process_group, **options):
        start(*arguments, **options)
        gc.set_threshold(10**9)
        cycle = [bytearray(2**24)]
        cycle.append(cycle)

    torch.distributed.init_process_group = start_up

    def healthy(run):
        for step in range(run.steps):
            if step == 8:
                gc.collect()
            yield
    """
    path = write_scenario(tmp_path, "ranks", body, sizes={"small": {"ranks": 2, "steps": 16}})
    healthy = run_records(path, "--no-resident", cwd=tmp_path)[1]["ranks"]["variants"]["healthy"]
    assert min(healthy["traces"]["heap"]["values"]) > -MIB


def test_under_jemalloc_a_small_leak_is_found_by_its_own_count(tmp_path):
    library = ctypes.util.find_library("jemalloc")
    if not library:
        pytest.skip("jemalloc is not installed")
    path = write_scenario(tmp_path, "small", KNOWN["native_64"])
    code, records = run_records(path, "--no-resident", cwd=tmp_path, LD_PRELOAD=library)
    record = records["small"]
    assert (code, record["status"]) == (0, "reproduced")
    assert record["variants"]["leaky"]["growth_bytes_per_step"] == pytest.approx(64, abs=12)
    assert record["environment"]["malloc"] == "jemalloc"
    assert record["environment"]["allocator"]["LD_PRELOAD"] == library
