"""What CUDA's allocator and XLA's runtime count. No reading here runs pending work."""

from collections.abc import Callable


def cuda_statistic(gpu: int, name: str, moment: str = "current") -> int:
    """One figure of the caching allocator, such as `allocated_bytes`; `moment` may be `peak`.

    `memory_allocated`, `memory_stats` and their siblings leave a reference cycle at every call
    (torch 2.9 to 2.13), which the heap meter would then see as 41 KB a step.
    """
    import torch

    return int(torch.cuda.memory_stats_as_nested_dict(gpu)[name]["all"][moment])


def _over_gpus(name: str, moment: str) -> Callable[[], int]:
    import torch

    gpus = range(torch.cuda.device_count())
    return lambda: sum(cuda_statistic(gpu, name, moment) for gpu in gpus)


def cuda_meters(moment: str = "current") -> dict[str, Callable[[], int]]:
    """Summed over the visible GPUs. CUDA must have started."""
    return {
        "cuda_allocated": _over_gpus("allocated_bytes", moment),
        "cuda_reserved": _over_gpus("reserved_bytes", moment),
    }


def cuda_peaks() -> dict[str, Callable[[], int]]:
    return cuda_meters("peak")


def xla_meters() -> dict[str, Callable[[], int]]:
    import torch_xla
    from torch_xla.debug import metrics

    def counter(name: str) -> int:
        return int(metrics.counter_value(name) or 0)

    meters: dict[str, Callable[[], int]] = {
        "xla_tensors": lambda: counter("CreateXlaTensor") - counter("DestroyXlaTensor"),
        "xla_graphs": torch_xla.runtime.get_num_cached_compilation_graph,
    }
    if torch_xla.runtime.device_type() != "CPU":  # on CPU, buffers are on the heap
        meters["xla_allocated"] = lambda: xla_memory("bytes_used")
    return meters


def xla_memory(statistic: str) -> int:
    import torch_xla
    from torch_xla.core import xla_model

    return int(xla_model.get_memory_info(torch_xla.device())[statistic])
