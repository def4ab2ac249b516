"""torch on the CPU, CUDA and XLA."""

import functools
import gc
import importlib
import os
import random
import sys
from typing import Any

from ..._base.harmless import suppress
from ..._meters import cuda, heap, process
from ..._meters.errors import READ_ERRORS
from ..protocol import UnavailableError, WorkerError
from . import Device


@functools.cache
def preload(backend: str) -> None:
    gc.disable()  # imports make no garbage worth the time of looking for it
    try:
        _import_or_unavailable("torch")
        if backend == "xla":
            os.environ.setdefault("PJRT_DEVICE", "CPU")  # unset, torch_xla probes for a TPU
            _import_or_unavailable("torch_xla")
        # Optimizers import this on first use, which would be charged to the variant.
        importlib.import_module("torch._dynamo")
    finally:
        gc.enable()
    heap.make_room_for_interned_strings()
    gc.collect()
    gc.freeze()  # or a forked child's first collection copies every page that it shares


def _import_or_unavailable(name: str) -> None:
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise UnavailableError(f"{name} cannot be imported: {error}") from None


def require(backend: str) -> None:
    if backend == "cuda":
        _require_cuda()
    if backend == "xla":
        import torch_xla

        try:
            torch_xla.device()
        except Exception as error:
            name = os.environ["PJRT_DEVICE"]
            raise UnavailableError(f"XLA cannot start on PJRT_DEVICE={name}: {error}") from None


def _require_cuda() -> None:
    """Without a GPU every CUDA meter reads 0, and a fixed variant would pass unmeasured."""
    import torch

    if not torch.backends.cuda.is_built():
        raise UnavailableError("CUDA is not available: this torch is built without it")
    try:
        torch.cuda.init()
    except RuntimeError as error:  # no GPU, no driver, or one that is too old for this torch
        raise UnavailableError(f"CUDA is not available: {error}") from None
    _held = torch.ones(1, device="cuda")
    if not cuda.is_counting():
        raise UnavailableError("CUDA's meters read 0: torch's caching allocator is turned off")


def describe(backend: str) -> dict[str, Any]:
    # An import would wait for a job that is importing torch, and the job may be waiting for us.
    torch = sys.modules["torch"]
    facts: dict[str, Any] = {"torch": str(torch.__version__), "cuda": torch.version.cuda}
    facts |= {"rocm": torch.version.hip, "device": "CPU"}
    if backend == "cuda":
        facts |= {"device": "GPU", "cuda_allocator": torch.cuda.get_allocator_backend()}
        with suppress(*READ_ERRORS):  # a GPU that has failed still needs its record
            facts["gpu"] = next(map(torch.cuda.get_device_name, cuda.gpus_in_use()), None)
    if backend == "xla":
        torch_xla = sys.modules["torch_xla"]
        facts |= {"torch_xla": torch_xla.__version__, "device": torch_xla.runtime.device_type()}
        if chips := _tpu_chips():
            facts["chips"] = chips
    return facts


def start(backend: str, rank: int, world_size: int, rendezvous: str) -> Device:
    import torch

    torch.set_num_threads(1)  # thread pools keep scratch memory that differs from run to run
    if rendezvous:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        # The flight recorder logs the first 2,000 collectives, which would look like a leak.
        os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "0")
        store = torch.distributed.FileStore(rendezvous, world_size)  # type: ignore[attr-defined]
        torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=world_size)
    if backend == "cuda":
        return _start_cuda(rank)
    if backend == "xla":
        return _start_xla(rank, world_size)
    _warm_up(torch.device("cpu"))
    return Device(torch.device("cpu"))


def _start_cuda(rank: int) -> Device:
    import torch

    handle = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(handle)
    _warm_up(handle)
    _load_cuda_libraries(handle)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats(handle)
    return Device(handle, torch.cuda.synchronize)


def _load_cuda_libraries(handle: Any) -> None:
    """cuDNN and torch's kernels load at first use, into host memory that is no scenario's."""
    import torch

    labels = torch.zeros(2, dtype=torch.long, device=handle)
    embed = torch.nn.Sequential(torch.nn.Embedding(2, 8), torch.nn.Dropout()).to(handle)
    outputs, _ = torch.nn.LSTM(8, 8).to(handle)(embed(labels))
    torch.nn.functional.cross_entropy(outputs, labels).backward()


def _start_xla(rank: int, world_size: int) -> Device:
    import torch
    import torch_xla

    # Autograd's device thread lets go of the gradients a moment after `backward` has returned. A
    # sync that comes first finds them alive, and compiles one more graph, which keeps 5 MiB.
    torch.autograd.set_multithreading_enabled(False)
    if world_size > 1 and os.environ["PJRT_DEVICE"] != "CPU":
        if (chips := _tpu_chips()) not in (None, world_size):
            raise WorkerError(f"this TPU takes one rank a chip, so {chips}, and not {world_size}")
        # What torch_xla.launch does in each process, so that each takes a chip of its own.
        torch_xla._internal.pjrt.initialize_multiprocess(rank, world_size)

    def end_step() -> None:
        torch_xla.sync(wait=True)
        torch_xla.core.xla_model.wait_device_ops()
        if os.environ["PJRT_DEVICE"] == "CPU":  # where a step's scratch memory is on the heap
            process.wait_for_other_threads()

    handle = torch_xla.device()
    _warm_up(handle)
    end_step()
    return Device(handle, end_step)


def _tpu_chips() -> int | None:
    if os.environ.get("PJRT_DEVICE") != "TPU":
        return None
    from torch_xla._internal import tpu

    return int(tpu.num_local_processes())


def _warm_up(handle: Any) -> None:
    """One training step, so that what torch sets up once for a process is in the baseline."""
    import torch

    width = 256  # wide enough for the BLAS library to take its 4 MiB of scratch space
    layer = torch.nn.Linear(width, width).to(handle)
    loss = layer(torch.ones(width, width, device=handle)).sum()
    loss.backward()
    torch.optim.SGD(layer.parameters(), lr=0.1).step()
    loss.item()


def seed(backend: str, seed: int) -> None:
    import torch

    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
    if backend == "xla":
        sys.modules["torch_xla"].manual_seed(seed)
