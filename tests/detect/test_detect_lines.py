"""A line is given only where it is guilty, and a report names the cause."""

import json
import re
import sys

import pytest

from support import run_python

HEAD = """
import ctypes, io, json, sys, threading, time, zlib
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import leakbench
libc = ctypes.CDLL(None)
libc.malloc.restype = libc.mmap.restype = ctypes.c_void_p
lose = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
numbers = iter(range(10**9))
"""
TAIL = """
result = leakbench.check(step, max_steps=STEPS, max_seconds=3000)
lines = result.kept_at or (result.holders[0].kept_at if result.holders else ())
print(json.dumps([str(result), [line.number for line in lines if line.file == __file__]]))
"""
TRAINS = """
import torch
net = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(6)])
optimizer = torch.optim.SGD(net.parameters())
"""
LOSES_IN_BACKWARD = f"""{TRAINS}
class Loses(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    @staticmethod
    def backward(ctx, gradient):
        libc.malloc(SIZE)  # guilty
        return gradient * 2
def step():
    loss = Loses.apply(net(torch.randn(32, 64))).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""
SPINS = """
def spin():
    while True:
        pass
sys.setswitchinterval(1e-4)
threading.Thread(target=spin, daemon=True).start()
"""
GUILTY = {
    "a small loss beside objects of unknown size": """
def step():
    packer = zlib.compressobj()
    libc.malloc(1500)  # guilty
    file = io.BytesIO(bytes(1400))
""",
    "a loss in a helper, after a training step": f"""{TRAINS}
def log(loss):
    libc.malloc(3000)  # guilty
def step():
    loss = net(torch.randn(32, 64)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    log(loss.item())
""",
    "a helper that is called from three lines": """
def decode():
    scratch = np.ones(500)
    libc.malloc(2000)  # guilty
def step():
    decode()
    decode()
    decode()
""",
    "a large loss in the backward pass": f"SIZE = 30_000{LOSES_IN_BACKWARD}",
    "a loss on another thread, not the line that waits": """
pool = ThreadPoolExecutor(1)
def work():
    scratch = np.ones(5000)
    libc.malloc(9000)  # guilty
def step():
    pool.submit(work).result()
""",
    "small objects that no variable has": """
def step():
    for _ in range(16):
        frame = np.zeros(1920)
        lose(f"the resource is not available yet, try {next(numbers)}")  # guilty
        frame.sum()
""",
    "an item that is filled after it was added": """
rows = []
def step():
    row = {}
    rows.append(row)
    row["output"] = np.ones(4000)  # guilty
""",
    "the large item of several": """
store = {}
def step():
    number = next(numbers)
    for name in "abc":
        store[number, name] = 0.5
    store[number, "array"] = np.ones(4000)  # guilty
""",
    "the item that stays, between two that are taken out": """
listeners = []
def step():
    listeners.append(np.ones(3000))
    listeners.append(np.ones(2000))  # guilty
    listeners.append(np.ones(3000))
    listeners.pop(-3)
    listeners.pop()
""",
    "a native loss, beside a full buffer": """
import collections
ring = collections.deque(maxlen=20)
def step():
    payload = bytes(20_000)
    ring.append((next(numbers), payload))
    libc.malloc(8000)  # guilty
""",
    "lost instances, beside those that a buffer has": """
import collections
class Message:
    def __init__(self):
        self.body = bytes(3000)
ring = collections.deque(maxlen=50)
def step():
    ring.extend([Message(), Message()])
    lost = Message()  # guilty
    lose(lost)
""",
    "a list that a cache copies": """
class Store:
    class inner:
        items = []
def step():
    Store.cache = list(Store.inner.items)
    Store.inner.items.append(np.ones(4000))  # guilty
""",
    "an operator in place, beside a busy thread": f"""import torch{SPINS}
weight, total = torch.ones(200, 200, requires_grad=True), torch.zeros(200, 200)
def step():
    scaled = weight * 2
    total.add_(scaled)  # guilty
""",
    "the assignment that closes a cycle through a gradient": """
import torch
def step():
    layer = torch.nn.Linear(64, 64)
    change = layer(torch.ones(64, 64)).exp()
    layer.weight.grad = change  # guilty
    change.sum()
""",
}


def explain(folder, source, steps=1500):
    """Return the report, and whether its line in the script is guilty, or None if it has none."""
    text = f"STEPS = {steps}{HEAD}{source}{TAIL}"
    (folder / "job.py").write_text(text)
    done = run_python("job.py", cwd=folder, OMP_NUM_THREADS="1")
    assert done.returncode == 0, done.stderr
    report, numbers = json.loads(done.stdout)
    assert "search failed" not in report
    return report, "# guilty" in text.splitlines()[numbers[0] - 1] if numbers else None


@pytest.mark.parametrize("source", GUILTY.values(), ids=GUILTY)
def test_the_guilty_line_is_given(tmp_path, source):
    report, is_guilty = explain(tmp_path, source)
    assert is_guilty, report


@pytest.mark.parametrize("size", [3500, 5000])
def test_the_forward_pass_is_not_blamed_for_what_the_backward_pass_frees(tmp_path, size):
    report, is_guilty = explain(tmp_path, f"SIZE = {size}{LOSES_IN_BACKWARD}")
    assert report.startswith("leak") and is_guilty is not False, report


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_an_allocator_of_a_librarys_own_gets_its_line(tmp_path):
    source = """
def step():
    scratch = np.ones(3000)
    page = libc.mmap(None, ctypes.c_size_t(8192), 3, 0x22, -1, ctypes.c_long(0))
    ctypes.memset(page, 1, 8192)  # guilty
"""
    report, is_guilty = explain(tmp_path, source, steps=6000)
    assert "outside the heap" in report and is_guilty, report


def test_lost_arrays_are_named_by_their_type(tmp_path):
    source = "def step():\n    samples = np.random.rand(1024)  # guilty\n    lose(samples)\n"
    report, is_guilty = explain(tmp_path, source)
    assert "<unrooted ndarray>" in report and "native" not in report and is_guilty, report


def test_an_array_can_be_resized_while_it_is_followed(tmp_path):
    source = """
def step():
    array = np.ones(100)
    array.resize(200)
    libc.malloc(9000)
"""
    report, _ = explain(tmp_path, source)
    assert report.startswith("leak") and "raised" not in report, report


def test_a_steps_variables_are_freed_on_its_own_thread(tmp_path):
    source = """
import os
class Session:
    def __del__(self):
        threading.current_thread() is threading.main_thread() or os._exit(9)
def poll():
    while True:
        time.sleep(1e-5)
sys.setswitchinterval(1e-4)
threading.Thread(target=poll, daemon=True).start()
def step():
    session = Session()
    libc.malloc(9000)  # guilty
"""
    report, is_guilty = explain(tmp_path, source)
    assert is_guilty is not False, report


def test_a_library_that_registers_its_objects_is_blamed_for_that_and_not_for_their_state(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "cells.py").write_text("""
class Cell:
    instances = []
    def __init__(self):
        Cell.instances.append(self)
    def fire(self):
        self.state = bytes(9000)
""")
    source = """
sys.path.insert(0, sys.path[0] + "/site-packages")
import cells
def step():
    cell = cells.Cell()  # guilty
    cell.fire()
"""
    report, is_guilty = explain(tmp_path, source)
    assert "Cell.instances.append(self)" in report and is_guilty, report


def test_a_librarys_line_names_its_package(tmp_path):
    library = tmp_path / "site-packages" / "decoder"
    library.mkdir(parents=True)
    (library / "__init__.py").write_text("def decode(malloc):\n    malloc(9000)\n")
    source = """
sys.path.insert(0, sys.path[0] + "/site-packages")
import decoder
def step():
    decoder.decode(libc.malloc)  # guilty
"""
    report, is_guilty = explain(tmp_path, source)
    assert "line    decoder/__init__.py:2  malloc(9000)" in report and is_guilty, report


def test_a_thread_is_named_with_the_line_that_started_it(tmp_path):
    source = """
threading.stack_size(2**18)
def flush():
    threading.Event().wait()
def step():
    brief = threading.Thread(target=int)
    brief.start()
    brief.join()
    threading.Thread(target=flush, daemon=True).start()  # guilty
"""
    report, is_guilty = explain(tmp_path, source, steps=700)
    assert "threading._active[<flush>]" in report and is_guilty, report


def test_a_cycle_in_a_graph_is_blamed_on_its_operator_and_not_on_a_gradient(tmp_path):
    source = """
import torch
def step():
    x = torch.rand(8, 256, requires_grad=True)
    x.square().sum().backward()
    change = x * 2
    scale = (change**2).sum()
    change *= scale  # guilty
"""
    report, is_guilty = explain(tmp_path, source)
    assert ">.grad" not in report and is_guilty, report


def test_garbage_is_named_by_the_function_that_keeps_a_traceback(tmp_path):
    source = """
class Volume:
    def __init__(self):
        self.voxels = np.ones(2**17)
def optional_import():
    try:
        raise ImportError
    except ImportError as error:
        where = error.__traceback__
def step():
    volume = Volume()
    optional_import()
"""
    report, _ = explain(tmp_path, source, steps=3000)
    assert "optional_import keeps a traceback in its variable where" in report
    assert "Delete that variable" in report and "Volume" not in report


def test_the_new_layers_of_a_network_are_one_holder(tmp_path):
    source = """
import torch
heads = torch.nn.ModuleDict()
def step():
    heads[f"customer{next(numbers)}"] = torch.nn.Linear(128, 64)  # guilty
"""
    report, is_guilty = explain(tmp_path, source, steps=40)
    assert re.findall(r"(?:holder|harmless) +(\S+)", report) == ["heads[*]:"], report
    assert is_guilty, report


def test_a_harmless_holder_is_labelled_and_last_and_the_rest_is_placed(tmp_path):
    source = """
import collections, torch
recent, losses, weight = collections.deque(maxlen=50), [], torch.ones(1, requires_grad=True)
def step():
    recent.append(bytes(50_000))
    losses.append((weight + 1 + 1 + 1 + 1).neg())  # guilty
"""
    report, is_guilty = explain(tmp_path, source)
    labels = [row.split()[0] for row in report.splitlines()[1:]]
    assert labels.count("holder") == labels.count("line") == 1 and is_guilty, report
    assert labels.index("harmless") > labels.index("fix"), report
    assert re.search("rest .* in the graph's nodes", report), report
