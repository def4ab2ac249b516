"""Which meters a process has, what they read, and what is said of the rest."""

import ctypes.util
import json
import subprocess
import sys
import textwrap

import pytest

from leakbench._runner.interpreters import find_python
from support import ROOT, environ

MIB, GIB = 2**20, 2**30


def seen_by(program, python=sys.executable, **variables):
    """Run a program that fills `seen`, in a process of its own."""
    start = "import json, sys\nfrom leakbench._meters.panel import Panel\nseen = {}\n"
    done = subprocess.run(
        [python, "-c", f"{start}{textwrap.dedent(program)}\nprint(json.dumps(seen))"],
        env=environ(PYTHONPATH=f"{ROOT / 'tools'}:{ROOT / 'tests'}", **variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def stand_in():
    return seen_by("""
    import runpy, types, torch, stand_in_gpu
    import leakbench
    from leakbench._detect import headroom
    from leakbench._lines import profile_lines
    from leakbench._meters import malloc

    panel = Panel()
    seen["before"] = list(panel.read())
    gpu = stand_in_gpu.install(gpus=2)
    seen["new"] = panel.add_new_meters()

    gpu.allocated[0] = gpu.reserved[0] = 2**32
    panel.read()
    gpu.allocated[1] = gpu.reserved[1] = 2**30
    panel.read()
    seen["free"] = [headroom.left(headroom.GPU)]
    gpu.fraction = 0.25
    seen["free"].append(headroom.left(headroom.GPU))
    gpu.fraction = 1.0

    def step():
        gpu.outside_torch += 2**17
    seen["outside torch"] = leakbench.check(step, max_steps=1500).meter

    def action():
        gpu.allocated[1] += 4096; torch.ones(1); gpu.allocated[1] -= 3072
        pass
    torch.cuda.is_available = lambda: True
    rows = profile_lines(action, ["<string>"], cuda=True)
    seen["lines"] = [[it.cuda_peak_bytes, it.cuda_kept_bytes] for it in rows]

    from leakbench._meters import cuda
    stand_in_gpu.install(listed_pid=1)
    cuda._driver.cache_clear()
    seen["container"] = Panel().notes, Panel().blind

    del torch._C._cuda_memoryStats
    seen["changed torch"] = list(Panel().read()), Panel().blind
    torch.cuda._initialized = False

    torch.hpu = types.SimpleNamespace(is_initialized=lambda: True)
    seen["other device"] = Panel().blind
    del torch.hpu

    torch.xpu._initialized, torch.xpu.device_count = True, lambda: 1
    torch._C._xpu_memoryStats = lambda _: {"allocated_bytes": {"all": {"current": 512}}}
    seen["xpu"] = Panel().read()["xpu_allocated"]
    torch.xpu._initialized = False

    malloc._sees_storage = lambda _: False
    panel = Panel()
    before = panel.read()
    views = torch.ones(2**18).split(1024)
    seen["own allocator"] = list(before), panel.read()["cpu_tensors"] - before["cpu_tensors"]
    """)


def test_cudas_meters_appear_once_it_has_started(stand_in):
    assert not any("cuda" in name for name in stand_in["before"])
    assert stand_in["new"] == ["cuda_allocated", "cuda_reserved", "cuda_pinned", "cuda_driver"]
    assert stand_in["outside torch"] == "cuda_driver"


def test_headroom_is_that_of_the_growing_gpu_within_the_fraction(stand_in):
    assert stand_in["free"] == [8 * GIB - GIB // 2 - GIB, 2 * GIB - GIB]


def test_a_line_has_its_own_device_bytes(stand_in):
    """The stand-in cannot reset a peak, so a profile that tried would have failed."""
    assert stand_in["lines"] == [[4096, 1024], [0, 0]]


def test_a_meter_that_cannot_be_read_is_named_and_never_zero(stand_in):
    notes, blind = stand_in["container"]
    assert "NVML does not list this process" in notes[0]
    assert blind == []
    names, blind = stand_in["changed torch"]
    assert "cuda_allocated" not in names
    assert blind == ["No meter here can see CUDA allocated."]


def test_other_devices_are_read_or_declared_unseen(stand_in):
    assert stand_in["xpu"] == 512
    assert stand_in["other device"] == ["No meter here can see tensors on the hpu device."]


def test_live_storages_stand_in_where_tensors_bypass_malloc(stand_in):
    names, gained = stand_in["own allocator"]
    assert "heap" not in names
    assert {"malloc", "python_heap", "resident"} <= set(names)
    assert gained == MIB


def test_python_objects_that_no_count_shows_make_the_panel_blind():
    seen = seen_by("""
    from leakbench._meters import heap
    heap._allocator_statistics = lambda: b"Allocated Bytes: 1"  # as free-threaded Python words it
    seen = {"names": list(Panel().read()), "blind": Panel().blind}
    """)
    assert "heap" not in seen["names"]
    assert "Python objects" in seen["blind"][0]


@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc_minimal"])
def test_a_preloaded_allocator_is_read_by_its_own_count(name):
    if not (library := ctypes.util.find_library(name)):
        pytest.skip(f"{name} is not installed")
    program = """
    panel = Panel()
    kept, before = [None] * 1000, panel.read()["heap"]
    for index in range(1000):
        kept[index] = bytes(1024 - sys.getsizeof(b""))
    seen = {"gained": panel.read()["heap"] - before, "blind": panel.blind}
    """
    seen = seen_by(program, LD_PRELOAD=library)
    assert seen == {"gained": pytest.approx(1000 * 1024, rel=0.02), "blind": []}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_workers_own_pages_count_and_a_batch_on_its_way_does_not():
    seen = seen_by("""
    import mmap, multiprocessing
    from leakbench._meters.process import workers_bytes

    def work(pipe):
        kept = []
        while True:
            pipe.send(None)
            kept.append(mmap.mmap(-1, 2**24, flags=pipe.recv()))
            for page in range(0, 2**24, 4096):
                kept[-1][page] = 1

    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=work, args=[theirs], daemon=True).start()
    ours.recv()
    for name, flags in (("shared", mmap.MAP_SHARED), ("own", mmap.MAP_PRIVATE)):
        before = workers_bytes()
        ours.send(flags)
        ours.recv()
        seen[name] = workers_bytes() - before
    """)
    assert seen == pytest.approx({"shared": 0, "own": 16 * MIB}, abs=2 * MIB)


@pytest.mark.xla
def test_xlas_count_outlives_cleared_counters_and_spmd():
    program = """
    import torch, torch_xla
    from torch_xla.debug import metrics
    torch_xla.runtime.use_spmd()
    kept = [torch.ones(1).to(torch_xla.device()) for _ in range(5)]
    torch.ones(1, device=torch_xla.device()).add(1).item()  # the runtime starts at its first work
    torch_xla.runtime.device_type = lambda: "TPU"  # so that the device's memory is asked for
    panel = Panel()
    first = panel.read()["xla_tensors"]
    metrics.clear_all()
    panel.read()
    kept.append(kept[0] + 1)
    seen = {"gained": panel.read()["xla_tensors"] - first, "blind": panel.blind}
    for _ in range(40):
        metrics.clear_all()
        panel.read()
    seen["note"] = panel.notes[1]
    """
    seen = seen_by(program, find_python("xla", "torch"), PJRT_DEVICE="CPU")
    assert seen["gained"] == 1
    assert seen["blind"] == ["No meter here can see XLA device memory."]
    assert "keeps clearing" in seen["note"]
