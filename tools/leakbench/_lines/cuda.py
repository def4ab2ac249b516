"""The peaks of CUDA's caching allocator, which counts on the host and so needs no sync."""

import torch

from .._meters.cuda import statistic as cuda_statistic


def take_cuda_peaks() -> tuple[int, int]:
    """Active and reserved bytes at their highest since the last call, summed over the GPUs."""
    active = reserved = 0
    if torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            active += cuda_statistic(device, "active_bytes", "peak")
            reserved += cuda_statistic(device, "reserved_bytes", "peak")
            torch.cuda.reset_peak_memory_stats(device)
    return active, reserved
