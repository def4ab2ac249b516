"""`check` and `watch` under a real CUDA build of torch, on the mock."""

import json
import re
import subprocess
import textwrap

import pytest

import mock_cuda
from support import environ

pytestmark = pytest.mark.mock_cuda

MIB = 2**20
FREE_MIB = 16384 - 512  # beside the context
PLUG_IN = """
library = os.environ["LD_PRELOAD"]
allocator = torch.cuda.memory.CUDAPluggableAllocator(library, "mock_malloc", "mock_free")
torch.cuda.memory.change_current_allocator(allocator)
"""
WITHOUT_NVML = {
    "not installed": ("sys.modules['pynvml'] = None", "", "pip install nvidia-ml-py"),
    "no driver": ("", "absent", "NVML does not start"),
    "container": ("", "container", "as happens in a container"),
    "MIG": ("", "mig", "as happens under MIG"),
}


@pytest.fixture(scope="module")
def on_mock(tmp_path_factory):
    """Runs the parts of a program in mock_cuda/server.py, and returns its `seen`."""
    with subprocess.Popen(
        [mock_cuda.PYTHON, mock_cuda.HERE / "server.py"],
        cwd=tmp_path_factory.mktemp("mock"),
        env=environ(**mock_cuda.variables()),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:

        def run(*parts, **variables):
            program = "\n".join(map(textwrap.dedent, parts))
            variables = {name: str(value) for name, value in variables.items()}
            print(json.dumps([program, variables]), file=server.stdin, flush=True)
            seen = json.loads(server.stdout.readline())
            assert "raised" not in seen, seen["raised"]
            return seen

        yield run


def test_a_leak_is_read_exactly_and_a_training_loop_is_clean(on_mock):
    seen = on_mock("""
    model = torch.nn.Linear(64, 64).cuda()
    optimizer, batch = torch.optim.SGD(model.parameters(), 0.1), torch.ones(8, 64, device="cuda")
    def train():
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
    seen = {"healthy": check(train)}
    # On a busy machine, autograd's thread for the GPU moves the heap by more than allow=0 takes.
    with torch.autograd.set_multithreading_enabled(False):
        seen["strictly"] = check(train, allow=0)
    seen["leaky"] = check(leak(size=4096))
    """)
    for healthy in seen["healthy"], seen["strictly"]:
        assert (healthy["verdict"], healthy["meter"]) == ("clean", "cuda_allocated"), healthy[
            "text"
        ]
    leaky = seen["leaky"]
    assert (leaky["verdict"], leaky["meter"]) == ("leak", "cuda_allocated")
    assert (leaky["bytes_per_step"], leaky["holders"]) == (4096, ["kept[*]"])


@pytest.mark.parametrize(("native", "verdict"), [(0, "clean"), (20_000, "inconclusive")])
@pytest.mark.parametrize("holder", ["emptied", "bounded", "ignored"])
def test_a_harmless_holder_on_the_gpu_excuses_no_leak_on_the_host(on_mock, holder, native, verdict):
    seen = on_mock(f"""
    import collections
    emptied, bounded, ignored = [], collections.deque(maxlen=5000), []
    for _ in (watched := leakbench.watch(range(300), ignore="ignored", output="records")):
        {holder}.append((torch.empty(2**18, device="cuda"), bytes(30_000)))
        {native} and ctypes.pythonapi.PyMem_RawMalloc({native})
    emptied.clear()
    seen = {{"verdict": watched.result.verdict, "text": str(watched.result)}}
    """)
    assert seen["verdict"] == verdict, seen["text"]


def test_nothing_is_collected_or_searched_during_a_graph_capture(on_mock):
    seen = on_mock("""
    from leakbench._holders import Searcher
    during, mark = [], Searcher.mark
    def note(*_):
        during.append(torch.cuda.is_current_stream_capturing())
    Searcher.mark = lambda *args, **options: (note(), mark(*args, **options))
    gc.callbacks.append(note)
    side, graph, kept = torch.cuda.Stream(), torch.cuda.CUDAGraph(), []
    with torch.cuda.stream(side):
        for step in (watched := leakbench.watch(range(1500), output="records")):
            kept.append(bytearray(4096))
            if step == 100:
                gc.disable()
                graph.capture_begin()
                out = torch.ones(8, device="cuda")
            elif step == 700:
                graph.capture_end()
                gc.enable()
    seen = {"during": sorted(set(during)), "holders": list(map(str, watched.result.holders))}
    """)
    assert (seen["during"], seen["holders"]) == ([False], ["kept[*]"])


def test_no_gpu_is_started_for_a_job_that_uses_none_or_one(on_mock):
    program = """
    check(leak("cpu", 4096))
    seen["on the host"] = torch.cuda.is_initialized()
    torch.cuda.init()
    leakbench.check(lambda: None, max_steps=300).save()
    seen["started"] = contexts()
    torch.cuda.set_device(2)
    leakbench.check(leak(), max_steps=700, lines=True).save()
    seen["third"] = contexts()
    """
    seen = on_mock(program, MOCK_GPUS=4)
    assert (seen["on the host"], seen["started"], seen["third"]) == (False, [], [2])


def test_a_job_on_two_gpus_keeps_its_current_one_and_nothing_is_allocated_for_us(on_mock):
    program = """
    weight, step = torch.ones(8, device="cuda"), leak("cuda:1")
    seen["verdict"] = check(step)["verdict"]
    seen["current"] = [torch.cuda.current_device()]
    for _ in leakbench.watch(range(700)):
        step()
        seen["current"].append(torch.cuda.current_device())
    seen["allocations"] = torch.cuda.memory_stats(0)["allocation.all.allocated"]
    """
    seen = on_mock(program, MOCK_GPUS=2)
    assert seen["verdict"] == "leak" and "leak after 700 steps" in seen["stderr"]
    assert (set(seen["current"]), seen["allocations"]) == ({0}, 1)


def test_steps_left_are_those_of_the_gpu_that_fills_first(on_mock):
    program = """
    full = torch.empty(15_000 * MIB, dtype=torch.uint8, device="cuda:0")
    check(lambda: None, max_steps=300)
    steps = [leak("cuda:1"), leak("cuda:2"), leak("cuda:3", 2 * MIB)]
    seen = check(lambda: [step() for step in steps], max_steps=700)
    seen["free"] = torch.cuda.mem_get_info(3)[0]
    """
    seen = on_mock(program, MOCK_GPUS=4)
    assert (seen["verdict"], seen["bytes_per_step"]) == ("leak", 4 * MIB)
    assert seen["steps_left"] == pytest.approx(seen["free"] / (2 * MIB), rel=0.01)


def test_steps_left_keep_within_the_fraction_of_a_gpu_that_is_not_current(on_mock):
    program = """
    torch.cuda.set_per_process_memory_fraction(0.125, 1)
    torch.cuda.set_device(0)
    seen = check(leak("cuda:1"), max_steps=700)
    """
    seen = on_mock(program, MOCK_GPUS=2)
    assert seen["steps"] + seen["steps_left"] == pytest.approx(2048, abs=2)


def test_check_stops_at_half_of_the_fullest_gpu_that_grows(on_mock):
    program = """
    taken = torch.empty(15_000 * MIB, dtype=torch.uint8, device="cuda:1")
    steps = [leak("cuda:0", 16 * MIB), leak("cuda:1", 16 * MIB)]
    seen = check(lambda: [step() for step in steps])
    """
    seen = on_mock(program, MOCK_GPUS=2)
    assert seen["text"].startswith("leak after")
    assert seen["steps"] == pytest.approx((FREE_MIB - 15_000) / 16 / 2, abs=2)


@pytest.mark.parametrize(
    ("start", "variables"),
    [
        ("torch.cuda.init()", {"PYTORCH_NO_CUDA_MEMORY_CACHING": 1}),
        ("torch.cuda.init()", {"PYTORCH_NO_HIP_MEMORY_CACHING": 1}),
        ("torch.cuda.init(); torch.cuda.memory.caching_allocator_enable(False)", {}),
        ("torch.ones(1, device='cuda'); torch.cuda.memory.caching_allocator_enable(False)", {}),
        (PLUG_IN, {}),
    ],
    ids=[
        "caching off",
        "off by ROCm's name",
        "turned off",
        "turned off later",
        "pluggable allocator",
    ],
)
@pytest.mark.parametrize(("nvml", "meter"), [("", "cuda_driver"), ("container", "cuda_other")])
def test_tensors_that_torch_does_not_count_are_never_clean(on_mock, start, variables, nvml, meter):
    program = """
    box = [torch.ones(0)]
    def grow():
        box[0] = torch.empty(len(box[0]) + 2**14, device="cuda")
    seen = {"leaky": check(grow), "healthy": check(lambda: box[0] + 1)}
    seen["rows"] = len(leakbench.check(grow, max_steps=20, lines=True).lines)
    for _ in leakbench.watch(range(300)):
        box[0] + 1
    """
    seen = on_mock(start, program, MOCK_NVML=nvml, **variables)
    assert (seen["leaky"]["verdict"], seen["healthy"]["verdict"]) == ("leak", "clean")
    assert seen["stderr"].startswith("leakbench: clean after 300 steps")
    assert seen["rows"] == 1
    assert (seen["leaky"]["meter"], seen["leaky"]["holders"]) == (meter, ["box[*]"])
    if "ones(1" not in start:  # a meter that has counted nothing is not given as 0
        assert "Not measured: CUDA allocated" in seen["healthy"]["text"]
        assert seen["healthy"]["meter"] == "heap"


def test_another_librarys_leak_is_given_on_the_drivers_meter(on_mock):
    seen = on_mock("""
    weight = torch.ones(8, device="cuda")
    seen = {"ours": check(lambda: mock.mock_malloc(MIB))}
    seen["theirs"] = check(lambda: mock.mock_another_process_takes(0, MIB))
    """)
    assert (seen["ours"]["verdict"], seen["ours"]["meter"]) == ("leak", "cuda_driver")
    assert seen["theirs"]["verdict"] == "clean"


@pytest.mark.parametrize(("start", "nvml", "note"), WITHOUT_NVML.values(), ids=WITHOUT_NVML)
def test_without_nvml_lost_memory_is_neither_clean_nor_blamed_on_the_job(
    on_mock, start, nvml, note
):
    program = """
    from collections import deque
    weight, step, filling = torch.ones(8, device="cuda"), leak(size=4096), deque(maxlen=10**4)
    seen["healthy"] = check(lambda: weight + 1)
    seen["lost"] = check(lambda: mock.mock_malloc(MIB))
    seen["beside a buffer"] = check(lambda: (mock.mock_malloc(MIB), filling.append(bytes(4096))))
    seen["beside a neighbour"] = check(lambda: (mock.mock_another_process_takes(0, MIB), step()))
    """
    seen = on_mock(start, program, MOCK_NVML=nvml)
    assert seen["healthy"]["verdict"] == "clean" and note in seen["healthy"]["text"]
    for name in ("lost", "beside a buffer"):
        assert seen[name]["verdict"] == "inconclusive"
        assert re.search(r"does not count rises (1.0 MiB|102\d KiB) a step", seen[name]["text"])
    own = seen["beside a neighbour"]
    assert (own["verdict"], own["bytes_per_step"], own["holders"]) == (
        "leak",
        4096,
        ["step.kept[*]"],
    )


def test_a_gpu_that_stops_answering_raises_nothing_and_is_not_clean(on_mock):
    program = """
    weight, steps = torch.ones(8, device="cuda"), iter(range(1000))
    def fail(*_):
        raise RuntimeError("CUDA error: unspecified launch failure")
    def step():
        if next(steps) == 100:
            torch._C._cuda_memoryStats = torch.cuda.mem_get_info = fail
    seen = check(step, max_steps=700)
    """
    seen = on_mock(program, MOCK_NVML="container")
    assert seen["verdict"] == "inconclusive"
    assert "No meter here can see CUDA allocated." in seen["text"]


def test_pinned_memory_counts_while_it_is_cached(on_mock):
    seen = on_mock("""
    from leakbench._meters import cuda
    torch.ones(8, device="cuda")
    torch.empty(3 * MIB, dtype=torch.uint8, pin_memory=True)
    seen["pinned"] = cuda.pinned_bytes()
    """)
    assert seen["pinned"] == 4 * MIB


@pytest.mark.parametrize("has_heap", [True, False])
def test_a_line_has_its_own_device_bytes_even_where_the_heap_cannot_be_read(on_mock, has_heap):
    blind = "from leakbench._meters import heap; heap._sees_storage = lambda _: False"
    program = """
    kept = []
    def step():
        x = torch.empty(MIB, dtype=torch.uint8, device="cuda")
        kept.append((x + 1)[:8].clone())
    torch.empty(64 * MIB, dtype=torch.uint8, device="cuda")
    rows = leakbench.check(step, max_steps=20, lines=True).lines
    seen["cuda"] = [[row.cuda_peak_bytes, row.cuda_kept_bytes] for row in rows]
    seen["heap"] = [row.peak_bytes is not None for row in rows]
    seen["peak"] = torch.cuda.max_memory_allocated()
    """
    seen = on_mock("" if has_heap else blind, program)
    assert seen["cuda"] == [[MIB, MIB], [MIB + 512, 512]]
    assert seen["heap"] == [has_heap] * 2
    assert seen["peak"] == 64 * MIB  # torch's own mark is the user's


DIES = """
import atexit, ctypes, torch
atexit.register(lambda: print("first GPU started:", ctypes.CDLL(None).mock_has_context(0) & 1))
torch.cuda.set_device(1)
model = torch.nn.Linear(64, 64).cuda()
optimizer, history = torch.optim.SGD(model.parameters(), 0.1), []
try:
    while True:
        optimizer.zero_grad()
        out = model(torch.ones(2**14, 64, device="cuda"))
        out.sum().backward()
        optimizer.step()
        history.append(out)
finally:
    torch.cuda.set_per_process_memory_fraction(0.0)  # not even the smallest block is left
    crumbs = []
    while True:
        crumbs.append(torch.empty(512, dtype=torch.uint8, device="cuda"))
"""


def test_a_job_that_fills_its_second_gpu_to_the_last_block_gets_its_report(tmp_path):
    (tmp_path / "dies.py").write_text(DIES)
    done = subprocess.run(
        [mock_cuda.PYTHON, "-m", "leakbench", "watch", "-o", "out", "dies.py"],
        cwd=tmp_path,
        env=environ(**mock_cuda.variables(), MOCK_GPUS="2", MOCK_GPU_MIB="1024"),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, "first GPU started: 0\n"), done.stderr
    assert "out of memory, caused by steady growth" in done.stderr
    (record,) = (json.loads(file.read_text()) for file in tmp_path.glob("out/*.json"))
    assert (record["ending"], record["environment"]["gpu"]) == ("out_of_memory", mock_cuda.GPU_NAME)
    largest = record["variants"]["observed"]["holdings"][0]
    assert largest["path"].startswith("history") and largest["device"] == "cuda:1"


CHILD_LEAKS = """
import multiprocessing, time
def train():
    import torch
    kept = []
    for _ in range(250):
        kept.append(torch.empty(2**23, dtype=torch.uint8, device="cuda"))
        time.sleep(0.02)
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=train).start()
"""


def test_a_child_that_leaks_on_the_gpu_names_its_holder(tmp_path):
    (tmp_path / "job.py").write_text(CHILD_LEAKS)
    done = subprocess.run(
        [mock_cuda.PYTHON, "-m", "leakbench", "watch", "-o", "out", "job.py"],
        cwd=tmp_path,
        env=environ(**mock_cuda.variables()),
        capture_output=True,
        text=True,
    )
    (record,) = (json.loads(file.read_text()) for file in tmp_path.glob("out/*.json"))
    observed = record["variants"]["observed"]
    assert (observed["verdict"], observed["holders"][0]["path"]) == ("leak", "kept[*]"), done.stderr
    assert (record["backend"], record["environment"]["gpu"]) == ("cuda", mock_cuda.GPU_NAME)
