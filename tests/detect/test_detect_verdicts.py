"""Ordinary jobs whose verdict must follow from what was seen, and from nothing else."""

import re

import pytest

from support import assert_replays, leakbench, load_records

TRAINING = """
import collections, ctypes, functools, mmap, resource, time
import torch
from torch import nn
torch.set_num_threads(1)
model = nn.Linear(32, 32)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def train():
    optimizer.zero_grad()
    model(torch.ones(32)).sum().backward()
    optimizer.step()
"""


def watch(folder, source):
    """Give the report, and the record's one variant."""
    (folder / "job.py").write_text(TRAINING + source)
    done = leakbench("watch", "job.py", cwd=folder)
    (record,) = load_records(folder / ".leakbench" / "runs")
    assert_replays(record)
    return done.stderr, record["variants"]["observed"]


@pytest.mark.parametrize("call", ["run()", "count = run()", "main = run; main(); time.sleep(1)"])
def test_the_way_that_a_function_is_called_and_what_follows_it_change_nothing(tmp_path, call):
    source = f"""
def run():
    outputs = []
    for _ in range(100):
        outputs.append(model(torch.ones(2048, 32)).detach())
    return len(outputs)
{call}
"""
    report, seen = watch(tmp_path, source)
    assert (seen["verdict"], seen["holders"][0]["path"]) == ("leak", "outputs[*]"), report


def test_growth_before_the_steps_has_a_row_with_its_holder_and_line(tmp_path):
    source = """
@functools.cache
def load(number):
    return torch.ones(2**19)
for number in range(60):
    load(number)
    time.sleep(0.04)
for _ in range(50):
    train()
"""
    report, seen = watch(tmp_path, source)
    (outside,) = seen["outside"]
    assert (outside["when"], outside["bytes"] > 2**26) == ("before", True), report
    assert "load" in outside["holder"]["path"]
    assert "return torch.ones(2**19)" in report


def test_five_folds_that_each_keep_their_model_leak(tmp_path):
    source = """
folds = []
for _ in range(5):
    model = nn.Sequential(nn.Linear(32, 2**14), nn.Linear(2**14, 32))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(20):
        train()
    folds.append(optimizer)
"""
    report, seen = watch(tmp_path, source)
    assert seen["verdict"] == "leak", report
    assert seen["holders"][0]["path"].startswith("folds[*]")


def test_one_slow_batch_that_does_not_fit_is_no_leak(tmp_path):
    source = """
class Slow(nn.Module):
    def forward(self, _):
        kept = []
        while True:
            kept.append(torch.ones(2**21))
            time.sleep(0.04)
for _ in range(100):
    train()
mapped = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**29,) * 2)
Slow()(None)
"""
    report, seen = watch(tmp_path, source)
    assert seen["verdict"] != "leak", report
    assert "out of memory, caused by the peak of one step" in report


def test_a_bounded_buffer_of_objects_whose_size_is_hidden_is_no_leak(tmp_path):
    pytest.importorskip("PIL")
    source = """
from PIL import Image
frames = collections.deque(maxlen=5000)
for _ in range(1000):
    train()
    frames.append(Image.new("RGB", (64, 64)))
"""
    report, seen = watch(tmp_path, source)
    assert seen["verdict"] != "leak", report
    assert "frames[*]" in report


def test_a_cache_of_kernels_that_is_still_filling_is_no_leak(tmp_path):
    source = """
convolution = nn.Conv1d(16, 16, 3)
for length in range(700):
    train()
    with torch.no_grad():
        convolution(torch.ones(2, 16, 100 + length))
"""
    report, seen = watch(tmp_path, source)
    assert seen["verdict"] != "leak", report
    assert seen["verdict"] == "clean" or "ONEDNN_PRIMITIVE_CACHE_CAPACITY" in report


def test_a_small_leak_outside_malloc_is_judged_by_its_total(tmp_path):
    source = """
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
for step in range(12_000):
    train()
    if step % 2:
        page = libc.mmap(None, ctypes.c_size_t(4096), 3, 0x22, -1, ctypes.c_long(0))
        ctypes.memset(page, 1, 4096)
"""
    report, seen = watch(tmp_path, source)
    assert seen["verdict"] == "leak", report
    assert "memory outside the heap" in report


def test_the_stated_limit_is_that_of_the_least_sensitive_meter(tmp_path):
    report, seen = watch(tmp_path, "for _ in range(600):\n    train()")
    assert seen["verdict"] == "clean", report
    # Outside the heap, a rise shows only once it is 2 MiB in all.
    assert seen["smallest_leak_bytes_per_step"] * 600 > 2**21
    assert re.search(r"For heap in use, it is \d+ B a step", report)


def test_a_native_leak_beside_a_buffer_that_fills_is_not_clean_and_says_what_to_do(tmp_path):
    source = """
replay = collections.deque(maxlen=10_000)
for _ in range(1000):
    train()
    replay.append(torch.ones(50_000))
    ctypes.pythonapi.PyMem_RawMalloc(6000)
"""
    report, seen = watch(tmp_path, source)
    assert seen["verdict"] != "clean", report
    assert seen["verdict"] == "leak" or seen["next"] in report
