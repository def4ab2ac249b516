"""CUDA's allocator, line by line. It counts on the host, so no reading needs a sync."""

from typing import NamedTuple

from .._meters import cuda


class CudaStretch(NamedTuple):
    """Bytes over all GPUs, in the stretch of the program between two lines."""

    level: int = 0  # allocated at its end
    highest: int = 0
    reserved: int = 0


class CudaGauge:
    """torch's own peak is the user's, so it is read and never reset."""

    def __init__(self) -> None:
        self._highest = 0
        self._torch_peak = self._read("allocated_bytes", "peak")

    @staticmethod
    def _read(name: str, moment: str = "current") -> int:
        return cuda.total(name, moment) if cuda.has_started() else 0

    def sample(self) -> None:
        self._highest = max(self._highest, self._read("allocated_bytes"))

    def take(self) -> CudaStretch:
        level, peak = self._read("allocated_bytes"), self._read("allocated_bytes", "peak")
        highest = max(self._highest, level)
        # A new peak also shows an operator's scratch memory. Peaks of several GPUs do not add up.
        if peak > self._torch_peak and cuda.gpus_in_use() == 1:
            highest = max(highest, peak)
        self._highest, self._torch_peak = level, peak
        return CudaStretch(level, highest, self._read("reserved_bytes"))
