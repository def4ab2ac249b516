"""A reading must not change what the next one sees."""

import json
import subprocess
import sys

import pytest

import mock_cuda
from leakbench._runner.plan import find_python
from support import environ

PROGRAM = """
import gc, json, sys
import torch
from leakbench._meters import cuda, heap, process
from leakbench._meters.table import MeterSet

meters = {"tree": process.tree_bytes}
if sys.argv[1].endswith("GPU"):
    torch.ones(1, device="cuda")
    meters["whole GPU"] = cuda.other_bytes
    if torch.__version__ < "2.14":
        meters["torch's own"] = lambda: torch.cuda.memory_allocated(0)
if sys.argv[1] == "XLA":
    import torch_xla
    torch.ones(1, device=torch_xla.device())
panel = MeterSet()
meters["stand-in for tensors"] = heap.cpu_tensor_bytes
meters |= panel.readers | {"peaks": panel.peaks, "all together": panel.read}
meters |= {"looking for more": panel.add_new_meters, "blind": lambda: panel.blind}

def left_by(read):
    for _ in range(100):
        read()
    gc.collect()
    read()  # pynvml makes an array type anew after each collection
    gc.freeze()
    before = heap.heap_bytes()
    for _ in range(200):
        read()
    return {"bytes": heap.heap_bytes() - before, "garbage": gc.collect()}

gc.disable()
gc.freeze()
print(json.dumps({name: left_by(read) for name, read in meters.items()}))
"""


@pytest.mark.parametrize(
    ("where", "meter"),
    [
        ("CPU", "heap"),
        pytest.param("mock GPU", "cuda_driver", marks=pytest.mark.mock_cuda),
        pytest.param("GPU", "cuda_allocated", marks=pytest.mark.cuda),
        pytest.param("XLA", "xla_tensors", marks=pytest.mark.xla),
    ],
)
def test_no_meter_leaves_garbage_or_growth(where, meter):
    pythons = {"XLA": find_python("xla", "torch"), "mock GPU": mock_cuda.PYTHON}
    done = subprocess.run(
        [pythons.get(where, sys.executable), "-c", PROGRAM, where],
        env=environ(
            **mock_cuda.variables() if where == "mock GPU" else {},
            PJRT_DEVICE="CPU",
            GLIBC_TUNABLES="glibc.malloc.tcache_count=0",
        ),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    left = json.loads(done.stdout)
    torchs_own = left.pop("torch's own", None)
    assert meter in left
    # The smallest object that a reading could leave takes 16 B, or 3,200 B over these readings.
    assert {name: it for name, it in left.items() if it["garbage"] or it["bytes"] > 1600} == {}
    if torchs_own:  # the call that we avoid does fail this test
        assert torchs_own["garbage"] > 0
