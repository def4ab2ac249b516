"""A reading must not change what the next one sees."""

import json
import subprocess
import sys

import pytest

from leakbench._runner.interpreters import find_python
from support import ROOT, environ

PROGRAM = """
import gc, json, sys
import torch
from leakbench._meters import heap, process
from leakbench._meters.panel import Panel

meters = {"tree": process.tree_bytes}
if sys.argv[1] == "stand-in GPU":
    import stand_in_gpu
    stand_in_gpu.install()
    meters["torch's own"] = lambda: torch.cuda.memory_allocated(0)
if sys.argv[1] == "GPU":
    torch.ones(1, device="cuda")
if sys.argv[1] == "XLA":
    import torch_xla
    torch.ones(1, device=torch_xla.device())
panel = Panel()
meters["stand-in for tensors"] = heap.cpu_tensor_bytes
meters |= panel.readers | {"peaks": panel.peaks, "all together": panel.read}
meters |= {"looking for more": panel.add_new_meters, "blind": lambda: panel.blind}

def left_by(read):
    for _ in range(100):
        read()
    gc.collect()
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
        ("stand-in GPU", "cuda_driver"),
        pytest.param("GPU", "cuda_allocated", marks=pytest.mark.cuda),
        pytest.param("XLA", "xla_tensors", marks=pytest.mark.xla),
    ],
)
def test_no_meter_leaves_garbage_or_growth(where, meter):
    done = subprocess.run(
        [find_python("xla", "torch") if where == "XLA" else sys.executable, "-c", PROGRAM, where],
        env=environ(
            PYTHONPATH=f"{ROOT / 'tools'}:{ROOT / 'tests'}",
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
    if torchs_own and _torch_release() <= (2, 13):  # the call that we avoid does fail this test
        assert torchs_own["garbage"] > 0


def _torch_release():
    import torch

    return tuple(map(int, torch.__version__.split(".")[:2]))
