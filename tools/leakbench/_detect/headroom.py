"""How much is left of what a leak uses up."""

import resource
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .._meters import counters, cuda, process, shm
from .._meters.errors import READ_ERRORS
from .._meters.process import free_memory
from .._meters.table import METERS, Resource, by_resource
from .._meters.trace import Recorder

_GPU_METERS = [name for name, meter in METERS.items() if meter.on_one_gpu]


@dataclass(frozen=True)
class Outlook:
    """What runs out first, and when, if the growth goes on as it is."""

    resource: Resource
    steps: int


class Headroom:
    """One loop's. The meters sum over GPUs, so this follows how the growth is split among them."""

    def __init__(self) -> None:
        self._gpus: dict[int, Recorder] = {}
        self._latest = cuda.GpuUse()
        self._first_shared = _shared_bytes()

    def follow_gpus(self, step: int) -> None:
        """Call with each reading of the meters."""
        try:
            gpus = cuda.gpus_in_use()
            if len(gpus) > 1 and gpus != list(self._gpus):
                self._gpus = {gpu: self._new_recorder() for gpu in gpus}
            for gpu, recorder in self._gpus.items():
                self._latest = cuda.use_of(gpu)
                recorder.read(step)
        except READ_ERRORS:
            self._gpus = {}

    def _new_recorder(self) -> Recorder:
        def reader(meter: str) -> Callable[[], int]:
            return lambda: getattr(self._latest, METERS[meter].on_one_gpu)

        return Recorder({meter: reader(meter) for meter in _GPU_METERS}, capacity=64)

    def left(
        self, name: Resource, gains: Mapping[str, float], *, of_late: bool = False
    ) -> float | None:
        """What the meters can still gain, or None if the device does not say.

        `gains` is what they gained since the first step or, with `of_late`, in recent steps.
        """
        gpu_meter = max(_GPU_METERS, key=lambda meter: gains.get(meter, 0))
        readers: dict[Resource, Callable[[], float | None]] = {
            Resource.MEMORY: free_memory,
            Resource.GPU: lambda: self._left_on_gpus(gpu_meter, of_late),
            Resource.XPU: counters.free_xpu_bytes,
            Resource.XLA: lambda: (
                counters.xla_bytes("bytes_limit") - counters.xla_bytes("bytes_used")
            ),
            Resource.DESCRIPTORS: _free_descriptors,
            Resource.SHM: self._left_in_shm,
        }
        try:
            left = readers[name]()
            return None if left is None else max(left, 0)
        except READ_ERRORS:  # a device that has failed answers no more questions
            return None

    def _left_in_shm(self) -> float | None:
        """Return None unless /dev/shm fills. Pinned memory, for one, is shared and not in there."""
        in_shm, mapped = (a - b for a, b in zip(_shared_bytes(), self._first_shared, strict=True))
        return shm.free_bytes() * max(mapped / in_shm, 1) if in_shm > 0 else None

    def _left_on_gpus(self, meter: str, of_late: bool) -> float:
        """On all of them together, until the first is full."""
        gains = self._gains(meter, of_late) or self._gains(meter, of_late=False)
        if not gains:
            return min(map(cuda.free_bytes, cuda.gpus_in_use()))
        return min(cuda.free_bytes(gpu) * sum(gains.values()) / gain for gpu, gain in gains.items())

    def _gains(self, meter: str, of_late: bool) -> dict[int, int]:
        """From lowest reading to lowest reading, so that what is given back does not count."""
        gains = {}
        for gpu, recorder in self._gpus.items():
            values = recorder.traces()[meter]["values"]
            start = (len(values) - 1) // 2 if of_late else 0
            gains[gpu] = min(values[3 * len(values) // 4 :]) - min(values[start:])
        return {gpu: gain for gpu, gain in gains.items() if gain > 0}

    def outlook(self, rates: Mapping[str, float]) -> Outlook | None:
        outlooks = [
            Outlook(name, int(left / rate))
            for name, rate in by_resource(rates).items()
            if (left := self.left(name, rates, of_late=True)) is not None
        ]
        return min(outlooks, key=lambda outlook: outlook.steps, default=None)


def _shared_bytes() -> tuple[int, int]:
    """Return what is in /dev/shm, and the shared memory that this process maps."""
    return shm.used_bytes(), process.shared_bytes() if process.HAS_PROC else 0


def _free_descriptors() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return (sys.maxsize if limit == resource.RLIM_INFINITY else limit) - process.descriptor_count()
