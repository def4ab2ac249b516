"""A stand-in for a GPU: torch's own Python code runs over statistics that an H200 returned.

Only the calls into C++ and into NVML are replaced. It shows what our readers do, not what a GPU
does.
"""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

_STATISTICS = (Path(__file__).parent / "core" / "h200_memory_stats.json").read_text()
CAPACITY = 2**33
CONTEXT = 2**29


def install(gpus=1, listed_pid=None):
    """Returns the state, whose figures a test may change. Each list has one for each GPU."""
    state = SimpleNamespace(pinned=0, outside_torch=0, fraction=1.0)
    state.allocated, state.reserved = [2**20] * gpus, [2**21] * gpus

    def statistics(gpu):
        found = json.loads(_STATISTICS)
        found["allocated_bytes"]["all"]["current"] = state.allocated[gpu]
        found["reserved_bytes"]["all"]["current"] = state.reserved[gpu]
        return found

    def used(gpu):
        return CONTEXT + state.reserved[gpu] + state.outside_torch

    torch.cuda._initialized = True
    torch.cuda.device_count = lambda: gpus
    torch.cuda.mem_get_info = lambda gpu: (CAPACITY - used(gpu), CAPACITY)
    torch._C._cuda_memoryStats = statistics
    torch._C._cuda_hostMemoryStats = lambda: {"allocated_bytes": {"current": state.pinned}}
    torch._C._cuda_getMemoryFraction = lambda gpu: state.fraction
    sys.modules["pynvml"] = SimpleNamespace(
        NVMLError=type("NVMLError", (Exception,), {}),
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: gpus,
        nvmlDeviceGetHandleByIndex=lambda gpu: gpu,
        nvmlDeviceGetComputeRunningProcesses=lambda gpu: [
            SimpleNamespace(pid=listed_pid or os.getpid(), usedGpuMemory=used(gpu)),
            SimpleNamespace(pid=0, usedGpuMemory=2**30),
        ],
    )
    return state
