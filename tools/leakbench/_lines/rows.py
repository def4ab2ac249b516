"""One source line's figures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LineMemory:
    """A line's figures include the functions that it calls."""

    file: str
    function: str
    line: int
    source: str
    hits: int
    # On the host's heap: the highest use above the level at the line's start, over all hits.
    # None where the heap cannot be read.
    peak_bytes: int | None
    # On the host's heap: allocated less freed, summed over all hits.
    kept_bytes: int | None
    # On CUDA: the allocator's highest totals while the line ran. None when CUDA was not watched.
    cuda_active_bytes: int | None = None
    cuda_reserved_bytes: int | None = None
    # On CUDA: the line's own peak and kept bytes, counted as those on the heap are.
    cuda_peak_bytes: int | None = None
    cuda_kept_bytes: int | None = None
