"""Which meters a process has, what they read, and what is said of the rest."""

import ctypes.util
import json
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest

from leakbench._meters import cuda
from leakbench._meters.table import MeterSet
from leakbench._runner.plan import find_python
from support import environ

MIB, GIB = 2**20, 2**30


def seen_by(program, python=sys.executable, **variables):
    """Run a program that fills `seen`, in a process of its own."""
    start = "import json, sys\nfrom leakbench._meters.table import MeterSet\nseen = {}\n"
    done = subprocess.run(
        [python, "-c", f"{start}{textwrap.dedent(program)}\nprint(json.dumps(seen))"],
        env=environ(**variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def stand_in():
    """Python stand-ins, for machines that nothing here can mock."""
    return seen_by("""
    import types, torch
    import leakbench
    from leakbench._meters import heap

    torch.hpu = types.SimpleNamespace(is_initialized=lambda: True)
    seen["other device"] = MeterSet().blind
    del torch.hpu

    used = {"current": 512}
    torch.xpu._initialized, torch.xpu.device_count = True, lambda: 1
    torch.xpu.mem_get_info = lambda _: (2**30 - used["current"], 2**30)
    torch._C._xpu_memoryStats = lambda _: {
        "allocated_bytes": {"all": used}, "reserved_bytes": {"all": used}
    }
    seen["xpu"] = MeterSet().read()["xpu_allocated"]
    result = leakbench.check(lambda: used.update(current=used["current"] + 2**24))
    seen["xpu check"] = result.steps, result.reason
    torch.xpu._initialized = False

    heap._sees_storage = lambda _: False
    panel = MeterSet()
    before = panel.read()
    views = torch.ones(2**18).split(1024)
    seen["own allocator"] = list(before), panel.read()["cpu_tensors"] - before["cpu_tensors"]
    """)


def test_check_stops_at_half_of_an_xpus_free_memory(stand_in):
    steps, reason = stand_in["xpu check"]
    assert steps == pytest.approx(32, abs=2)
    assert "half of the XPU's free memory" in reason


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
    heap._allocator_statistics = lambda _: b"Allocated Bytes: 1"  # as free-threaded Python words it
    seen = {"names": list(MeterSet().read()), "blind": MeterSet().blind}
    """)
    assert "heap" not in seen["names"]
    assert "Python objects" in seen["blind"][0]


@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc_minimal"])
def test_a_preloaded_allocator_is_read_by_its_own_count(name):
    if not (library := ctypes.util.find_library(name)):
        pytest.skip(f"{name} is not installed")
    program = """
    panel = MeterSet()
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
    from leakbench._meters.workers import kept_bytes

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
        before = kept_bytes()
        ours.send(flags)
        ours.recv()
        seen[name] = kept_bytes() - before
    """)
    assert seen == pytest.approx({"shared": 0, "own": 16 * MIB}, abs=2 * MIB)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_forked_worker_counts_its_heap_and_not_the_pages_that_it_copies():
    seen = seen_by("""
    import mmap, multiprocessing, signal, threading
    from leakbench._meters import workers

    workers.SECONDS_TO_ANSWER = 600  # however busy the machine is
    inherited, kept = mmap.mmap(-1, 2**24, flags=mmap.MAP_PRIVATE), []
    inherited[:] = bytes(2**24)
    actions = {
        "copies": lambda: inherited.__setitem__(slice(None, None, 4096), bytes(4096)),
        "keeps": lambda: kept.extend(bytes(2**12) for _ in range(256)),
        # The last block keeps malloc from handing the others' pages back.
        "wanders": lambda: kept.append([b"x" * 2**12 for _ in range(1500)].pop()),
    }

    def work(pipe):
        pipe.send([threading.active_count(), len(signal.pthread_sigmask(signal.SIG_BLOCK, []))])
        while True:
            pipe.send(actions[pipe.recv()]())

    reader = MeterSet()
    workers.follow_forks(reader)
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=work, args=[theirs], daemon=True).start()
    seen["threads and blocked signals"] = ours.recv()
    for name in actions:
        before = workers.kept_bytes(), workers.page_bytes()
        ours.send(name)
        ours.recv()
        seen[name] = workers.kept_bytes() - before[0], workers.page_bytes() - before[1]
    """)
    assert seen["threads and blocked signals"] == [1, 0]
    assert seen["copies"] == [pytest.approx(0, abs=MIB / 16), pytest.approx(16 * MIB, rel=0.2)]
    assert seen["keeps"][0] == pytest.approx(MIB, rel=0.05)
    assert seen["wanders"] == [pytest.approx(0, abs=MIB / 16), pytest.approx(0, abs=MIB)]


@pytest.mark.xla
def test_xlas_count_outlives_cleared_counters_and_spmd():
    program = """
    import torch, torch_xla
    from torch_xla.debug import metrics
    torch_xla.runtime.use_spmd()
    kept = [torch.ones(1).to(torch_xla.device()) for _ in range(5)]
    torch.ones(1, device=torch_xla.device()).add(1).item()  # the runtime starts at its first work
    torch_xla.runtime.device_type = lambda: "TPU"  # so that the device's memory is asked for
    panel = MeterSet()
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


@pytest.mark.parametrize("is_listed", [True, False])
def test_another_programs_gpu_memory_is_read_or_forbids_clean(monkeypatch, is_listed):
    """On a stand-in for NVML, since the mock's lists only the process that asks."""
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        entries = [SimpleNamespace(pid=child.pid, usedGpuMemory=2**30)] if is_listed else []
        nvml = SimpleNamespace(nvmlDeviceGetComputeRunningProcesses=lambda gpu: entries)
        monkeypatch.setattr(cuda, "_driver", lambda: (nvml, [0]))
        monkeypatch.setattr(cuda, "has_context", lambda pid: pid == child.pid)
        panel = MeterSet()
        readings = panel.read()
        child.communicate(b"\n")
    assert readings.get("worker_gpu") == (2**30 if is_listed else None)
    assert any("child processes' GPU memory" in it for it in panel.blind) != is_listed
