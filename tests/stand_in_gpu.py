"""A stand-in for a GPU: torch's own Python code runs over statistics that an H200 returned.

Only the calls into C++ are replaced. It shows what our readers do, not what a GPU does.
"""

import json
from pathlib import Path

import torch

_STATISTICS = (Path(__file__).parent / "core" / "h200_memory_stats.json").read_text()


def install(gpus=1):
    torch.cuda._initialized = True
    torch.cuda.device_count = lambda: gpus
    torch._C._cuda_memoryStats = lambda gpu: json.loads(_STATISTICS)
