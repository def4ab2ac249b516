"""CUDA's allocator, line by line. It counts on the host, so no reading needs a sync."""

from typing import NamedTuple

from .._meters import cuda
from .._meters.errors import READ_ERRORS


def can_read_cuda() -> bool:
    try:
        return cuda.is_counting()
    except READ_ERRORS:
        return False


class CudaUse(NamedTuple):
    """Bytes over all GPUs, in the stretch of the program between two lines."""

    level: int = 0  # allocated at its end
    highest: int = 0
    reserved: int = 0


class CudaCounter:
    """torch's own peak is the user's, so it is read and never reset."""

    def __init__(self) -> None:
        self._highest = 0
        self._torch_peak = cuda.total("allocated_bytes", "peak")

    def sample(self) -> None:
        self._highest = max(self._highest, cuda.total("allocated_bytes"))

    def take(self) -> CudaUse:
        level, peak = cuda.total("allocated_bytes"), cuda.total("allocated_bytes", "peak")
        highest = max(self._highest, level)
        # A new peak also shows an operator's scratch memory. Peaks of several GPUs do not add up.
        if peak > self._torch_peak and len(cuda.gpus_in_use()) == 1:
            highest = max(highest, peak)
        self._highest, self._torch_peak = level, peak
        return CudaUse(level, highest, cuda.total("reserved_bytes"))
